"""Scans, sorting, masks and scatter-add."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

import warploom as wl
from bench import Machine, Race, Row

Shape = tuple[int, ...]


def other_peer(machine: Machine, tensor: torch.Tensor, call: Callable[[Any, Any], Any]) -> dict[str, Callable[[], Any]]:
    """NumPy beside cpu, and CuPy beside CUDA."""
    if not machine.device.info.is_gpu:
        return {"NumPy": lambda: call(np, tensor.numpy())}
    import cupy

    shared = cupy.from_dlpack(tensor)
    return {"CuPy": lambda: call(cupy, shared)}


def cumulative_sum(machine: Machine, shape: Shape, axis: int) -> Race:
    tensor = machine.randn(shape).add_(0.25)
    x = machine.share(tensor)
    peers = {"PyTorch": lambda: tensor.cumsum(axis)} | other_peer(machine, tensor, lambda xp, x: xp.cumsum(x, axis))
    return Race(lambda: wl.cumulative_sum(x, axis), peers, lambda: tensor.double().cumsum(axis), bytes=2 * x.nbytes)


def sort(machine: Machine, shape: Shape, dtype: torch.dtype) -> Race:
    tensor = machine.randn(shape, dtype)
    x = machine.share(tensor)
    peers = {"PyTorch": lambda: tensor.sort().values} | other_peer(machine, tensor, lambda xp, x: xp.sort(x))
    return Race(lambda: wl.sort(x), peers, tolerance=0, bytes=2 * x.nbytes)


def argsort(machine: Machine, shape: Shape) -> Race:
    tensor = machine.randn(shape)
    x = machine.share(tensor)
    return Race(lambda: wl.argsort(x), {"PyTorch": lambda: tensor.argsort(dim=-1, stable=True)}, bytes=3 * x.nbytes)


def masked(machine: Machine, size: int, share: float) -> Race:
    tensor, marks = machine.randn(size), torch.rand(size, device=machine.torch_device) < share
    x, mask = machine.share(tensor), machine.share(marks)
    return Race(lambda: x[mask], {"PyTorch": lambda: tensor[marks]}, tolerance=0, bytes=size * (5 + 4 * share))


def index_add(machine: Machine, count: int, shape: Shape) -> Race:
    table, terms = machine.randn(shape), machine.randn((count, *shape[1:]))
    places = torch.randint(shape[0], (count,), device=machine.torch_device)
    x, indices, values = map(machine.share, (table, places, terms))
    peers = {"PyTorch": lambda: table.index_add(0, places, terms)}
    return Race(lambda: wl.index_add(x, indices, values), peers, bytes=values.nbytes + 2 * x.nbytes)


def bincount(machine: Machine, size: int, bins: int) -> Race:
    tensor = torch.randint(bins, (size,), device=machine.torch_device)
    x = machine.share(tensor)
    return Race(lambda: wl.bincount(x), {"PyTorch": lambda: tensor.bincount()}, bytes=x.nbytes)


def named(shape: Shape) -> str:
    power = math.log2(shape[0])
    return f"2^{power:.0f}" if len(shape) == 1 and power.is_integer() else "x".join(map(str, shape))


def rows() -> Iterator[Row]:
    yield Row("cumulative_sum f32 2^28", cumulative_sum, ((1 << 28,), 0), floor=0.95, goal=1.35)
    yield Row("cumulative_sum f32 2^24", cumulative_sum, ((1 << 24,), 0), floor=0.7, goal=1.0, backends=("cpu",))
    for shape, axis in [((16383, 16385), 1), ((16383, 16385), 0), ((1 << 21, 100), 1), ((1 << 22, 3), 0)]:
        yield Row(f"cumulative_sum f32 {named(shape)} axis {axis}", cumulative_sum, (shape, axis))
    yield Row("sort f32 2^26", sort, ((1 << 26,), torch.float32), floor=0.9, goal=1.3)
    yield Row("sort f32 16384x4096", sort, ((16384, 4096), torch.float32), floor=1.5, goal=3)
    yield Row("sort f32 2^22", sort, ((1 << 22,), torch.float32), floor=0.3, goal=1.0, backends=("cpu",))
    for shape in [(1_000_003,), (1 << 20, 30), (1 << 18, 100), (512, 50257)]:
        yield Row(f"sort f32 {named(shape)}", sort, (shape, torch.float32))
    yield Row("sort f64 2^25", sort, ((1 << 25,), torch.float64))
    yield Row("argsort f32 2^26", argsort, ((1 << 26,),), floor=1.1, goal=1.6)
    yield Row("argsort f32 16384x4096", argsort, ((16384, 4096),))
    yield Row("x[mask] f32 2^28, 30% kept", masked, (1 << 28, 0.3), floor=1.3, goal=2.3)
    yield Row("x[mask] f32 100000007, 90% kept", masked, (100_000_007, 0.9))
    yield Row("index_add f32 2^20x256 into 50257 rows", index_add, (1 << 20, (50257, 256)), floor=1.5, goal=4)
    yield Row("index_add f32 2^20x127 into 16 rows", index_add, (1 << 20, (16, 127)))
    yield Row("index_add f32 2^24 into 2^20", index_add, (1 << 24, (1 << 20,)))
    yield Row("bincount int64 2^26 into 1000", bincount, (1 << 26, 1000))
