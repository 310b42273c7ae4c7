"""Measures the budgets for a cold start, memory and size, on the default device: `python bench/budgets.py`.

Each is measured in a new process, with an empty kernel cache. The budgets are set for an H100, and the exit status is 1
if any is exceeded.
"""

import argparse
import json
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import warploom as wl

MIB = 1 << 20
# A name, what was measured, its budget if it has one, and their unit.
Figure = tuple[str, float, float | None, str]


def seconds(call: Callable[[], object]) -> float:
    wl.synchronize()
    start = time.perf_counter()
    call()
    wl.synchronize()
    return time.perf_counter() - start


def peak_bytes(call: Callable[[], Any]) -> tuple[int, Any]:
    """The most that the call held at once, and its result."""
    wl.reset_peak_memory()
    before = wl.memory_stats().in_use
    result = call()
    return wl.memory_stats().peak_in_use - before, result


def zeros(*shape: int, dtype: str = "bfloat16") -> wl.Array:
    return wl.zeros(shape, dtype=dtype)


# Each of these runs in a process of its own, and returns something that JSON can hold.


def time_first_call() -> float:
    x = wl.asarray(np.ones(1024, "float32"), copy=True)
    return seconds(lambda: wl.swish(x))


def time_decoding(tokens: int) -> float:
    """GPT-2's attention, from plain ops, on a cache that grows by one token at each step."""
    q = zeros(1, 12, 1, 64)

    def loop() -> None:
        keys = values = q[:, :, :0]
        for _ in range(tokens):
            keys, values = wl.concat([keys, q], axis=2), wl.concat([values, q], axis=2)
            wl.softmax(q @ keys.mT * 0.125) @ values

    wl.synchronize()
    print("warploom: the loop starts", file=sys.stderr, flush=True)
    return seconds(loop)


def measure_bert(layers: int, width: int, batch: int, tokens: int) -> tuple[float, float, int, int]:
    """The time of `wl.warm` and of the first call, then the memory of an eager call and of a capture."""
    shapes = {f"embeddings.{name}_embeddings": (512, width) for name in ("word", "position", "token_type")}
    shapes["embeddings.LayerNorm"] = (width,)
    for layer in (f"encoder.layer.{n}" for n in range(layers)):
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            shapes[f"{layer}.attention.{name}"] = (width, width)
        shapes |= {f"{layer}.intermediate.dense": (4 * width, width), f"{layer}.output.dense": (width, 4 * width)}
        shapes |= {f"{layer}.{name}.LayerNorm": (width,) for name in ("attention.output", "output")}
    weights = {f"{name}.weight": zeros(*shape) for name, shape in shapes.items()}
    weights |= {f"{name}.bias": zeros(shape[0]) for name, shape in shapes.items()}
    config = {"num_hidden_layers": layers, "num_attention_heads": width // 64, "layer_norm_eps": 1e-12}
    model = runpy.run_path(str(Path(__file__).parents[1] / "examples/transformers/bert.py"))["Bert"](config, weights)
    ids = zeros(batch, tokens, dtype="int32")

    def forward() -> Any:
        return model(ids)

    times = seconds(lambda: wl.warm(forward)), seconds(forward)
    return *times, peak_bytes(forward)[0], peak_bytes(lambda: wl.capture(forward))[0]


def measure_scratch(tokens: int, width: int) -> dict[str, float]:
    """What a call holds beside its results, over the size of its operands."""
    q, x = zeros(4, 16, tokens, 128), zeros(tokens, width)
    out, lse = wl.attention(q, q, q, return_lse=True)
    weights = wl.quant.quantize(zeros(width * 7 // 2, width), "int4")
    calls: dict[str, tuple[Callable[[], Any], int]] = {
        "attention": (lambda: [wl.attention(q, q, q)], 3 * q.nbytes),
        "attention_backward": (lambda: wl.attention_backward(q, q, q, q, out, lse), 5 * q.nbytes + lse.nbytes),
        "int4 product, 1 row": (lambda: [wl.quant.matmul(x[:1], weights)], weights.nbytes + x[:1].nbytes),
        f"int4 product, {tokens} rows": (lambda: [wl.quant.matmul(x, weights)], weights.nbytes + x.nbytes),
    }
    shares = {}
    for name, (call, operands) in calls.items():
        peak, results = peak_bytes(call)
        shares[name] = (peak - sum(result.nbytes for result in results)) / operands
    return shares


def time_op(name: str, dtype: str | None) -> float:
    """The first call on the op's typical problem. One that it refuses takes next to no time."""
    return seconds(lambda: wl.registry.get(name).can_specialize(device=wl.default_device(), dtype=dtype))


def time_transform(shape: list[int]) -> float:
    x = zeros(*shape, dtype="complex64")
    return seconds(lambda: wl.fft.fftn(x))


def apart(function: Callable[..., Any], *arguments: object, cache: str = "", logs: bool = False) -> tuple[Any, str]:
    """The function's result from a new process, and that process's log."""
    call = f"runpy.run_path({__file__!r})[{function.__name__!r}](*{arguments!r})"
    with tempfile.TemporaryDirectory() as empty:
        settings = {"WARPLOOM_CACHE_DIR": cache or empty, "CUDA_CACHE_DISABLE": "1", "WARPLOOM_LOG": str(int(logs))}
        command = [sys.executable, "-c", f"import json, runpy; print(json.dumps({call}))"]
        process = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    if process.returncode != 0:
        raise SystemExit(f"{function.__name__} failed:\n{process.stderr[-2000:]}")
    return json.loads(process.stdout), process.stderr


def first_call(small: bool) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as cache:
        for source, budget in [("compiled", 300), ("from the disk cache", 10)]:
            yield f"first call, {source}", 1000 * apart(time_first_call, cache=cache)[0], budget, "ms"


def decoding(small: bool) -> Iterator[Figure]:
    tokens = 8 if small else 1024
    taken, log = apart(time_decoding, tokens, logs=True)
    kernels = log.split("the loop starts")[1].count("warploom: compiled ")
    yield f"decoding {tokens} tokens, compiled", kernels, 12, "kernels"
    yield f"decoding {tokens} tokens, in all", taken, None, "s"


def bert(small: bool) -> Iterator[Figure]:
    (warming, first, eager, captured), _ = apart(measure_bert, *((3, 64, 2, 16) if small else (12, 768, 32, 512)))
    yield "BERT, wl.warm", warming, None, "s"
    yield "BERT, wl.warm and the first call", warming + first, 1.5, "s"
    yield "BERT, an eager call's peak", eager / MIB, None, "MiB"
    yield "BERT, captured", captured / MIB, 2 * eager / MIB, "MiB"


def scratch(small: bool) -> Iterator[Figure]:
    for name, share in apart(measure_scratch, *((8, 256) if small else (4096, 8192)))[0].items():
        yield f"scratch of {name}", share, 2, "times the operands"


def compiling(small: bool) -> Iterator[Figure]:
    names = ["arange", "linalg.cholesky"] if small else wl.registry.names()
    jobs: dict[str, Any] = {name: (time_op, name, None) for name in names}
    # Compute-bound ops have other kernels for bfloat16.
    heavy = [name for name in names if wl.registry.get(name).metadata.bound == "compute"]
    jobs |= {f"{name} bfloat16": (time_op, name, "bfloat16") for name in heavy}
    # A transform's kernels are made for its lengths, and these are the slowest known.
    for shape in [[37]] if small else [[2**24 - 3], [4107, 3182]]:
        jobs[f"fft.fftn of {'x'.join(map(str, shape))}"] = (time_transform, shape)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        crowded = dict(zip(jobs, pool.map(lambda job: apart(*job)[0], jobs.values()), strict=True))
    # Processes that compile side by side slow each other, so that pass only finds the slowest.
    budget = 3
    slowest = sorted(crowded, key=crowded.__getitem__, reverse=True)
    yield f"slowest of {len(jobs)} first calls, with every core compiling", crowded[slowest[0]], None, "s"
    for name in slowest[: max(5, sum(taken > budget for taken in crowded.values()))]:
        yield f"first call of {name}, alone", apart(*jobs[name])[0], budget, "s"


def size(small: bool) -> Iterator[Figure]:
    package = Path(wl.__file__).parent
    libraries = [*package.rglob("libwarploom.*"), *package.parents[1].glob("lib/libwarploom.*")]
    if not libraries or shutil.which("strip") is None:
        print("the library's size needs libwarploom and strip, of which one is missing", file=sys.stderr)
        return
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["strip", "-o", f"{folder}/stripped", libraries[0]], check=True)
        yield "the stripped library", Path(folder, "stripped").stat().st_size / 1e6, 12, "MB"


def main() -> int:
    measures = {measure.__name__: measure for measure in (first_call, decoding, bert, scratch, compiling, size)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(measures)}; by default all")
    parser.add_argument("--small", action="store_true", help="tiny problems, to try this script")
    options = parser.parse_args()
    if unknown := set(options.names) - set(measures):
        parser.error(f"there is no budget named {', '.join(sorted(unknown))}")
    status = 0
    for name in options.names or measures:
        for label, value, budget, unit in measures[name](options.small):
            is_over = budget is not None and value > budget
            verdict = "" if budget is None else f" ({'OVER its budget of' if is_over else 'budget'} {budget:.4g})"
            print(f"{label}: {value:.4g} {unit}{verdict}", flush=True)
            status |= is_over
    return status


if __name__ == "__main__":
    sys.exit(main())
