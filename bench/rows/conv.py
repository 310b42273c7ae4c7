"""Convolutions and their gradients, beside cuDNN."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

import warploom as wl
from bench import Machine, Race, Row

FEW_CHANNELS = "weak spot: cuDNN is slow with so few input channels"


class Layer(NamedTuple):
    shape: tuple[int, ...]
    filters: int
    size: int
    stride: int = 1
    groups: int = 1
    padding: int | None = None

    def __str__(self) -> str:
        named = {"stride": self.stride != 1, "groups": self.groups != 1, "padding": self.padding is not None}
        extras = "".join(f" {name} {getattr(self, name)}" for name, shown in named.items() if shown)
        return f"{'x'.join(map(str, self.shape))}, {self.filters} of {self.size}{extras}"


def resnet50(batch: int = 128) -> list[Layer]:
    """Its 53 convolutions, with the strides on the 3x3 ones."""
    layers = [Layer((batch, 3, 224, 224), 64, 7, 2)]
    channels, side = 64, 56
    for width, blocks, first_stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        for block in range(blocks):
            stride = first_stride if block == 0 else 1
            layers.append(Layer((batch, channels, side, side), width, 1))
            layers.append(Layer((batch, width, side, side), width, 3, stride))
            if block == 0:
                layers.append(Layer((batch, channels, side, side), 4 * width, 1, stride))
            channels, side = 4 * width, side // stride
            layers.append(Layer((batch, width, side, side), channels, 1))
    return layers


def convolution(machine: Machine, layer: Layer, dtype: torch.dtype, channels_last: bool, result: str) -> Race:
    """`result` is "forward", or the gradient to compute: "input" or "weight"."""
    axes = len(layer.shape) - 2
    padding = layer.size // 2 if layer.padding is None else layer.padding
    options = {"stride": layer.stride, "padding": padding, "groups": layer.groups}
    w_shape = (layer.filters, layer.shape[1] // layer.groups, *[layer.size] * axes)
    lengths = [(length + 2 * padding - layer.size) // layer.stride + 1 for length in layer.shape[2:]]
    tensors = [
        machine.randn(shape, dtype) for shape in (layer.shape, w_shape, (layer.shape[0], layer.filters, *lengths))
    ]
    if channels_last:
        tensors = [tensor.movedim(1, -1).contiguous().movedim(-1, 1) for tensor in tensors]
    x, w, grad = map(machine.share, tensors)

    def theirs(x: torch.Tensor, w: torch.Tensor, grad: torch.Tensor) -> Any:
        geometry = [layer.stride] * axes, [padding] * axes, [1] * axes, False, [0] * axes, layer.groups
        if result == "forward":
            return torch.convolution(x, w, None, *geometry)
        wanted = [result == "input", result == "weight", False]
        return torch.ops.aten.convolution_backward(grad, x, w, None, *geometry, wanted)[wanted.index(True)]

    op = getattr(wl, f"conv{axes}d" + ("" if result == "forward" else f"_backward_{result}"))
    arguments = {"forward": (x, w), "input": (grad, w, layer.shape), "weight": (grad, x, w_shape)}[result]
    peer = "cuDNN" if machine.backend == "cuda" else "PyTorch"
    flops = 2 * grad.size * w.size / layer.filters
    return Race(lambda: op(*arguments, **options), {peer: lambda: theirs(*tensors)}, flops=flops)


def network(machine: Machine, layers: Sequence[Layer], dtype: torch.dtype, channels_last: bool, result: str) -> Race:
    races = {layer: convolution(machine, layer, dtype, channels_last, result) for layer in set(layers)}

    def in_turn(call_of: Callable[[Race], Callable[[], Any]]) -> Callable[[], None]:
        calls = [call_of(races[layer]) for layer in layers]

        def run() -> None:
            for call in calls:
                call()

        return run

    def check(_: None) -> None:
        for race in races.values():
            race.verify()

    flops = sum(races[layer].flops for layer in layers)
    return Race(in_turn(lambda r: r.ours), {"cuDNN": in_turn(lambda r: r.peers["cuDNN"])}, check=check, flops=flops)


def label(dtype: torch.dtype, channels_last: bool, result: str) -> str:
    name = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16", torch.float64: "f64"}[dtype]
    return name + " channels-last" * channels_last + ("" if result == "forward" else f" {result} gradient")


def row(layer: Layer, dtype: torch.dtype, channels_last: bool = False, result: str = "forward", **targets: Any) -> Row:
    name = f"conv{len(layer.shape) - 2}d {label(dtype, channels_last, result)} {layer}"
    return Row(name, convolution, (layer, dtype, channels_last, result), **targets)


def rows() -> Iterator[Row]:
    bf16, f32 = torch.bfloat16, torch.float32
    square = Layer((128, 128, 28, 28), 128, 3)
    yield row(square, bf16, True, floor=0.8, goal=1.1)
    yield row(square, f32, floor=0.7, goal=1.3)
    yield row(Layer((64, 1, 1 << 20), 1, 31), f32, floor=5, goal=7, note=FEW_CHANNELS)
    for result in ("forward", "input", "weight"):
        name = f"conv2d {label(bf16, True, result)}, ResNet-50's 53 at batch 128"
        floor = 0.75 if result == "forward" else None
        yield Row(name, network, (resnet50()[result == "input" :], bf16, True, result), floor, backends=("cuda",))
    yield row(square, f32, False, "weight")
    yield row(square, bf16)
    yield row(Layer((127, 136, 27, 29), 120, 3), bf16, True)
    yield row(Layer((127, 125, 27, 29), 131, 3), f32)
    yield row(Layer((63, 1, (1 << 20) + 1), 1, 33, padding=0), f32, note=FEW_CHANNELS)
    depthwise = Layer((128, 192, 56, 56), 192, 3, groups=192)
    yield row(depthwise, bf16, True)
    yield row(depthwise, f32, note="weak spot: the peer runs far under the copy rate")
    yield row(Layer((64, 96, 56, 56), 96, 7, groups=96), bf16, True)
    for result in ("forward", "weight"):
        yield row(Layer((64, 256, 28, 28), 256, 3, groups=32), bf16, True, result)
    yield row(Layer((64, 32, 112, 112), 32, 3), bf16, True)
    yield row(Layer((64, 3, 224, 224), 768, 16, 16, padding=0), bf16, True, note=FEW_CHANNELS)
    yield row(Layer((64, 128, 32, 32), 256, 4, 2, padding=1), bf16, True, "input")
    yield row(Layer((32, 64, 28, 28), 64, 3), f32, True, backends=("cpu",))
