"""The array API standard, 2024.12: what `x.__array_namespace__()` returns.

Its names are `warploom`'s own, but for the few defined here, where the two differ or `inspect.signature` could not
read the parameters.
"""

import builtins
import functools
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex

from . import *  # noqa: F403
from . import Array, Device, DType, _core
from . import __array_namespace_info__ as __array_namespace_info__

__array_api_version__ = "2024.12"

_Axes = int | Sequence[int] | None


def _namespace(version: str | None) -> Any:
    if version not in (None, "2021.12", "2022.12", "2023.12", __array_api_version__):
        raise _core.InvalidArgument(
            f"__array_namespace__: versions up to {__array_api_version__} are met, not {version!r}"
        )
    return sys.modules[__name__]


def _promoted(a: Any, b: Any) -> tuple[Any, Any]:
    """The standard gives an array with no axes as much say in the result's dtype as any other."""
    if isinstance(a, Array) and isinstance(b, Array) and (a.ndim == 0) != (b.ndim == 0):
        dtype = _core.promote_types(a.dtype, b.dtype)
        return a.astype(dtype), b.astype(dtype)
    return a, b


def _promoting(function: Callable[[Any, Any], Array]) -> Callable[[Any, Any], Array]:
    @functools.wraps(function, assigned=("__name__", "__qualname__", "__doc__"))
    def standard(x1: Any, x2: Any, /) -> Array:
        return function(*_promoted(x1, x2))

    return standard


_BINARY = """add subtract multiply divide floor_divide remainder pow maximum minimum copysign nextafter hypot atan2
logaddexp equal not_equal less less_equal greater greater_equal bitwise_and bitwise_or bitwise_xor bitwise_left_shift
bitwise_right_shift"""
globals().update({name: _promoting(getattr(_core, name)) for name in _BINARY.split()})


def where(condition: Array, x1: Any, x2: Any, /) -> Array:  # type: ignore[no-redef]
    return _core.where(condition, *_promoted(x1, x2))


def clip(x: Array, /, min: Any = None, max: Any = None) -> Array:  # type: ignore[no-redef]
    clipped = _core.clip(x, min, max)
    if clipped.dtype == x.dtype:
        return clipped
    # A real bound rounds integers, and those that it leaves alone keep their digits.
    return _core.where(clipped == x.astype(clipped.dtype), x, clipped.astype(x.dtype))


def expm1(x: Array, /) -> Array:  # type: ignore[no-redef]
    # The sum turns a real part of -0 into 0, and changes nothing else.
    return _core.expm1(x) + complex(0.0, -0.0) if _core.isdtype(x.dtype, "complex floating") else _core.expm1(x)


def tanh(x: Array, /) -> Array:  # type: ignore[no-redef]
    result = _core.tanh(x)
    if not _core.isdtype(x.dtype, "complex floating"):
        return result
    turns = _core.isinf(_core.real(x)) & (_core.signbit(_core.imag(x)) != _core.signbit(_core.imag(result)))
    return _core.where(turns, _core.conj(result), result)


def eye(  # type: ignore[no-redef]
    n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: DType | None = None, device: Device | None = None
) -> Array:
    far = 2**62  # beyond every matrix
    return _core.eye(n_rows, n_cols, k=builtins.max(-far, builtins.min(k, far)), dtype=dtype, device=device)


def asarray(  # type: ignore[no-redef]
    obj: Any, /, *, dtype: DType | None = None, device: Device | None = None, copy: builtins.bool | None = None
) -> Array:
    return _core.asarray(obj, dtype, device, copy, keep_dtypes=True)


def astype(  # type: ignore[no-redef]
    x: Array, dtype: DType, /, *, copy: builtins.bool = True, device: Device | None = None
) -> Array:
    if not copy and dtype == x.dtype and device in (None, x.device):
        return x
    return _core.asarray(x, dtype, device, copy=True)


def from_dlpack(  # type: ignore[no-redef]
    x: Any, /, *, device: Device | None = None, copy: builtins.bool | None = None
) -> Array:
    return _core.from_dlpack(x, device=device, copy=copy)


def isdtype(dtype: DType, kind: Any) -> builtins.bool:  # type: ignore[no-redef]
    return _core.isdtype(dtype, kind)


def meshgrid(*arrays: Array, indexing: str = "xy") -> list[Array]:  # type: ignore[no-redef]
    return _core.meshgrid(*arrays, indexing=indexing)


def tensordot(x1: Array, x2: Array, /, *, axes: Any = 2) -> Array:  # type: ignore[no-redef]
    return _core.tensordot(x1, x2, axes)


def finfo(type: DType | Array, /) -> _core.finfo:  # type: ignore[no-redef]
    return _core.finfo(type.dtype if isinstance(type, Array) else type)


def iinfo(type: DType | Array, /) -> _core.iinfo:  # type: ignore[no-redef]
    return _core.iinfo(type.dtype if isinstance(type, Array) else type)


def reshape(x: Array, /, shape: Sequence[int], *, copy: builtins.bool | None = None) -> Array:  # type: ignore[no-redef]
    if copy:
        return _core.reshape(_core.copy(x), shape)
    results: list[Array] = []
    if copy is False and _core.observe_plan(lambda: results.append(_core.reshape(x, shape))).launches:
        raise _core.InvalidArgument(f"reshape: {x.shape} with strides {x.strides} cannot become {shape} without a copy")
    return results[0] if results else _core.reshape(x, shape)


def expand_dims(x: Array, /, axis: int = 0) -> Array:  # type: ignore[no-redef]
    if not -x.ndim - 1 <= axis <= x.ndim:
        raise _core.IndexOutOfRange(f"expand_dims: axis {axis} is out of range for shape {x.shape}")
    return _core.expand_dims(x, axis)


def moveaxis(x: Array, source: int | Sequence[int], destination: int | Sequence[int], /) -> Array:  # type: ignore[no-redef]
    axes = range(x.ndim)
    origins, places = ([given] if isinstance(given, SupportsIndex) else given for given in (source, destination))
    if not builtins.all(-x.ndim <= axis < x.ndim for axis in (*origins, *places)):
        raise _core.IndexOutOfRange(f"moveaxis: an axis of {source} or {destination} is out of range for {x.shape}")
    moved = {axes[place]: axes[origin] for origin, place in zip(origins, places, strict=False)}
    if not len(origins) == len(places) == len(set(moved.values())):
        raise _core.InvalidArgument(f"moveaxis: {source} and {destination} must name equally many axes, each once")
    others = (axis for axis in axes if axis not in moved.values())
    return _core.permute_dims(x, [moved[axis] if axis in moved else next(others) for axis in axes])


def _total_dtype(x: Array, dtype: DType | None) -> DType | None:
    """Unsigned integers add up in uint64, where Warploom's own ops take int64."""
    return _core.uint64 if dtype is None and _core.isdtype(x.dtype, "unsigned integer") else dtype


def _total(
    function: Callable[..., Array], x: Array, axis: _Axes, dtype: DType | None, keepdims: builtins.bool
) -> Array:
    result = function(x if dtype is None else x.astype(dtype), axis, keepdims)
    return result.astype(_total_dtype(x, dtype) or result.dtype)


def sum(  # type: ignore[no-redef]
    x: Array, /, *, axis: _Axes = None, dtype: DType | None = None, keepdims: builtins.bool = False
) -> Array:
    return _total(_core.sum, x, axis, dtype, keepdims)


def prod(  # type: ignore[no-redef]
    x: Array, /, *, axis: _Axes = None, dtype: DType | None = None, keepdims: builtins.bool = False
) -> Array:
    return _total(_core.prod, x, axis, dtype, keepdims)


def cumulative_sum(  # type: ignore[no-redef]
    x: Array, /, *, axis: int | None = None, dtype: DType | None = None, include_initial: builtins.bool = False
) -> Array:
    return _core.cumulative_sum(x, axis, _total_dtype(x, dtype), include_initial)


def cumulative_prod(  # type: ignore[no-redef]
    x: Array, /, *, axis: int | None = None, dtype: DType | None = None, include_initial: builtins.bool = False
) -> Array:
    return _core.cumulative_prod(x, axis, _total_dtype(x, dtype), include_initial)


def _trace(x: Array, /, *, offset: int = 0, dtype: DType | None = None) -> Array:
    return _core.linalg.trace(x, offset=offset, dtype=_total_dtype(x, dtype))


linalg = types.ModuleType(f"{__name__}.linalg")
vars(linalg).update(vars(_core.linalg), __name__=linalg.__name__, tensordot=tensordot, trace=_trace)
