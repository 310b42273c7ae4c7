"""Fused functions and network ops on PyTorch's tensors, with autograd. `warploom.torch` has them under their names.

All go through custom ops, most through a shared call and its vjp, so they do not break
`torch.compile`'s graph.
"""

import functools
import uuid
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.types import Number

from . import _core
from ._core import Array
from ._torch_devices import on_current_stream


class _Differentiable(Protocol):
    def __call__(self, *args: Any) -> Any: ...
    def vjp(self, cotangents: Any, *args: Any, argnums: Sequence[int]) -> Sequence[Array]: ...


# A custom op takes no Python function, so it takes a key to one.
_functions: weakref.WeakValueDictionary[str, _Differentiable] = weakref.WeakValueDictionary()


def _register(function: _Differentiable, name: str) -> str:
    """No other process has the key either, or PyTorch's cache on disk could take one function for another."""
    key = f"{name} {uuid.uuid4().hex}"
    _functions[key] = function
    return key


def _merged(kinds: str, arrays: Sequence[Any], numbers: Sequence[Number]) -> list[Any]:
    """`kinds` has a letter for each argument: a tensor, a number, or "-" for None."""
    sources = {"t": iter(arrays), "n": iter(numbers), "-": iter([None] * len(kinds))}
    return [next(sources[kind]) for kind in kinds]


def _several(result: Any) -> Sequence[Array]:
    return result if isinstance(result, tuple) else (result,)


def _on_tensors(work: Callable[[list[Array]], Sequence[Array]], tensors: Sequence[Tensor]) -> list[Tensor]:
    """The results are row-major, as the fake ones say."""
    with on_current_stream(tensors[0].device):
        results = work([_core.from_dlpack(tensor.detach().resolve_conj().resolve_neg()) for tensor in tensors])
        return [torch.from_dlpack(result).contiguous() for result in results]  # type: ignore[attr-defined]


@torch.library.custom_op("warploom::call", mutates_args=())
def _call(key: str, kinds: str, tensors: Sequence[Tensor], numbers: Sequence[Number]) -> list[Tensor]:
    return _on_tensors(lambda arrays: _several(_functions[key](*_merged(kinds, arrays, numbers))), tensors)


@torch.library.custom_op("warploom::vjp", mutates_args=())
def _vjp(
    key: str, kinds: str, tensors: Sequence[Tensor], numbers: Sequence[Number], given: str, wanted: Sequence[int]
) -> list[Tensor]:
    """After the arguments, `tensors` has a cotangent for each "t" in `given`. `wanted` counts among the tensors."""
    positions = [i for i, kind in enumerate(kinds) if kind == "t"]

    def work(arrays: list[Array]) -> Sequence[Array]:
        cotangents = tuple(_merged(given, arrays[len(positions) :], ()))
        return _functions[key].vjp(cotangents, *_merged(kinds, arrays, numbers), argnums=[positions[i] for i in wanted])

    return _on_tensors(work, tensors)


@_call.register_fake
def _fake_call(key: str, kinds: str, tensors: Sequence[Tensor], numbers: Sequence[Number]) -> list[Tensor]:
    """Shapes come from a call on a device that runs nothing, in which a small number stands for each symbolic size."""
    sizes: list[Any] = [0, 1]
    for size in (size for tensor in tensors for size in tensor.shape):
        if size not in sizes:
            sizes.append(size)
    device = _core.offline_device("cuda")
    arrays = [_core.empty([sizes.index(n) for n in x.shape], dtype=x.dtype, device=device) for x in tensors]  # type: ignore[arg-type]
    examples = [1 if isinstance(n, torch.SymInt) else 1.0 if isinstance(n, torch.SymFloat) else n for n in numbers]
    results = _several(_functions[key](*_merged(kinds, arrays, examples)))
    return [tensors[0].new_empty([sizes[n] for n in y.shape], dtype=getattr(torch, str(y.dtype))) for y in results]


@_vjp.register_fake
def _fake_vjp(
    key: str, kinds: str, tensors: Sequence[Tensor], numbers: Sequence[Number], given: str, wanted: Sequence[int]
) -> list[Tensor]:
    return [tensors[i].new_empty(tensors[i].shape) for i in wanted]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.key, ctx.kinds, tensors, ctx.numbers = inputs
    ctx.function = _functions[ctx.key]  # keeps it alive
    ctx.save_for_backward(*tensors)
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, cotangents: list[Tensor | None]) -> tuple[Any, ...]:
    needed = ctx.needs_input_grad[2]
    given = "".join("-" if cotangent is None else "t" for cotangent in cotangents)
    tensors = [*ctx.saved_tensors, *(cotangent for cotangent in cotangents if cotangent is not None)]
    gradients = iter(_vjp(ctx.key, ctx.kinds, tensors, ctx.numbers, given, [i for i, x in enumerate(needed) if x]))
    # PyTorch takes an empty list of numbers for one of tensors.
    return None, None, [next(gradients) if x else None for x in needed], None if ctx.numbers else []


_call.register_autograd(_backward, setup_context=_save)


def _refuse_tangents(tensors: Sequence[Tensor]) -> None:
    """PyTorch would take a custom op's tangent to be zero."""
    if any(forward_ad.unpack_dual(x).tangent is not None for x in tensors):  # type: ignore[no-untyped-call]
        raise _core.Unsupported("warploom.torch has no forward-mode derivatives; use backward, or wl.fuse(f).jvp")


def _apply(key: str, *args: Tensor | Number | None) -> list[Tensor]:
    kinds = "".join(["t" if isinstance(x, Tensor) else "-" if x is None else "n" for x in args])
    tensors = [x for x in args if isinstance(x, Tensor)]
    if not tensors:
        raise _core.ArgumentTypeError("warploom.torch: at least one argument must be a tensor")
    _refuse_tangents(tensors)
    results: list[Tensor] = _call(key, kinds, tensors, [x for x, kind in zip(args, kinds) if kind == "n"])
    return results


def fuse(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `warploom.fuse`, but it takes tensors and numbers by position, and gives tensors that autograd follows.

    `function` is written with Warploom's ops. Several results come as a tuple.
    """
    fused = function if isinstance(function, _core.Fused) else _core.fuse(function)
    key = _register(fused, getattr(function, "__name__", "fused"))

    def call(*args: Any) -> Any:
        results = _apply(key, *args)
        return results[0] if len(results) == 1 else tuple(results)

    functools.update_wrapper(call, function, updated=())
    call.fused = fused  # type: ignore[attr-defined]
    return call


class _Op:
    """One of Warploom's ops, with a backward op whose results follow the order of its arguments."""

    def __init__(self, forward: Callable[..., Any], backward: Callable[..., Sequence[Array]]) -> None:
        self._forward, self._backward = forward, backward
        self.key = _register(self, forward.__name__)

    def __call__(self, *args: Any) -> Any:
        return self._forward(*args)

    def vjp(self, cotangents: Any, *args: Any, argnums: Sequence[int]) -> Sequence[Array]:
        gradients = self._backward(cotangents[0], *args)
        return [gradients[i] for i in argnums]


_LAYER_NORM = _Op(_core.layer_norm, _core.layer_norm_backward)
_RMS_NORM = _Op(_core.rms_norm, _core.rms_norm_backward)


def layer_norm(x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5) -> Tensor:
    """`warploom.layer_norm`, over the last axis."""
    return _apply(_LAYER_NORM.key, x, weight, bias, eps)[0]


def rms_norm(x: Tensor, weight: Tensor | None = None, eps: float = 1e-6) -> Tensor:
    """`warploom.rms_norm`, over the last axis."""
    return _apply(_RMS_NORM.key, x, weight, eps)[0]


@torch.library.custom_op("warploom::cross_entropy", mutates_args=())
def _loss(logits: Tensor, labels: Tensor, reduction: str, ignore_index: int, axis: int) -> tuple[Tensor, Tensor]:
    loss, grad = _on_tensors(lambda x: _core.cross_entropy(x[0], x[1], reduction, ignore_index, axis), (logits, labels))
    return loss, grad


@_loss.register_fake
def _fake_loss(logits: Tensor, labels: Tensor, reduction: str, ignore_index: int, axis: int) -> tuple[Tensor, Tensor]:
    return logits.new_empty(labels.shape if reduction == "none" else ()), logits.new_empty(logits.shape)


def _save_gradient(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.axis = inputs[4]
    ctx.save_for_backward(output[1])
    ctx.set_materialize_grads(False)


def _scale_gradient(ctx: Any, scale: Tensor, _: Tensor | None) -> tuple[Any, ...]:
    if torch.is_grad_enabled():
        raise _core.Unsupported("warploom.torch.cross_entropy has no second derivative")
    return ctx.saved_tensors[0] * (scale.unsqueeze(ctx.axis) if scale.ndim else scale), None, None, None, None


_loss.register_autograd(_scale_gradient, setup_context=_save_gradient)


def cross_entropy(
    logits: Tensor, labels: Tensor, reduction: str = "mean", ignore_index: int = -100, axis: int | None = None
) -> Tensor:
    """The loss of `warploom.cross_entropy`. Its gradient is found in the same pass, and kept for the backward one."""
    _refuse_tangents([logits])
    axis = min(1, logits.ndim - 1) if axis is None else axis
    if logits.dtype == torch.float16 and reduction == "mean":
        # Divided by the count of labels, the kept gradient would underflow before a GradScaler's factor reached it.
        losses, counted = _loss(logits, labels, "none", ignore_index, axis)[0], labels.long() != ignore_index
        loss: Tensor = torch.where(counted, losses.float(), 0).sum() / counted.sum()
        return loss if torch.is_autocast_enabled(logits.device.type) else loss.half()
    loss = _loss(logits, labels, reduction, ignore_index, axis)[0]
    return loss


@torch.library.custom_op("warploom::attention", mutates_args=())
def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    lengths: Tensor | None,
    causal: bool,
    scale: float | None,
    window: int | None,
) -> tuple[Tensor, Tensor]:
    out, lse = _attention_call(
        functools.partial(_core.attention, return_lse=True), (q, k, v), mask, lengths, causal, scale, window
    )
    return out, lse


@torch.library.custom_op("warploom::attention_backward", mutates_args=())
def _attend_backward(
    tensors: Sequence[Tensor],
    mask: Tensor | None,
    lengths: Tensor | None,
    causal: bool,
    scale: float | None,
    window: int | None,
) -> list[Tensor]:
    """`tensors` are grad, q, k, v, out and lse."""
    return _attention_call(_core.attention_backward, tensors, mask, lengths, causal, scale, window)


def _attention_call(
    op: Callable[..., Any],
    tensors: Sequence[Tensor],
    mask: Tensor | None,
    lengths: Tensor | None,
    causal: bool,
    scale: float | None,
    window: int | None,
) -> list[Tensor]:
    named = {name: x for name, x in (("mask", mask), ("lengths", lengths)) if x is not None}
    count = len(tensors)
    return _on_tensors(
        lambda x: op(*x[:count], **dict(zip(named, x[count:])), causal=causal, scale=scale, window=window),
        [*tensors, *named.values()],
    )


@_attend.register_fake
def _fake_attend(q: Tensor, k: Tensor, v: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    lse = q.new_empty(q.shape[:-1], dtype=torch.promote_types(q.dtype, torch.float32))
    return q.new_empty((*q.shape[:-1], v.shape[-1])), lse


@_attend_backward.register_fake
def _fake_attend_backward(tensors: Sequence[Tensor], *_: Any) -> list[Tensor]:
    return [x.new_empty(x.shape) for x in tensors[1:4]]


def _save_attention(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:3], *output, *inputs[3:5])
    ctx.options = inputs[5:]


def _attention_gradients(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Any, ...]:
    if ctx.needs_input_grad[3]:
        raise _core.Unsupported("warploom.torch.attention has no gradient for the mask; detach it")
    *tensors, mask, lengths = ctx.saved_tensors
    return *_attend_backward([grad, *tensors], mask, lengths, *ctx.options), None, None, None, None, None


_attend.register_autograd(_attention_gradients, setup_context=_save_attention)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    scale: float | None = None,
    mask: Tensor | None = None,
    window: int | None = None,
    lengths: Tensor | None = None,
) -> Tensor:
    """`warploom.attention`, on [batch, heads, tokens, size]. Under autocast it takes that dtype, as PyTorch's does."""
    _refuse_tangents([q, k, v])
    if torch.is_autocast_enabled(q.device.type):
        dtype = torch.get_autocast_dtype(q.device.type)
        q, k, v = (x.to(dtype) if x.is_floating_point() and x.dtype != torch.float64 else x for x in (q, k, v))
    out: Tensor = _attend(q, k, v, mask, lengths, causal, scale, window)[0]
    return out
