import gc
import math
import weakref

import numpy as np
import pytest

import warploom as wl


def test_a_function_is_traced_once_a_signature(device):
    seen = []

    @wl.fuse
    def scaled(x, factor):
        seen.append(str(x.dtype))
        return x * factor

    assert scaled(wl.ones((3,)), 2.0).tolist() == [2, 2, 2]
    assert scaled(wl.ones((2, 1)), factor=0.5).tolist() == [[0.5], [0.5]]
    assert scaled(wl.ones((1,), dtype="float16"), 3.0).dtype == "float16"
    assert seen == ["float32", "float16"]
    assert scaled.__name__ == "scaled"


def test_a_reduction_is_part_of_the_one_kernel(device):
    x = wl.ones((4, 8))
    dot = wl.fuse(lambda x, y: wl.sum(x * y, axis=1))
    assert len(wl.observe_plan(lambda: dot(x, x)).launches) == 1


def test_a_reduction_takes_its_settings(device):
    x = wl.asarray([[1.0, -3], [2, 6]])
    assert wl.fuse(lambda x: wl.norm(2 * x, axis=1, keepdims=True, ord=1))(x).tolist() == [[8], [16]]
    assert wl.fuse(lambda x: (x + 1).var(1, correction=1))(x).tolist() == [8, 8]


def test_results_go_to_out_and_may_replace_inputs(device):
    x, y = wl.asarray([1.0, 2]), wl.asarray([5.0, 7])
    wl.fuse(lambda x, y: (y, x + y))(x, y, out=(x, y))
    assert (x.tolist(), y.tolist()) == ([5, 7], [6, 9])
    with pytest.raises(wl.InvalidArgument, match=r"result 0 is float32 \[2\], but its out is float32 \[3\]"):
        wl.fuse(lambda x: -x)(x, out=wl.empty((3,)))


def test_fused_functions_nest_and_take_numpy_values(device):
    inner = wl.fuse(lambda x: np.float32(2) * x)
    outer = wl.fuse(lambda x, y: ((inner(x) + y).astype("int32"), np.float64(1.5) < x))
    total, above = outer(wl.asarray([1.0, 2]), np.array([0.5, 1], np.float32))
    assert (total.tolist(), above.tolist()) == ([2, 5], [False, True])


def test_a_tuple_of_one_stays_a_tuple(device):
    (result,) = wl.fuse(lambda x: (x + 1,))(wl.zeros((2,)))
    assert result.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x > 0 else -x, r"wl\.where"),
        (lambda x: max(x, 0), r"wl\.maximum"),
        (lambda x: wl.max(x, x), r"wl\.maximum"),
        (lambda x: math.exp(x), r"wl\.exp\(x\) for math\.exp"),
        (lambda x: np.tanh(x), r"write wl\.tanh"),
        (lambda x: np.where(x > 0, x, 0), r"write wl\.where"),
        (lambda x: x[0], "slice the array before"),
        (lambda x: x + wl.ones((2,)), "pass it as an argument"),
        (lambda x: np.ones(2) * x, "pass it as an argument"),
        (lambda x: x - wl.mean(x), "only end in one reduction"),
        (lambda x: (wl.min(x), wl.max(x)), "only end in one reduction"),
        (lambda x: wl.softmax(x), r"call wl\.softmax outside"),
        (lambda x: wl.exp(x, out=x), "return the result instead"),
        (lambda x: None, "not NoneType"),
        (lambda x: (), "at least one element"),
    ],
)
def test_errors_say_what_to_write(device, function, message):
    x = wl.ones((2,))
    with pytest.raises(wl.Error, match=message):
        wl.fuse(function)(x)
    assert wl.sum(x).item() == 2


def test_the_functions_own_exception_comes_through(device):
    with pytest.raises(KeyError, match="missing"):
        wl.fuse(lambda x: {}["missing"])(wl.ones((2,)))


def test_a_traced_value_cannot_outlive_its_trace(device):
    kept = []
    wl.fuse(lambda x: kept.append(x) or x)(wl.ones((2,)))
    with pytest.raises(wl.Error):
        kept[0] + 1
    with pytest.raises(wl.Error):
        wl.fuse(lambda x: x + kept[0])(wl.ones((2,)))


def test_a_cycle_through_a_fused_function_is_collected():
    def function(x):
        return x

    function.fused = wl.fuse(function)
    alive = weakref.ref(function)
    del function
    gc.collect()
    assert alive() is None
