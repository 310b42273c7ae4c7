"""Infinities, NaNs and the signs of zeros in complex functions, and where a driver might simplify them away."""

import cmath
import itertools

import numpy as np
import pytest

import warploom as wl
from harness import skip_unless

INF, NAN = np.inf, np.nan
PARTS = [0.0, -0.0, 1.0, -1.0, 2.0, -2.0, 4.0, INF, -INF, NAN]
GRID = np.array([complex(x, y) for x, y in itertools.product(PARTS, PARTS)])


def shifted_exp(z):
    """NumPy's own expm1 has no special cases."""
    w = np.exp(z)
    w.real -= 1
    return w


# NumPy leaves these to the C library, which follows Annex G.
REFERENCES = {name: getattr(np, name) for name in "sqrt exp log log2 log10 log1p sin cos tan sinh cosh tanh".split()}
REFERENCES |= {"expm1": shifted_exp, "exp2": np.exp2}


def assert_same(got, want, signed, inputs):
    """Part by part, and with the same signs where `signed`."""
    for part in (np.real, np.imag):
        a, b = part(got), part(want)
        a, b = np.where(signed, a, abs(a)), np.where(signed, b, abs(b))
        right = np.isclose(a, b, rtol=1e-5, atol=0, equal_nan=True) & (np.isnan(b) | (np.signbit(a) == np.signbit(b)))
        assert right.all(), list(zip(inputs[~right], got[~right], want[~right]))


@pytest.mark.parametrize("dtype", ["complex64", pytest.param("complex128", marks=pytest.mark.full)])
@pytest.mark.parametrize("name", REFERENCES)
def test_complex_functions_follow_annex_g(device, name, dtype):
    skip_unless(device, *["float64"] * (dtype == "complex128"))
    z = GRID[(GRID.real != 0) | (GRID.imag != 0)] if name == "expm1" else GRID
    with np.errstate(all="ignore"):
        want = REFERENCES[name](z)
    # Annex G leaves signs open where the angle, or the result's other part, is undefined.
    angle = z.real if name in ("sin", "cos", "tan") else z.imag
    signed = np.isfinite(angle) & ~np.isnan(z) | ~np.isnan(want) & (name not in ("exp", "exp2", "expm1", "tan", "tanh"))
    assert_same(getattr(wl, name)(z.astype(dtype)).numpy(), want, signed, z)


@pytest.mark.parametrize(
    ("function", "z", "want"),
    [
        (wl.cosh, complex(INF, NAN), complex(INF, NAN)),
        (wl.cosh, complex(-INF, INF), complex(INF, NAN)),
        (wl.tanh, complex(-0.0, INF), complex(-0.0, NAN)),
        (wl.tanh, complex(INF, INF), complex(1, 0)),
        (wl.sign, complex(-INF, 2), complex(-1, 0)),
        (wl.sign, complex(INF, NAN), complex(NAN, NAN)),
        (lambda z: z**0.5, complex(INF, NAN), complex(INF, NAN)),
    ],
)
def test_complex_infinities(device, function, z, want):
    assert_same(function(wl.asarray([z])).numpy(), np.array([want]), True, np.array([z]))


def test_the_sign_of_zero_picks_the_side_of_a_branch_cut(device):
    z = wl.asarray([5 + 0j])
    assert wl.sqrt(1 - z).item() == wl.fuse(lambda z: wl.sqrt(1 - z))(z).item() == 2j
    assert wl.angle(wl.ones(1) - z).item() == pytest.approx(cmath.pi)
    assert wl.sqrt(wl.conj(z) + -9).item() == 2j


def test_arithmetic_with_zero_is_not_simplified(device):
    def function(x):
        return 0 - x, x + 0, x - 0, x * 0, 0 / x, x - x, -(x - 1), x * (x > 0)

    x = np.array(PARTS, np.float32)
    with np.errstate(all="ignore"):
        for got, want in zip(wl.fuse(function)(x), function(x)):
            assert_same(got.numpy(), want, True, x)
