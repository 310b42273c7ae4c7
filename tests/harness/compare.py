"""Comparing a result with its float64 reference."""

import dataclasses
from collections.abc import Callable

import numpy as np

from .devices import flushes_subnormals
from .inputs import COMPLEX, FLOATS, rounded, widened


def _real(dtype):
    return {"complex64": "float32", "complex128": "float64"}.get(str(dtype), str(dtype))


def epsilon(dtype):
    """The distance from 1 to the next number."""
    return 2.0**-7 if str(dtype) == "bfloat16" else float(np.finfo(_real(dtype)).eps)


def _smallest_normal(dtype):
    return float(np.finfo("float32" if str(dtype) == "bfloat16" else _real(dtype)).tiny)


def underflow_threshold(dtype):
    """The magnitude below which the error of the default device's arithmetic stops shrinking."""
    return _smallest_normal(dtype) / (epsilon(dtype) if flushes_subnormals(_real(dtype)) else 1)


def precisely(reference):
    """The reference in extended precision, so that it can judge float64 too."""

    def extended(x):
        return x.astype(np.result_type(x, np.longdouble)) if x.dtype.kind in "fc" else x

    def narrowed(x):
        return x.astype({"f": np.float64, "c": np.complex128}.get(x.dtype.kind, x.dtype))

    def call(*arrays, **options):
        result = reference(*map(extended, arrays), **options)
        return tuple(map(narrowed, result)) if isinstance(result, tuple) else narrowed(result)

    return call


@dataclasses.dataclass(frozen=True)
class Tolerance:
    """Each element may differ from the reference by one rounding to the result's dtype, plus eps·ε·scale + atol.

    ε is `epsilon` of the dtype that kernels compute in (float32 for 16-bit results), or of the dtype named by `of`. So
    one tolerance serves every dtype. `scale` is the reference's own magnitude, "max" for its greatest finite one, a
    number, or a function with the reference's arguments, such as |a| @ |b| for a product. `why` justifies the bound.
    Integers and bools must be equal, and NaN and infinity must be where the reference has them.
    """

    eps: float = 0.0
    scale: str | float | np.ndarray | Callable | None = None
    atol: float = 0.0
    of: str | None = None
    why: str = ""

    def bound(self, want, dtype):
        magnitude = np.where(np.isfinite(want), np.abs(want), 0.0)
        scale = magnitude if self.scale is None else self.scale
        if isinstance(scale, str):
            assert scale == "max", f"unknown scale {scale}"
            scale = magnitude.max(initial=0.0)
        computed = self.of or ("float64" if _real(dtype) == "float64" else "float32")
        rounding = epsilon(dtype) / 2 * np.maximum(magnitude, _smallest_normal(dtype))
        if flushes_subnormals(computed):
            rounding = rounding + _smallest_normal(computed) * (magnitude < underflow_threshold(computed))
        return rounding + self.eps * epsilon(computed) * np.maximum(scale, underflow_threshold(computed)) + self.atol


# The reference, correctly rounded.
EXACT = Tolerance()


def assert_close(got, want, tolerance=EXACT, what="the result"):
    """Compares a Warploom or NumPy array with a reference of the same shape."""
    dtype = str(got.dtype)
    got, want = widened(np.asarray(got)), widened(np.asarray(want))
    assert got.shape == want.shape, f"{what} has shape {got.shape}, not {want.shape}"
    bound = np.zeros(want.shape)
    wrong = got != want
    if dtype in FLOATS + COMPLEX:
        with np.errstate(all="ignore"):
            want = want.astype(np.result_type(want, np.float64))
            bound = np.broadcast_to(tolerance.bound(want, dtype), want.shape)
            same = (got == widened(rounded(want, dtype))) | (np.isnan(got) & np.isnan(want))
            wrong = ~(same | (np.abs(got - want) <= bound))
    if not wrong.any():
        return
    places = np.argwhere(np.atleast_1d(wrong))
    got, want, bound = np.atleast_1d(got, want, bound)
    lines = [f"{what} ({dtype}) is wrong at {len(places)} of {wrong.size} elements, the last at {places[-1].tolist()}"]
    for place in map(tuple, places[:5].tolist()):
        lines.append(f"  {list(place)}: {got[place]}, not {want[place]} within {bound[place]:.3g}")
    if dtype in FLOATS + COMPLEX:
        with np.errstate(all="ignore"):
            excess = np.abs(got - want) / bound
        lines.append(f"  the worst finite error is {excess[np.isfinite(excess)].max(initial=0):.3g} times its bound")
    raise AssertionError("\n".join(lines))
