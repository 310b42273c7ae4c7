"""Timing of asynchronous calls: by the wall clock, and by the GPU's own."""

import statistics
import sys
import time
from collections.abc import Callable, Mapping

import warploom as wl

Call = Callable[[], object]


def _wait(device: wl.Device | str | None) -> None:
    wl.synchronize(device)
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        torch.cuda.synchronize()  # the whole context: CuPy's work too, and ours on cuda


def _batch_ms(call: Call, count: int, device: wl.Device | str | None) -> float:
    _wait(device)
    start = time.perf_counter()
    for _ in range(count):
        call()
    _wait(device)
    return (time.perf_counter() - start) * 1e3 / count


def _warm_up(call: Call, batch_ms: float, device: wl.Device | str | None) -> int:
    """Returns how many calls fill a batch."""
    call()
    count = 1
    while (each := _batch_ms(call, count, device)) * count < batch_ms / 5:
        count *= 4
    return max(1, round(batch_ms / each))


def measure_together(
    calls: Mapping[str, Call], *, batches: int = 5, batch_ms: float = 30, device: wl.Device | str | None = None
) -> dict[str, float]:
    """As `measure` for each. Their batches take turns, so that a drifting clock speed treats them alike."""
    counts = {name: _warm_up(call, batch_ms, device) for name, call in calls.items()}
    rounds = [{name: _batch_ms(call, counts[name], device) for name, call in calls.items()} for _ in range(batches)]
    return {name: statistics.median(times[name] for times in rounds) for name in calls}


def _queued_ms(call: Call, wall_ms: float) -> float | None:
    """Queues calls behind a kernel that spins, so that the GPU then runs them back to back. None if it ran dry."""
    import torch

    count, cycles_per_ms = 50, 2e6
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(int((1 + 3 * count * wall_ms) * cycles_per_ms))
    start.record()
    for _ in range(count):
        call()
    end.record()
    queued_in_time = not start.query()
    end.synchronize()
    return float(start.elapsed_time(end)) / count if queued_in_time else None


def measure_on_gpu(calls: Mapping[str, Call], wall_ms: Mapping[str, float], batches: int) -> dict[str, float] | None:
    """Milliseconds a call on CUDA's default stream, with Python's share left out. None if a call waits for the GPU."""
    rounds = [{name: _queued_ms(call, wall_ms[name]) for name, call in calls.items()} for _ in range(batches)]
    valid = {name: [ms for times in rounds if (ms := times[name]) is not None] for name in calls}
    return {name: statistics.median(times) for name, times in valid.items()} if all(valid.values()) else None


def measure(call: Call, *, batches: int = 5, batch_ms: float = 30, device: wl.Device | str | None = None) -> float:
    """Milliseconds a call: the median batch, after warm-up, waiting for `device` (else the default) and for PyTorch."""
    return measure_together({"": call}, batches=batches, batch_ms=batch_ms, device=device)[""]
