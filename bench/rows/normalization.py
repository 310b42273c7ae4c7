"""Layer and RMS norms, ours and as a user writes them with `wl.fuse`."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.nn import functional

import warploom as wl
from bench import Machine, Race, Row

from .softmax import eager_and_compiled


@wl.fuse
def fused_rms_norm(x: Any, weight: Any) -> Any:
    return x * wl.rsqrt(wl.mean(x * x, axis=-1, keepdims=True) + 1e-6) * weight


def layer_norm(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return functional.layer_norm(x, weight.shape, weight, bias)


def rms_norm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return functional.rms_norm(x, weight.shape, weight, 1e-6)


# Ours, PyTorch's, and how many arrays of a row's length they take.
FORWARD = {
    "layer_norm": (wl.layer_norm, layer_norm, 2),
    "rms_norm": (wl.rms_norm, rms_norm, 1),
    "fused RMS norm": (fused_rms_norm, rms_norm, 1),
}
BACKWARD = {
    "layer_norm_backward": (wl.layer_norm_backward, layer_norm, 2),
    "fused RMS norm's vjp": (fused_rms_norm.vjp, rms_norm, 1),
}


def forward(machine: Machine, name: str, shape: tuple[int, int], dtype: torch.dtype) -> Race:
    ours, theirs, parameters = FORWARD[name]
    tensors = [machine.randn(shape, dtype), *(machine.randn(shape[1], dtype) for _ in range(parameters))]
    arrays = [machine.share(tensor) for tensor in tensors]
    peers = {"PyTorch": lambda: theirs(*tensors)} if machine.backend == "cpu" else eager_and_compiled(theirs, *tensors)
    return Race(lambda: ours(*arrays), peers, bytes=2 * arrays[0].nbytes)


def backward(machine: Machine, name: str, shape: tuple[int, int], dtype: torch.dtype) -> Race:
    """The peers have their forward pass's statistics; we work them out again."""
    ours, theirs, parameters = BACKWARD[name]
    grad, *tensors = (machine.randn(each, dtype) for each in [shape, shape, *[shape[1]] * parameters])
    arrays = [machine.share(tensor) for tensor in (grad, *tensors)]
    leaves = [tensor.clone().requires_grad_() for tensor in tensors]
    y = theirs(*leaves)
    peers = {"PyTorch": lambda: torch.autograd.grad(y, leaves, grad, retain_graph=True)}
    return Race(lambda: ours(*arrays), peers, bytes=3 * arrays[0].nbytes)


def row(name: str, shape: tuple[int, int], **targets: Any) -> Row:
    setup = forward if name in FORWARD else backward
    return Row(f"{name} bf16 {shape[0]}x{shape[1]}", setup, (name, shape, torch.bfloat16), **targets)


def rows() -> Iterator[Row]:
    for name in ("layer_norm", "fused RMS norm"):
        yield row(name, (32768, 4096), floor=0.97)
        yield row(name, (65536, 768), floor=0.97)
        yield row(name, (32771, 4099))
    yield row("rms_norm", (2048, 65536))
    for name in BACKWARD:
        yield row(name, (32768, 4096))
    yield Row("cpu layer_norm f32 4096x768", forward, ("layer_norm", (4096, 768), torch.float32), 0.7, 1.1, ("cpu",))
