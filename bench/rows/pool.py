"""Pooling and its gradients."""

from collections.abc import Iterator
from typing import Any

import torch

import warploom as wl
from bench import Machine, Race, Row
from bench.rows.softmax import eager_and_compiled

SLOW_GRADIENT = "weak spot: PyTorch's eager kernel runs far under the copy rate"


def pooling(
    machine: Machine, op: str, shape: tuple[int, ...], dtype: torch.dtype, channels_last: bool, size: int, stride: int
) -> Race:
    tensor = machine.randn(shape, dtype)
    if channels_last:
        tensor = tensor.contiguous(memory_format=torch.channels_last)
    window = size, stride, (size - 1) // 2
    x, ours, theirs = machine.share(tensor), getattr(wl, op), getattr(torch.nn.functional, op.removesuffix("_backward"))
    result = theirs(tensor, *window)
    if not op.endswith("backward"):
        peers = eager_and_compiled(lambda x: theirs(x, *window), tensor)
        return Race(lambda: ours(x, *window), peers, bytes=x.nbytes + result.nbytes)

    # PyTorch keeps the places of the maxima from the forward pass; we find them again.
    grad, leaf = machine.share(result), tensor.detach().requires_grad_()
    recorded = theirs(leaf, *window)
    peers = {"PyTorch": lambda: torch.autograd.grad(recorded, leaf, result, retain_graph=True)[0]}
    passes_over_x = 2 if op.startswith("max") else 1
    return Race(lambda: ours(grad, x, *window), peers, bytes=passes_over_x * x.nbytes + result.nbytes)


def row(
    op: str, shape: tuple[int, ...], channels_last: bool = False, size: int = 3, stride: int = 2, **targets: Any
) -> Row:
    dtype, label = (torch.bfloat16, "bf16 channels-last") if channels_last else (torch.float32, "f32")
    name = f"{op} {label} {'x'.join(map(str, shape))}, {size}x{size}, stride {stride}"
    return Row(name, pooling, (op, shape, dtype, channels_last, size, stride), **targets)


def rows() -> Iterator[Row]:
    shape = (128, 64, 112, 112)
    yield row("max_pool2d", shape, floor=0.95, goal=1.05)
    yield row("max_pool2d", (127, 65, 111, 113))
    yield row("max_pool2d", shape, True)
    yield row("max_pool2d_backward", shape, note=SLOW_GRADIENT)
    yield row("avg_pool2d_backward", shape, size=2, note=SLOW_GRADIENT)
