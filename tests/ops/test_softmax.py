import numpy as np
import pytest

import warploom as wl
from cases.softmax import OPS, PROBABILITY, case, softmax
from harness import FLOATS, Tolerance, assert_close, normal, random_dtype, random_layout, random_shape, run_case

INF, NAN = np.inf, np.nan


@pytest.fixture(params=["registers", "shared", "portable"])
def variant(request, device):
    if request.param == "shared" and device.info.vector_bytes == 0:
        pytest.skip("shared memory is no faster here")
    with wl.forced_plan(dict.fromkeys(OPS, request.param)):
        yield


def test_a_long_masked_start_leaks_nothing(device):
    x = wl.asarray([-INF] * 4096 + [0, np.log(3)])
    assert_close(wl.softmax(x), np.array([0] * 4096 + [0.25, 0.75]), Tolerance(4))


def test_extreme_rows(variant):
    x = np.full((7, 700), -INF, np.float32)
    x[:6, -2:] = [[0, np.log(3)], [3e38, 3e38], [-3e38, -3e38], [3e38, -3e38], [1, NAN], [1, INF]]
    want = np.zeros(x.shape)
    want[:4, -2:] = [[0.25, 0.75], [0.5, 0.5], [0.5, 0.5], [1, 0]]
    want[4:] = NAN
    assert_close(wl.softmax(wl.asarray(x)), want, Tolerance(4))
    with np.errstate(divide="ignore"):
        assert_close(wl.log_softmax(wl.asarray(x)), np.log(want), Tolerance(4, scale=1))


def test_in_place(variant, device):
    data = normal((5, 700))
    x = data.on(device)
    wl.softmax(x, out=x)
    assert_close(x, softmax(data.wide()), PROBABILITY)


def test_out_may_overlap_in_any_way(device):
    data = normal((40, 40))
    x = data.on(device)
    wl.softmax(x, out=x.T)
    assert_close(x.T, softmax(data.wide()), PROBABILITY)


def test_the_result_keeps_the_memory_order(device):
    x = normal((2, 8, 3, 5), layout="channels_last").on(device)
    assert wl.softmax(x, axis=1).strides == x.strides


def test_a_label_out_of_range_gives_nan_in_its_row_alone(device):
    labels = wl.asarray([1, 4, -1, 2**40, -100], dtype="int64")
    loss, grad = wl.cross_entropy(wl.zeros((5, 4)), labels, reduction="none")
    assert_close(loss, np.array([np.log(4), NAN, NAN, NAN, 0]), Tolerance(2))
    assert_close(grad, np.array([[0.25, -0.75, 0.25, 0.25], *[[NAN] * 4] * 3, [0] * 4]), Tolerance(2))


def test_ignored_rows_may_hold_anything(device):
    loss, grad = wl.cross_entropy(wl.asarray([[NAN, INF], [1e4, 1e4]]), wl.asarray([-100, 0]))
    assert_close(loss, np.array(np.log(2)), Tolerance(2))
    assert_close(grad, np.array([[0, 0], [-0.5, 0.5]]), Tolerance(2))


@pytest.mark.parametrize("rows", [0, 2])
def test_the_mean_of_no_labels_is_nan(device, rows):
    logits, labels = wl.zeros((rows, 2)), wl.full((rows,), -100, dtype="int64")
    loss, grad = wl.cross_entropy(logits, labels)
    assert np.isnan(loss.item())
    assert not grad.numpy().any()
    assert wl.cross_entropy(logits, labels, reduction="sum").loss.item() == 0


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, labels: wl.softmax(x, axis=2), wl.InvalidArgument, "softmax: .*axis.* 2"),
        (lambda x, labels: wl.log_softmax(labels), wl.Unsupported, "log_softmax: x must be real.*int32"),
        (lambda x, labels: wl.softmax(x, out=x[:1]), wl.InvalidArgument, r"softmax: .*\[1, 3\]"),
        (lambda x, labels: wl.softmax_backward(x, x.T), wl.InvalidArgument, r"grad is \[2, 3\] and y is \[3, 2\]"),
        (lambda x, labels: wl.cross_entropy(x.T, labels), wl.InvalidArgument, r"labels must be \[3\], but are \[2\]"),
        (lambda x, labels: wl.cross_entropy(x, x[:, 0]), wl.InvalidArgument, "labels must be integer.*float32"),
        (lambda x, labels: wl.cross_entropy(x, labels, "avg"), wl.InvalidArgument, "reduction must be.*'avg'"),
        (lambda x, labels: wl.cross_entropy(x[:, :0], labels), wl.InvalidArgument, "at least one class"),
    ],
)
def test_bad_arguments_touch_nothing(device, call, error, message):
    x = wl.ones((2, 3))
    with pytest.raises(error, match=message):
        call(x, wl.zeros((2,), dtype="int32"))
    assert (x.numpy() == 1).all()


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(4, 200))])
def test_random_shapes_layouts_and_axes(device, seed):
    rng = np.random.default_rng(seed)
    shape = random_shape(rng, min_ndim=1, max_size=40000)
    axis = int(rng.integers(len(shape)))
    run_case(case(OPS[seed % 4], shape, random_dtype(rng, FLOATS), axis, random_layout(rng)), device)
