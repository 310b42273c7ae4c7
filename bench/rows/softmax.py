"""The softmax family, against PyTorch, Liger and QuACK."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

import warploom as wl
from bench import Machine, Race, Row, checked, compiled


def eager_and_compiled(function: Callable[..., Any], *tensors: torch.Tensor) -> dict[str, Callable[[], Any]]:
    return {"PyTorch": lambda: function(*tensors), "torch.compile": compiled(function, *tensors)}


def liger_softmax(x: torch.Tensor) -> Callable[[], Any]:
    from liger_kernel.ops import LigerSoftmaxFunction

    return checked(lambda: LigerSoftmaxFunction.apply(x), x.softmax(-1))


def quack_softmax(x: torch.Tensor) -> Callable[[], Any]:
    import quack

    return checked(lambda: quack.softmax(x), x.softmax(-1))


def liger_loss(logits: torch.Tensor, labels: torch.Tensor) -> Callable[[], Any]:
    """It writes the gradient over the logits, and so has a copy of them."""
    from liger_kernel.ops import LigerCrossEntropyFunction

    own = logits.clone().requires_grad_()

    def call() -> Any:
        return LigerCrossEntropyFunction.apply(own, labels, None)[0]

    return checked(call, torch.nn.functional.cross_entropy(logits, labels))


def quack_loss(logits: torch.Tensor, labels: torch.Tensor) -> Callable[[], Any]:
    from quack.cross_entropy import cross_entropy_fwd

    want = torch.nn.functional.cross_entropy(logits, labels)
    return checked(lambda: cross_entropy_fwd(logits, labels, return_dx=True)[0].mean(), want, 1e-2)


def forward(machine: Machine, op: str, shape: tuple[int, ...], dtype: torch.dtype, axis: int) -> Race:
    tensor = machine.randn(shape, dtype)
    x, ours, theirs = machine.share(tensor), getattr(wl, op), getattr(torch, op)
    race = Race(lambda: ours(x, axis), eager_and_compiled(lambda x: theirs(x, axis), tensor), bytes=2 * x.nbytes)
    if op == "softmax" and axis == -1:
        race.challengers = {"Liger": lambda: liger_softmax(tensor), "QuACK": lambda: quack_softmax(tensor)}
    return race


def beside_a_copy(machine: Machine, shape: tuple[int, ...]) -> Race:
    tensor = machine.randn(shape)
    x = machine.share(tensor)
    return Race(lambda: wl.softmax(x), {"a copy": tensor.clone}, lambda: tensor.softmax(-1), bytes=2 * x.nbytes)


def on_cpu(machine: Machine, shape: tuple[int, ...]) -> Race:
    tensor, ours, theirs = (machine.randn(shape) for _ in range(3))
    x, out = machine.share(tensor), machine.share(ours)
    peers = {"PyTorch": lambda: torch._softmax(tensor, -1, False, out=theirs)}
    return Race(lambda: wl.softmax(x, out=out), peers, bytes=2 * x.nbytes)


def backward(machine: Machine, op: str, shape: tuple[int, ...], dtype: torch.dtype, axis: int) -> Race:
    tensors = machine.randn(shape, dtype), machine.randn(shape, dtype).softmax(axis)
    grad, y = map(machine.share, tensors)
    peers = eager_and_compiled(lambda grad, y: torch._softmax_backward_data(grad, y, axis, dtype), *tensors)
    return Race(lambda: wl.softmax_backward(grad, y, axis), peers, bytes=3 * y.nbytes)


def loss(machine: Machine, op: str, shape: tuple[int, ...], dtype: torch.dtype, axis: int) -> Race:
    tensors = machine.randn(shape, dtype), torch.randint(shape[1], shape[:1], device=machine.torch_device)
    logits, labels = map(machine.share, tensors)
    grad_and_loss = torch.func.grad_and_value(torch.nn.functional.cross_entropy)
    peers = eager_and_compiled(lambda logits, labels: grad_and_loss(logits, labels)[::-1], *tensors)
    challengers = {"Liger": lambda: liger_loss(*tensors), "QuACK": lambda: quack_loss(*tensors)}
    return Race(lambda: wl.cross_entropy(logits, labels), peers, bytes=2 * logits.nbytes, challengers=challengers)


def row(op: str, shape: tuple[int, ...], dtype: torch.dtype = torch.bfloat16, axis: int = -1, **targets: Any) -> Row:
    name = f"{op} {'f32' if dtype == torch.float32 else 'bf16'} {'x'.join(map(str, shape))}"
    setup = {"softmax_backward": backward, "cross_entropy": loss}.get(op, forward)
    return Row(name + ("" if axis == -1 else f" axis {axis}"), setup, (op, shape, dtype, axis), **targets)


def rows() -> Iterator[Row]:
    yield row("softmax", (32768, 4096), floor=1.4, goal=1.7)
    twice = "weak spot: PyTorch and Liger read a row this long more than once"
    yield row("softmax", (2048, 131072), floor=1.3, goal=1.7, note=twice)
    yield row("softmax", (32771, 4099), note="weak spot: the peers are slow on rows that are not aligned")
    yield row("softmax", (2047, 131073), note=twice)
    yield row("softmax", (1 << 20, 128))
    yield Row("softmax f32 1024x262144", beside_a_copy, ((1024, 262144),), floor=0.9, goal=1.0)
    yield Row("softmax f32 1023x300007", beside_a_copy, ((1023, 300007),))
    yield row("softmax", (8, 1 << 24), torch.float32)
    yield row("softmax", (32, 21, 512, 512), torch.float32, axis=1)
    yield row("log_softmax", (8192, 32000), torch.float32)
    yield row("softmax_backward", (32768, 4096))
    yield row("cross_entropy", (8192, 50257))
    for count, length in [(4096, 4096), (167772, 100)]:
        yield Row(f"cpu softmax f32 {count}x{length}", on_cpu, ((count, length),), backends=("cpu",))
