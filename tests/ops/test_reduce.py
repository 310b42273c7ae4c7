import json
from pathlib import Path

import numpy as np
import pytest

import warploom as wl
from cases.reduce import ORDERED, REDUCTIONS, case
from harness import (
    Tolerance,
    assert_close,
    normal,
    random_dtype,
    random_layout,
    random_shape,
    run_case,
    skip_unless,
)

NIST = Path(__file__).parents[2].parent / "shared" / "data" / "nist"
TWO_ROUNDINGS = Tolerance(2)
INF, NAN = np.inf, np.nan


def test_norms_neither_overflow_nor_underflow(device):
    x = wl.asarray([[3e20, 4e20], [3e-25, 4e-25], [2e38, 2e38], [0, 0], [INF, 1], [INF, NAN]])
    assert_close(wl.norm(x, axis=1), np.array([5e20, 5e-25, 2e38 * 2**0.5, 0, INF, NAN]), TWO_ROUNDINGS)


def test_a_norm_merges_parts_of_any_size(device):
    x = np.full(50000, 1e-30, np.float32)
    x[[7, 49000]] = 3e30, 4e30
    assert_close(wl.norm(wl.asarray(x)), np.array(5e30), TWO_ROUNDINGS)


def test_accumulators_are_wide_enough(device):
    assert wl.sum(wl.broadcast_to(wl.asarray(1.0), (20_000_000,))).item() == 2e7
    assert wl.mean(wl.full((300,), 250, dtype="float16")).item() == 250
    assert wl.sum(wl.full((5,), 2**31 - 1, dtype="int32")).item() == 5 * (2**31 - 1)


def test_a_long_sum_does_not_drift(device):
    count = 3_000_000
    assert_close(wl.sum(wl.full((count,), 0.1)), np.array(count * float(np.float32(0.1))), Tolerance(8))


def test_deviations_do_not_cancel(device):
    assert_close(wl.std(wl.asarray([100001.0, 100002, 100003, 100004])), np.array(1.25**0.5), TWO_ROUNDINGS)


def test_a_first_element_far_from_the_rest_costs_no_accuracy(device):
    x = np.random.default_rng(0).normal(size=100_000).astype(np.float32)
    x[0] = 1e4
    assert_close(wl.std(wl.asarray(x)), np.std(x.astype(np.float64)), Tolerance(16))


def test_start_values_do_not_leak(device):
    lowest = wl.asarray([-INF, -INF])
    assert (wl.max(lowest).item(), wl.argmax(lowest).item(), wl.logsumexp(lowest).item()) == (-INF, 0, -INF)
    assert (wl.min(-lowest).item(), wl.argmin(-lowest).item(), wl.logsumexp(-lowest).item()) == (INF, 0, INF)


@pytest.mark.parametrize("op", ["sum", "min", "max", "logsumexp", "std", "norm"])
def test_nan_propagates(device, op):
    x = np.arange(1000, dtype=np.float32)
    x[517] = NAN
    assert np.isnan(getattr(wl, op)(wl.asarray(x)).item())


def test_the_first_nan_is_the_extreme(device):
    x = np.arange(1000, dtype=np.float32)
    x[[517, 900]] = NAN
    assert (wl.argmax(wl.asarray(x)).item(), wl.argmin(wl.asarray(x)).item()) == (517, 517)


def test_logsumexp_does_not_overflow(device):
    x = wl.asarray([[1e4, 1e4], [-1e4, -1e4], [-INF, 3], [3e38, -3e38]])
    want = np.array([1e4 + np.log(2), -1e4 + np.log(2), 3, 3e38])
    assert_close(wl.logsumexp(x, axis=1), want, TWO_ROUNDINGS)


def test_reductions_of_nothing(device):
    nothing = wl.empty((2, 0))
    want = {"sum": 0, "mean": NAN, "any": False, "all": True, "logsumexp": -INF, "var": NAN, "std": NAN, "norm": 0}
    for op, value in want.items():
        np.testing.assert_array_equal(getattr(wl, op)(nothing, axis=1).numpy(), [value, value], op)


def test_a_correction_that_leaves_no_freedom(device):
    np.testing.assert_array_equal(wl.var(wl.asarray([[1.0, 1], [1, 2]]), axis=1, correction=2).numpy(), [NAN, INF])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nist_reference_sets(device, dtype):
    if not NIST.exists():
        pytest.skip("needs NIST's data sets")
    skip_unless(device, *["float64"] * (dtype == "float64"))
    for name, expected in json.loads((NIST / "expected.json").read_text())["sets"].items():
        words = (NIST / f"{name}.txt").read_text().split()
        x = wl.asarray(np.array([float(word) for word in words[-expected["n"] :]], dtype))
        assert_close(wl.mean(x), np.array(expected[f"f{dtype[-2:]}_input_mean"]), Tolerance(2), name)
        assert_close(wl.std(x, correction=1), np.array(expected[f"f{dtype[-2:]}_input_std"]), Tolerance(4), name)


def test_results_repeat_bit_for_bit(device):
    x = normal((40003,), layout="offset").on(device)
    assert len({wl.sum(x).numpy().tobytes() + wl.std(x).numpy().tobytes() for _ in range(5)}) == 1


def test_out_may_be_part_of_the_input(device):
    data = np.arange(9000 * 4, dtype=np.float32).reshape(9000, 4) % 7
    x = wl.asarray(data, copy=True)
    wl.sum(x, axis=0, out=x[0])
    np.testing.assert_array_equal(x[0].numpy(), data.sum(0))


def test_out_may_be_strided(device):
    out = wl.zeros((4, 6))
    wl.max(wl.arange(24.0).reshape(3, 2, 4), axis=1, out=out[::-1, ::2].T)
    np.testing.assert_array_equal(out.numpy()[::-1, ::2].T, np.arange(24).reshape(3, 2, 4).max(1))
    assert not out.numpy()[:, 1::2].any()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, out: wl.sum(x, axis=2, out=out), wl.InvalidArgument, "sum: .*axis.* 2"),
        (lambda x, out: wl.mean(x, axis=(0, -2), out=out), wl.InvalidArgument, "mean: .*ax"),
        (lambda x, out: wl.sum(x, axis=0, out=out), wl.InvalidArgument, r"sum: .*\[3\]"),
        (lambda x, out: wl.argmax(x, axis=1, out=out), wl.InvalidArgument, "argmax: .*int64"),
        (lambda x, out: wl.max(x[:, :0], axis=1, out=out), wl.InvalidArgument, r"max: .*at least one.*\[2, 0\]"),
        (lambda x, out: wl.norm(x, axis=1, ord=3, out=out), wl.InvalidArgument, "norm: ord must be 1, 2 or inf.* 3"),
        (lambda x, out: wl.var(x, axis=1, correction=-1, out=out), wl.InvalidArgument, "var: correction.* -1"),
        (lambda x, out: wl.min(x.astype("complex64"), axis=1, out=out), wl.Unsupported, "min: .*complex64"),
    ],
)
def test_bad_arguments_touch_nothing(device, call, error, message):
    x, out = wl.ones((2, 3)), wl.full((2,), 7.0)
    with pytest.raises(error, match=message):
        call(x, out)
    assert out.tolist() == [7, 7]
    assert wl.sum(x, axis=1, out=out).tolist() == [3, 3]


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(6, 300))])
def test_random_shapes_layouts_and_axes(device, seed):
    rng = np.random.default_rng(seed)
    op = str(rng.choice(list(REDUCTIONS)))
    shape, dtype = random_shape(rng, min_ndim=1, max_size=40000), random_dtype(rng)
    x = normal(shape, "float32" if op in ORDERED and "complex" in dtype else dtype, layout=random_layout(rng))
    axes = tuple(int(axis) for axis in rng.permutation(len(shape))[: rng.integers(1, len(shape) + 1)])
    run_case(case(op, x, axis=axes, keepdims=bool(seed % 2)), device)


@pytest.mark.gpu
def test_more_than_two_billion_elements(device):
    skip_unless(device, lambda info: info.max_buffer_bytes > 2**32)
    count = 2**31 + 1001
    x = wl.ones((count,), dtype="int8")
    x[-2] = 5
    assert (wl.sum(x).item(), wl.argmax(x).item()) == (count + 4, count - 2)
