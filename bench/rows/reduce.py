"""Reductions, alone and at the end of a fused function."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

import warploom as wl
from bench import Machine, Race, Row, compiled

Axis = int | tuple[int, ...] | None

PEERS: dict[str, Callable[[torch.Tensor, Any], torch.Tensor]] = {
    "sum": lambda x, axis: x.sum(axis),
    "std": lambda x, axis: x.std(axis, correction=0),
    "max": lambda x, axis: x.amax(() if axis is None else axis),
    "argmax": lambda x, axis: x.argmax(axis),
    "norm": lambda x, axis: torch.linalg.vector_norm(x, dim=axis),
    "logsumexp": lambda x, axis: x.logsumexp(tuple(range(x.ndim)) if axis is None else axis),
}


def reduction(machine: Machine, op: str, shape: tuple[int, ...], axis: Axis, dtype: torch.dtype) -> Race:
    # With a mean of 0 a sum would be all cancellation, and its relative error would say nothing.
    tensor = machine.randn(shape, dtype).add_(0.25)
    x, ours, theirs = machine.share(tensor), getattr(wl, op), PEERS[op]
    peers = {"PyTorch": lambda: theirs(tensor, axis)}
    if machine.device.info.is_gpu:
        peers["torch.compile"] = compiled(lambda x: theirs(x, axis), tensor)
    # PyTorch's own float32 norm of 2^24 elements is off by 7e-4 on a CPU.
    reference = (lambda: theirs(tensor.double(), axis)) if op == "norm" else None
    return Race(lambda: ours(x, axis), peers, reference, bytes=x.nbytes)


def squared_distances(machine: Machine, shape: tuple[int, ...]) -> Race:
    a, b = machine.randn(shape), machine.randn(shape)
    x, y = machine.share(a), machine.share(b)
    fused = wl.fuse(lambda x, y: wl.sum((x - y) * (x - y), axis=-1))
    peer = compiled(lambda x, y: ((x - y) * (x - y)).sum(-1), a, b)
    return Race(lambda: fused(x, y), {"torch.compile": peer}, bytes=2 * x.nbytes)


def row(op: str, shape: tuple[int, ...], axis: Axis = None, dtype: torch.dtype = torch.float32, **targets: Any) -> Row:
    name = f"{op} {'f32' if dtype == torch.float32 else 'bf16'} {'x'.join(map(str, shape))}"
    return Row(name + ("" if axis is None else f" axis {axis}"), reduction, (op, shape, axis, dtype), **targets)


def rows() -> Iterator[Row]:
    square = (16384, 16384)
    for op, axis in [("sum", None), ("std", None), ("sum", 0)]:
        yield row(op, square, axis, floor=0.98, goal=1.04)
        yield row(op, (16383, 16385), axis)
        yield row(op, (4096, 4096), axis, floor=0.5, goal=1.2, backends=("cpu",))
    yield row("sum", square, 1)
    yield row("sum", (4096, 4096), 1, floor=0.5, goal=1.2, backends=("cpu",))
    for op, shape, along in [
        ("sum", (167772, 100), 1),
        ("sum", (16777, 1000), 1),
        ("sum", (1677721, 10), 1),
        ("sum", (5592405, 3), 0),
        ("sum", (64, 83, 56, 56), (0, 2, 3)),
        ("norm", (4095, 4097), 1),
        ("argmax", (16777, 1000), 1),
    ]:
        yield row(op, shape, along, backends=("cpu",))
    yield row("norm", (4096, 4096), floor=0.5, goal=1.2, backends=("cpu",))
    yield row("max", (4096, 4096), floor=0.5, goal=1.2, backends=("cpu",))
    yield row("sum", (1 << 24, 10), 1)
    yield row("sum", (1 << 26, 3), 0)
    yield row("std", (256, 256, 56, 56), (0, 2, 3))
    yield row("max", (512, 1000, 512), 1)
    yield row("norm", square)
    yield row("argmax", (8192, 50257), 1, torch.bfloat16)
    yield row("logsumexp", (8192, 50257), 1, torch.bfloat16)
    yield Row("fused squared distances f32 262144x768", squared_distances, ((262144, 768),))
