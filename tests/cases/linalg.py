"""Well-conditioned matrices, whose factors are unique. tests/ops/test_linalg.py has the hard ones."""

import numpy as np
import scipy.linalg

import warploom as wl
from harness import COMPLEX, EXACT, LAYOUTS, Case, Input, Tolerance, normal

DTYPES = ("float32", "float64", *COMPLEX)
STABLE = Tolerance(64, scale="max", why="a backward stable method, on a matrix whose condition number is under 10")
# Narrow panels and small tiles, so that small matrices take the ways of large ones.
BLOCKED = {"linalg.panel_width": 4}


def adjoint(x):
    return x.conj().mT


def conditioned(shape, dtype="float32", hermitian=False, **settings):
    """Singular values from 1 to 4, between random unitary factors."""

    def make(rng, shape):
        def unitary(rows):
            draw = rng.normal(size=(2, *shape[:-2], rows, min(shape[-2:])))
            return np.linalg.qr(draw[0] + 1j * draw[1] if dtype in COMPLEX else draw[0]).Q

        left = unitary(shape[-2])
        return (left * np.linspace(1, 4, min(shape[-2:]))) @ adjoint(left if hermitian else unitary(shape[-1]))

    return Input(shape, dtype, make, **settings)


def case(name, args, reference=None, tolerance=STABLE, plan=(), full=True, dtype=None, **keywords):
    reference = reference or getattr(np.linalg, name)
    return Case(f"linalg.{name}", args, reference, keywords, tolerance, dtype, dict(plan), full=full)


def elimination():
    for dtype in DTYPES:
        full = dtype != "float32"
        for n in (7, 70):
            a, b = conditioned((5, n, n), dtype), normal((n, 7), dtype)
            yield case("cholesky", [conditioned((5, n, n), dtype, hermitian=True)], full=full or n > 7)
            yield case("solve", [a, b], full=full or n > 7)
        yield case("solve", [conditioned((5, 13, 13), dtype), normal((5, 13, 3), dtype)], full=full)
        x = conditioned((5, 7, 7), dtype)
        yield case("cholesky", [conditioned((2, 9, 9), dtype, hermitian=True)], upper=True)
        for name in ("inv", "det", "slogdet"):
            yield case(name, [x], full=full)
    tall = BLOCKED | {"linalg.panel_rows": 64}
    yield case("cholesky", [conditioned((2, 150, 150), hermitian=True)], plan=tall)
    yield case("solve", [conditioned((2, 150, 150)), normal(150)], plan=tall)
    for n in (1, 2, 3, 16, 17, 32, 33):
        yield case("cholesky", [conditioned((3, n, n), hermitian=True)])
        yield case("inv", [conditioned((3, n, n))])
        yield case("solve", [conditioned((3, n, n)), normal(n)])
    yield case("solve", [conditioned((3, 5, 5)), normal(5)], plan={"linalg.on_chip": 0})
    for layout in LAYOUTS:
        yield case("solve", [conditioned((2, 1, 6, 6), layout=layout), normal((3, 6, 2), layout=layout)])
    for lower in (False, True):
        a = Input((90, 90), "float32", lambda rng, shape: rng.normal(size=shape) / 40 + 2 * np.eye(90))
        for unit in (False, True):
            keywords = {"lower": lower, "unit_diagonal": unit}
            yield case("solve_triangular", [a, normal((90, 37))], scipy.linalg.solve_triangular, **keywords)
    upper = Input((7, 7), "float32", lambda rng, shape: rng.normal(size=shape) / 9 + 2 * np.eye(7))
    yield case("solve_triangular", [upper, normal((7, 7))], scipy.linalg.solve_triangular, full=False)
    for name in ("cholesky", "inv", "det", "slogdet", "eigh", "svd", "qr"):
        for shape in [(0, 3, 3), (2, 0, 0)]:
            yield case(name, [normal(shape)])
    yield case("solve", [conditioned((4, 4), "float16"), normal(4, "int8")], dtype="float32")


def sizes_of(factorise):
    """Vectors are unique but for a factor of size 1."""
    return lambda x, **keywords: tuple(abs(factor) for factor in factorise(x, **keywords))


def unitary():
    vectors = Tolerance(400, scale="max", why="as STABLE, over gaps between values of 1/25 or more of the greatest")
    for dtype in DTYPES:
        full = dtype != "float32"
        for shape, plan in [((2, 9, 7), {}), ((300, 3), {"linalg.tile_rows": 64}), ((2, 10, 13), BLOCKED)]:
            x = conditioned(shape, dtype)
            yield Case(
                sizes_of(wl.linalg.qr),
                [x],
                sizes_of(np.linalg.qr),
                {},
                STABLE,
                plan=plan,
                full=full or bool(plan),
                name="linalg.qr",
            )
        for n, plan in [(7, {}), (19, {"linalg.jacobi_size": 8})]:
            x, settings = (
                conditioned((2, n, n), dtype, hermitian=True),
                {"tolerance": vectors, "plan": plan, "full": full or bool(plan)},
            )
            yield Case(sizes_of(wl.linalg.eigh), [x], sizes_of(np.linalg.eigh), name="linalg.eigh", **settings)
            x, reduced = conditioned((2, n, n + 2), dtype), {"full_matrices": False}
            yield Case(sizes_of(wl.linalg.svd), [x], sizes_of(np.linalg.svd), reduced, name="linalg.svd", **settings)
        yield case("eigvalsh", [conditioned((2, 7, 7), dtype, hermitian=True)], full=full)
        for name in ("svdvals", "pinv", "matrix_rank"):
            yield case(name, [conditioned((2, 7, 9), dtype)], full=full)
        yield case(
            "lstsq", [conditioned((9, 7), dtype), normal((9, 2), dtype)], dtype=(None, None, "int64", None), full=full
        )
    yield case("matrix_rank", [conditioned((3, 9, 7))], rtol=0.55)


def composed():
    x, few = conditioned((2, 5, 5)), Tolerance(8, scale="max", why="a few roundings")
    for n in (-2, 0, 1, 5):
        yield case("matrix_power", [x, n], full=n != 5)
    for order in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf):
        yield case("matrix_norm", [x], ord=order, keepdims=order == 1, full=order != 1)
    for order in (0, 1, 2, 3, -1.5, np.inf, -np.inf):
        yield case("vector_norm", [x], tolerance=few, ord=order, axis=(0, 2), full=order != 3)
    yield case("vector_norm", [normal(9, std=1e30)], tolerance=few, ord=5)
    for offset in (0, 2, -1, 9):
        yield case("diagonal", [normal((2, 4, 5))], tolerance=EXACT, offset=offset, full=offset != 2)
        yield case("trace", [normal((2, 4, 5))], tolerance=few, offset=offset, full=offset != 2)
    yield case("cross", [normal((3, 1)), normal((3, 4))], tolerance=few, axis=0, full=False)
    yield case("outer", [normal(3), normal(4)], tolerance=EXACT, full=False)


def cases():
    for group in (elimination, unitary, composed):
        yield from group()
