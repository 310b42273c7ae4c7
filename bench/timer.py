"""Wall-clock timing of asynchronous calls."""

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


def measure(call: Call, *, batches: int = 5, batch_ms: float = 30, device: wl.Device | str | None = None) -> float:
    """Milliseconds a call: the median batch, after warm-up, waiting for `device` (else the default) and for PyTorch."""
    return measure_together({"": call}, batches=batches, batch_ms=batch_ms, device=device)[""]
