"""Hard matrices, judged by their residuals beside LAPACK's, and matrices that have no answer."""

import numpy as np
import pytest
import scipy.linalg

import warploom as wl
from harness import COMPLEX, epsilon, skip_unless

SPECTRA = {
    "even": lambda n: np.linspace(1, 2, n),
    "ill-conditioned": lambda n: np.logspace(0, -12, n),
    "rank-deficient": lambda n: (np.arange(n) < n // 3) * np.linspace(1, 2, n),
    "clustered": lambda n: 1 + np.arange(n) % 2 + 1e-7 * np.arange(n) / n,
}
KINDS = (*SPECTRA, "huge", "tiny", "graded", "ones", "zeros")


def adjoint(x):
    return x.conj().mT


def matrix(kind, shape, dtype, hermitian=False):
    rng, n = np.random.default_rng(0), min(shape)

    def unitary(rows):
        draw = rng.normal(size=(2, rows, n))
        return np.linalg.qr(draw[0] + 1j * draw[1] if "complex" in dtype else draw[0]).Q

    left = unitary(shape[0])
    x = (left * SPECTRA.get(kind, SPECTRA["even"])(n)) @ adjoint(left if hermitian else unitary(shape[1]))
    if kind == "graded":
        x = np.logspace(0, -8, shape[0])[:, None] * x * np.logspace(0, -8, shape[1])
    others = {"huge": x * 1e30, "tiny": x * 1e-30, "ones": np.ones(shape), "zeros": np.zeros(shape)}
    return others.get(kind, x).astype(dtype)


def wide(*arrays):
    return [np.asarray(x).astype(np.result_type(np.asarray(x), np.float64)) for x in arrays]


def distance(got, want):
    return np.linalg.norm(got - want) / (np.linalg.norm(want) or 1)


def orthogonality(q):
    return distance(adjoint(q) @ q, np.eye(q.shape[1]))


def assert_like_lapack(errors, x, ours, theirs):
    """Where LAPACK itself gives NaN, as its complex QR of ones can, the bound is ten roundings."""
    got, want = np.array(errors(*wide(x, *ours))), np.array(errors(*wide(x, *theirs)))
    assert np.all(got <= 10 * np.fmax(want, epsilon(x.dtype))), f"{got / epsilon(x.dtype)}, {want / epsilon(x.dtype)}"


@pytest.fixture
def device(device, request):
    """Software drivers take seconds for each of the many kernels that larger matrices need."""
    if not request.config.getoption("full") and not (device.info.is_gpu or device.backend == "cpu"):
        pytest.skip("runs on software drivers with --full")
    return device


@pytest.fixture(params=["float32", *(pytest.param(name, marks=pytest.mark.full) for name in ("float64", *COMPLEX))])
def dtype(request, device):
    skip_unless(device, *["float64"] * (request.param in ("float64", "complex128")))
    return request.param


@pytest.fixture(params=[12, pytest.param(100, marks=pytest.mark.full)])
def n(request):
    return request.param


def test_qr(dtype, n):
    def errors(x, q, r):
        assert np.array_equal(r, np.triu(r), equal_nan=True)
        return distance(q @ r, x), orthogonality(q)

    for kind in KINDS:
        for shape, mode in [((300, n), "reduced"), ((n + 3, n), "complete"), ((n, n + 3), "reduced")]:
            x = matrix(kind, shape, dtype)
            theirs = scipy.linalg.qr(x, mode="full" if mode == "complete" else "economic")
            assert_like_lapack(errors, x, wl.linalg.qr(x, mode=mode), theirs)


def test_eigh(dtype, n):
    def errors(x, values, vectors):
        assert np.all(np.diff(values) >= 0)
        return distance(vectors * values @ adjoint(vectors), x), orthogonality(vectors)

    for kind in KINDS:
        x = matrix(kind, (n, n), dtype, hermitian=True)
        spoiled = np.where(np.tri(n, dtype=bool), x, np.nan)
        assert_like_lapack(errors, x, wl.linalg.eigh(spoiled), scipy.linalg.eigh(x, driver="evd"))


def test_svd(dtype, n):
    def errors(x, u, s, vh):
        assert np.all(np.diff(s) <= 0)
        return distance(u[:, : len(s)] * s @ vh[: len(s)], x), orthogonality(u), orthogonality(adjoint(vh))

    for kind in KINDS:
        for shape in [(n, n), (n, n + 3)]:
            x = matrix(kind, shape, dtype)
            assert_like_lapack(errors, x, wl.linalg.svd(x), scipy.linalg.svd(x))


@pytest.mark.parametrize("size", [3e-21, 1e-20, 1e-19])
@pytest.mark.parametrize("phase", [1, 0.6 + 0.8j])
def test_elements_whose_squares_are_subnormal(device, size, phase):
    x = np.array([[1, 0, 0], [0, 0, 0], [0, size * phase, 0]], dtype="float32" if phase == 1 else "complex64")
    np.testing.assert_allclose(wl.linalg.eigvalsh(x).numpy(), [-size, size, 1], rtol=1e-6)


def test_qr_of_many_elements_whose_squares_are_subnormal(device):
    x = np.zeros((4096, 2), dtype="float32")
    x[0], x[1, 1], x[2, 1], x[3:, 1] = 1, 3.2e-16, 1.2e-19, 1e-19
    assert orthogonality(*wide(wl.linalg.qr(x).Q)) < 2 * epsilon("float32")


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
def test_solve_and_cholesky(dtype, n):
    def backward_error(a, x):
        return np.linalg.norm(a @ x - a[:, :2]) / np.linalg.norm(a) / np.linalg.norm(x)

    for kind in ("even", "ill-conditioned", "clustered", "huge", "tiny", "graded"):
        a = matrix(kind, (n, n), dtype)
        theirs = scipy.linalg.lu_solve(scipy.linalg.lu_factor(a), a[:, :2])
        assert_like_lapack(backward_error, a, [wl.linalg.solve(a, a[:, :2])], [theirs])
        if kind != "ill-conditioned":
            a = matrix(kind, (n, n), dtype, hermitian=True)
            ours, theirs = wl.linalg.cholesky(a), scipy.linalg.cholesky(a, lower=True)
            assert_like_lapack(lambda a, factor: distance(factor @ adjoint(factor), a), a, [ours], [theirs])


def test_the_ways_of_large_matrices(device):
    a, b = matrix("even", (70, 70), "float32", hermitian=True), matrix("even", (70, 6), "float32")
    with wl.forced_plan(
        {"linalg.panel_width": 4, "linalg.panel_rows": 64, "linalg.tile_rows": 64, "linalg.jacobi_size": 8}
    ):
        x, (q, r), (values, vectors) = wl.linalg.solve(a, b), wl.linalg.qr(b), wl.linalg.eigh(a[:10, :10])
    products = (a @ x, b), (q @ r, b), (vectors * values @ vectors.T, a[:10, :10])
    assert max(distance(*wide(*pair)) for pair in products) < 10 * epsilon("float32")


@pytest.mark.parametrize("size", [3, 40])
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (wl.linalg.cholesky, "not positive definite"),
        (wl.linalg.inv, "inv: a matrix is singular"),
        (lambda a: wl.linalg.solve_triangular(a, a), "solve_triangular: a matrix is singular"),
    ],
)
def test_a_failure_spoils_its_own_matrix_alone(device, call, message, size):
    x = np.stack([np.eye(size, dtype=np.float32)] * 3)
    x[1, -1, -1] = 0
    result = call(wl.asarray(x))
    with pytest.raises(wl.InvalidArgument, match=message):
        wl.synchronize()
    assert np.isnan(result[1].numpy()).all() and np.array_equal(result[::2], x[::2])


def test_a_singular_matrix_has_a_determinant(device):
    x = wl.asarray([[1.0, 2.0], [2.0, 4.0]])
    assert [result.item() for result in (wl.linalg.det(x), *wl.linalg.slogdet(x))] == [0, 0, -np.inf]


def test_a_determinant_in_range_survives_products_that_are_not(device):
    x = np.stack([np.diag(np.float32([1e30, 1e30, 1e-30, last])) for last in (-1e-30, 0, 1e30)])
    np.testing.assert_allclose(wl.linalg.det(x).numpy(), [-1, 0, np.inf], rtol=1e-4)  # 69 roundings in each logarithm


def test_a_negative_tolerance_stands_for_epsilon(device):
    a = np.float32([[1, 0], [0, 0], [0, 0]])
    np.testing.assert_allclose(wl.linalg.lstsq(a, wl.ones(3), rcond=-1).solution.numpy(), [1, 0])
    assert wl.linalg.matrix_rank(np.stack([a, a]), rtol=wl.asarray([-1.0, 2.0])).tolist() == [1, 0]


@pytest.mark.parametrize("size", [3, 9])
def test_iterations_end_on_what_is_not_finite(device, size):
    x = np.stack([np.eye(size, dtype=np.float32)] * 3)
    x[0, 1, 0], x[2, 0, 0] = np.nan, np.inf
    with wl.forced_plan({"linalg.jacobi_size": 8}):
        for values in (wl.linalg.eigvalsh(x).numpy(), wl.linalg.svdvals(x).numpy()):
            assert np.isnan(values[::2]).all() and np.allclose(values[1], 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (wl.linalg.inv, r"must be square; got the shape \[2, 3\]"),
        (lambda x: wl.linalg.svd(x[0]), "a matrix has two axes"),
        (lambda x: wl.linalg.solve(x[:, :2], x[0]), "as many rows as a"),
        (lambda x: wl.linalg.qr(x, mode="raw"), "mode is reduced or complete"),
        (lambda x: wl.linalg.matrix_norm(x, ord="max"), "ord is fro, nuc or a number"),
        (lambda x: wl.linalg.matrix_norm(x, ord=3), "ord is 1, 2 or inf"),
        (lambda x: wl.linalg.cross(x, x, axis=0), "must have 3 elements"),
    ],
)
def test_errors_name_the_rule(call, message):
    with pytest.raises(wl.InvalidArgument, match=message):
        call(wl.ones((2, 3), device="cpu"))
