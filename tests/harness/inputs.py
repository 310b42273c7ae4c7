"""Seeded inputs, laid out in device memory between poisoned guard bytes. Dtypes are given by name."""

import dataclasses
import itertools
import zlib
from collections.abc import Callable

import numpy as np

import warploom as wl

from .devices import flushes_matrix_operands, flushes_subnormals

INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
FLOATS = ("float16", "bfloat16", "float32", "float64")
COMPLEX = ("complex64", "complex128")
DTYPES = ("bool", *INTEGERS, *FLOATS, *COMPLEX)

# offset: contiguous, one element past an aligned address.   padded: a gap after each row.
# strided: every second element along each axis.             reversed: negative strides.
# transposed: column-major.                                  channels_last: axis 1 innermost.
# broadcast: stride 0 along the first axis.                  A tuple lists the axes from outermost to innermost.
LAYOUTS = ("contiguous", "offset", "padded", "strided", "reversed", "transposed", "channels_last", "broadcast")

# A multiple of every alignment that a kernel may look for.
GUARD_BYTES = 256


def rounded(data, dtype):
    """The values that `dtype` stores for these, as a NumPy array: float32 stands in for bfloat16."""
    data = np.asarray(data)
    with np.errstate(all="ignore"):
        if str(dtype) != "bfloat16":
            return data.astype(str(dtype))
        data = data.astype(np.float64)
        spacing = np.ldexp(1.0, np.maximum(np.frexp(data)[1], -125) - 8)
        return np.asarray(np.rint(data / spacing) * spacing).astype(np.float32)


def widened(data):
    """Real numbers as float64 and complex ones as complex128; integers and bools as they are."""
    return data.astype({"f": np.float64, "c": np.complex128}.get(data.dtype.kind, data.dtype))


def _without_subnormals(data):
    parts = data.reshape(-1).view(data.real.dtype)
    is_subnormal = abs(parts) < np.finfo(parts.dtype).tiny
    return np.where(is_subnormal, np.copysign(0, parts), parts).view(data.dtype).reshape(data.shape)


def _bits(data, dtype):
    return (data.view(np.int32) >> 16).astype(np.int16) if dtype == "bfloat16" else data


def _strides(shape, layout):
    """Strides for a layout, in elements."""
    axes = range(len(shape))
    order = layout if isinstance(layout, tuple) else tuple(axes)
    if layout == "transposed":
        order = order[::-1]
    if layout == "channels_last" and len(shape) > 1:
        order = (0, *order[2:], 1)
    assert isinstance(layout, tuple) or layout in LAYOUTS, f"unknown layout {layout}"
    strides, span = [0] * len(shape), 1
    for depth, axis in enumerate(reversed(order)):
        if layout == "broadcast" and axis == 0:
            continue
        strides[axis] = span * (2 if layout == "strided" else 1)
        span = strides[axis] * max(shape[axis], 1) + (3 if layout == "padded" and depth == 0 else 0)
    return [-stride for stride in strides] if layout == "reversed" else strides


class Guarded:
    """An array on a device inside a larger buffer, the rest of which is NaN, or a large number for integers."""

    def __init__(self, shape, dtype, device, layout="contiguous", data=None):
        self._shape, self._strides = tuple(shape), _strides(shape, layout)
        poison = np.nan if dtype in FLOATS else complex(np.nan, np.nan) if dtype in COMPLEX else 0x5A5A5A5A5A5A5A5A
        poison = _bits(rounded([poison], dtype), dtype)
        guard = GUARD_BYTES // poison.itemsize
        reach = [stride * max(length - 1, 0) for length, stride in zip(shape, self._strides)]
        self._first = guard + (layout == "offset") - sum(step for step in reach if step < 0)
        self._host = np.repeat(poison, self._first + sum(step for step in reach if step > 0) + 1 + guard)
        if data is not None:
            self._view(self._host)[...] = _bits(data, dtype)
        self._buffer = wl.asarray(self._host, device=device, copy=True, keep_dtypes=True)
        self.array = self._buffer.view(dtype).as_strided(self._shape, self._strides, self._first)

    def _view(self, host):
        strides = [stride * host.itemsize for stride in self._strides]
        return np.lib.stride_tricks.as_strided(host[self._first :], self._shape, strides)

    def assert_unchanged(self, what):
        assert self._buffer.numpy().tobytes() == self._host.tobytes(), f"{what} was written to"

    def assert_guards_unchanged(self, what):
        now = self._buffer.numpy()
        self._view(now)[...] = self._view(self._host)
        assert now.tobytes() == self._host.tobytes(), f"memory beside {what} was written to"


@dataclasses.dataclass(frozen=True)
class Input:
    """An array argument, made only when needed: `make(rng, shape)` gives values, which are rounded to `dtype`.

    In a Case, the seed also depends on the argument's position; elsewhere, equal Inputs have equal values.
    """

    shape: tuple
    dtype: str
    make: Callable
    layout: str | tuple = "contiguous"
    seed: int = 0

    def __post_init__(self):
        object.__setattr__(self, "shape", _as_shape(self.shape))
        object.__setattr__(self, "dtype", _dtype_name(self.dtype))

    def __str__(self):
        order = "".join(map(str, self.layout)) if isinstance(self.layout, tuple) else self.layout
        return f"{self.dtype}_{'x'.join(map(str, self.shape))}" + ("" if order == "contiguous" else f"_{order}")

    def stored(self):
        """The values as they are stored: with no subnormals, for a device that would take them for zero."""
        rng = np.random.default_rng([self.seed, zlib.crc32(str(self.shape).encode())])
        data = rounded(np.broadcast_to(self.make(rng, self.shape), self.shape), self.dtype)
        if flushes_subnormals(data.real.dtype):
            data = _without_subnormals(data)
        if data.dtype == np.float16 and flushes_matrix_operands():
            data = _without_subnormals(data)
        return np.broadcast_to(data[:1], self.shape).copy() if self.layout == "broadcast" and self.shape else data

    def wide(self):
        """The same values as a reference takes them: float64, complex128, or the integer dtype itself."""
        return widened(self.stored())

    def guarded(self, device):
        return Guarded(self.shape, self.dtype, device, self.layout, self.stored())

    def on(self, device):
        return self.guarded(device).array


def _as_shape(shape):
    return tuple(int(length) for length in np.atleast_1d(shape))


def _dtype_name(dtype):
    return str(dtype) if isinstance(dtype, str | wl.DType) else np.dtype(dtype).name


def _drawn(draw, dtype):
    """Complex dtypes draw both parts."""
    if _dtype_name(dtype) in COMPLEX:
        return lambda rng, shape: draw(rng, shape) + 1j * draw(rng, shape)
    return draw


def normal(shape, dtype="float32", *, mean=0.0, std=1.0, layout="contiguous", seed=0):
    """Normally distributed; for an integer dtype or bool, small values of each sign that it has."""
    if _dtype_name(dtype) not in FLOATS + COMPLEX:
        low, high = (0, 2) if _dtype_name(dtype) == "bool" else (0 if _dtype_name(dtype)[0] == "u" else -9, 10)
        return integers(shape, dtype, low=low, high=high, layout=layout, seed=seed)
    return Input(shape, dtype, _drawn(lambda rng, shape: rng.normal(mean, std, shape), dtype), layout, seed)


def uniform(shape, dtype="float32", *, low=0.0, high=1.0, layout="contiguous", seed=0):
    return Input(shape, dtype, _drawn(lambda rng, shape: rng.uniform(low, high, shape), dtype), layout, seed)


def integers(shape, dtype="int32", *, low=0, high=10, layout="contiguous", seed=0):
    """Whole numbers in [low, high), of any dtype."""
    wide = np.uint64 if high > 2**63 else np.int64
    return Input(shape, dtype, _drawn(lambda rng, shape: rng.integers(low, high, shape, wide), dtype), layout, seed)


def values(data, dtype="float32", *, layout="contiguous"):
    """These very values, rounded to `dtype`."""
    return Input(np.shape(data), dtype, lambda rng, shape: np.asarray(data), layout)


def on_cpu(data, dtype=None):
    """A row-major copy on `cpu`. By default a NumPy array keeps its dtype, and Python's numbers become float64."""
    return wl.asarray(np.array(data, dtype or getattr(data, "dtype", np.float64), order="C"), device="cpu")


def reseeded(argument, counter=None):
    """An argument, with a different seed for each Input in it."""
    counter = counter or itertools.count()
    return map_inputs(lambda x: dataclasses.replace(x, seed=x.seed * 1000 + next(counter)), argument)


def map_inputs(function, argument):
    """Applies a function to each Input in nested lists, tuples and dicts."""
    if isinstance(argument, Input):
        return function(argument)
    if isinstance(argument, dict):
        return {key: map_inputs(function, item) for key, item in argument.items()}
    if isinstance(argument, list | tuple):
        return type(argument)(map_inputs(function, item) for item in argument)
    return argument


def random_shape(rng, *, min_ndim=0, max_ndim=4, max_size=4096, empty=False):
    """From `np.random.default_rng(seed)`: lengths that favour 1, small numbers and the neighbours of powers of two."""
    lengths = [0] * empty + [1, 1, 2, 3, 4, 5, 7, 8, 15, 16, 17, 31, 32, 33, 63, 64, 65, 100, 127, 129, 257, 1000, 1025]
    shape, room = [], max_size
    for _ in range(rng.integers(min_ndim, max_ndim + 1)):
        shape.append(int(rng.choice([length for length in lengths if length <= room])))
        room //= max(shape[-1], 1)
    return tuple(int(length) for length in rng.permutation(shape))


def random_layout(rng, layouts=LAYOUTS):
    return layouts[rng.integers(len(layouts))]


def random_dtype(rng, dtypes=DTYPES):
    return dtypes[rng.integers(len(dtypes))]
