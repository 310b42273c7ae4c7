"""The cpu device's fast ways through memory. Checks stand between a kernel's steps and keep them from joining, so these
tests and the case table also run in a process without them."""

import os
import sys

import numpy as np
import pytest

import warploom as wl
from harness import on_cpu
from harness.programs import run
from warploom import kernel as k

# Around each length at which a plan, or a vector, changes.
LENGTHS = [2, 3, 4, 7, 10, 16, 17, 31, 47, 48, 64, 100, 129, 300, 513, 767, 1000, 1024, 1030, 2100, 8200]
DTYPES = ["float32", "float64", "float16", "int16", "uint8", "int64", "complex64"]


def small_integers(rng, shape, dtype):
    """Their sums are exact in any order."""
    values = rng.integers(0, 4, shape).astype(dtype)
    return values + 1j * rng.integers(0, 4, shape).astype(dtype) if dtype == "complex64" else values


def matrices(dtype):
    rng = np.random.default_rng(DTYPES.index(dtype))
    for length in LENGTHS:
        for rows in (3, 40_000 // length + int(rng.integers(1, 9))):
            yield rng, small_integers(rng, (rows, length), dtype)


def assert_equal(got, want):
    np.testing.assert_array_equal(got.numpy(), want.astype(got.numpy().dtype), strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_reductions_of_every_length(dtype):
    wide = "complex128" if dtype == "complex64" else "float64"
    for _, x in matrices(dtype):
        for axis in (0, 1):
            assert_equal(wl.sum(on_cpu(x), axis), x.astype(wide).sum(axis))
            assert_equal(wl.sum(on_cpu(x)[1:, 1:], axis), x[1:, 1:].astype(wide).sum(axis))
            if dtype != "complex64":
                assert_equal(wl.argmax(on_cpu(x), axis), x.argmax(axis))


@pytest.mark.parametrize("shape", [(3, 5, 49), (4, 150, 33), (2, 3, 1100), (70, 9, 10), (5, 130, 7)])
def test_reductions_around_and_along_a_middle_axis(shape):
    x = small_integers(np.random.default_rng(0), shape, "float32")
    x[-1, :, -1] = 9
    for axis in (1, (0, 2)):
        assert_equal(wl.sum(on_cpu(x), axis), x.sum(axis))
        np.testing.assert_allclose(wl.var(on_cpu(x), axis).numpy(), x.astype(float).var(axis), rtol=1e-6)
    assert_equal(wl.argmax(on_cpu(x), (0, 2)), np.full(shape[1], shape[0] * shape[2] - 1))


@pytest.mark.parametrize("dtype", DTYPES)
def test_broadcasts_slices_and_transposes_of_every_length(dtype):
    for rng, x in matrices(dtype):
        for shape in (x.shape[1:], (len(x), 1)):
            y = small_integers(rng, shape, dtype)
            assert_equal(on_cpu(x) + on_cpu(y), x + y)
        target = on_cpu(x)
        wl.add(target[:, 1:], 1, out=target[:, 1:])
        assert_equal(target, x + (np.arange(x.shape[1]) > 0))
        y = small_integers(rng, x.shape[::-1], dtype)
        for a, b in ((x, y), (y, x)):
            target = on_cpu(a)
            assert_equal(wl.add(target, on_cpu(b).T, out=target), a + b.T)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_numbers_at_scattered_places(dtype):
    rng = np.random.default_rng(0)
    x = small_integers(rng, (37, 300), "complex64").astype(dtype)
    for columns in (slice(3, 290), slice(None, None, -1), slice(1, 20, 3)):
        target, want = on_cpu(x), x.copy()
        target[:, columns] *= 1j
        want[:, columns] *= 1j
        assert_equal(target, want)
    for shape in [(200, 1000), (128, 512), (3, 77)]:
        x = small_integers(rng, shape, "complex64").astype(dtype)
        want = np.fft.fft2(x.astype(complex))
        assert np.linalg.norm(wl.fft.fft2(on_cpu(x)).numpy() - want) < 8 * np.finfo(dtype).eps * np.linalg.norm(want)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int8"])
@pytest.mark.parametrize("count", [2, 4, 16])
@pytest.mark.parametrize("step", [1, 3])
def test_neighbours_at_each_threads_own_place(dtype, count, step):
    """With a step of 3, the lanes that are active are not the first ones."""

    @k.kernel(workgroup_size=203, check=False)
    def move_rows(x, order, out):
        own = k.local_id()
        with k.when(own % step == 0):
            for column in k.loop(0, 32, count):
                out.store_vector((7 * own) % 203 * 32 + column, x.load_vector(order[own] * 32 + column, count))

    rng = np.random.default_rng(count)
    x, order = rng.integers(-99, 99, (203, 32)).astype(dtype), rng.permutation(203).astype("int32")
    out, want, active = on_cpu(np.zeros(x.size, dtype)), np.zeros_like(x), np.arange(0, 203, step)
    move_rows.launch(1, on_cpu(x.ravel()), on_cpu(order), out)
    want[7 * active % 203] = x[order[active]]
    assert_equal(out, want.ravel())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_difference_is_squared_as_it_was_when_it_was_taken(dtype):
    @k.kernel(workgroup_size=256, check=False)
    def add_squares(x, y, out):
        own = k.local_id()
        earlier, total = k.Var(x[own]), k.Var(y[own])
        for turn in k.loop(0, 3):
            lanes, scalar_first, scalar_second = earlier - y[own], y[turn] - x[own], x[own] - y[turn]
            earlier += 1
            total.value = k.fma(
                scalar_second, scalar_second, k.fma(scalar_first, scalar_first, k.fma(lanes, lanes, total))
            )
        stored = out[own] - x[own]
        out[own] = total
        out[own + 256] = k.fma(stored, stored, y[0])

    x, y, out = small_integers(np.random.default_rng(0), (3, 512), dtype)
    target = on_cpu(out)
    add_squares.launch(1, on_cpu(x), on_cpu(y), target)
    total = y + sum((x + turn - y) ** 2 + 2 * (x - y[turn]) ** 2 for turn in range(3))
    assert_equal(target, np.concatenate([total[:256], ((out - x) ** 2 + y[0])[:256]]))


def test_a_value_loaded_before_a_barrier_outlives_the_stores_after_it():
    @k.kernel(workgroup_size=512, check=False)
    def reverse(x):
        own, tile = k.local_id(), k.Shared(512, "int32")
        tile[own] = x[own]
        k.barrier()
        value = tile[own]
        k.barrier()
        tile[511 - own] = value + 1
        k.barrier()
        x[own] = tile[own]

    x = wl.arange(512, dtype="int32", device="cpu")
    reverse.launch(1, x)
    assert_equal(x, np.arange(512, 0, -1))


def test_bfloat16_sums_of_every_length():
    for _, x in matrices("float32"):
        want = on_cpu(x.sum(1)).astype("bfloat16").astype("float32")
        assert_equal(wl.sum(on_cpu(x).astype("bfloat16"), 1).astype("float32"), want.numpy())


def test_softmax_in_place_at_every_length():
    for _, x in matrices("float32"):
        for axis in (0, 1):
            terms, target = np.exp(x.astype(float)), on_cpu(x)
            wl.softmax(target, axis, out=target)
            np.testing.assert_allclose(target.numpy(), terms / terms.sum(axis, keepdims=True), rtol=1e-6)


@pytest.mark.parametrize(("dtype", "far"), [("float32", 1e25), ("float64", 1e200)])
@pytest.mark.parametrize("length", [5, 100, 3000, 300_000])
def test_lines_out_of_range_for_plain_squares_among_others(dtype, far, length):
    scales = np.resize([1, 1, far, 1, 1 / far, 0, 1], 7 if length > 3000 else 100)
    x = (scales[:, None] * np.ones(length)).astype(dtype)
    for got in (wl.norm(on_cpu(x), 1), wl.norm(on_cpu(x.T), 0)):
        np.testing.assert_allclose(got.numpy(), x[:, 0] * length**0.5, rtol=16 * np.finfo(dtype).eps)


@pytest.mark.skipif(os.environ["WARPLOOM_CHECK"] != "1", reason="this run has no checks")
def test_all_again_without_checks():
    tests = [__file__, "tests/ops/test_cases.py"]
    run(sys.executable, "-m", "pytest", *tests, "--device=cpu", "-q", "-p", "no:cacheprovider", WARPLOOM_CHECK="0")
