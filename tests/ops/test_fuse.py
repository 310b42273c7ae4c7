import functools
import gc
import math
import resource
import time
import weakref
from pathlib import Path

import numpy as np
import pytest

import warploom as wl
from harness import skip_unless
from harness.devices import missing_compiler
from harness.programs import call_apart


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
        (lambda x: wl.fft.fft(x), r"call wl\.fft\.fft outside"),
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


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integers_wrap_where_a_compiler_could_assume_otherwise(device, dtype):
    def function(x):
        return x + 1 > x, x * x % 7, abs(x) < 0, (-x < 0) & (x < 0), x - 1 < x

    limits = np.iinfo(dtype)
    x = np.array([limits.max, limits.min, math.isqrt(limits.max) + 9, 7], dtype)
    assert [y.tolist() for y in wl.fuse(function)(wl.asarray(x))] == [y.tolist() for y in function(x)]


def test_a_choice_between_whole_numbers_is_int64(device):
    def function(x):
        return wl.where(x > 0, 100000, 0) * 100000, wl.where(x > 0, 1, 0) << 40, wl.where(x > 0, 100, 0) + x

    results = wl.fuse(function)(wl.asarray([0, 200], dtype="uint8"))
    assert [y.tolist() for y in results] == [[0, 10**10], [0, 2**40], [0, 300]]


def test_numbers_keep_their_digits_in_a_function_that_widens(device):
    skip_unless(device, lambda info: info.capabilities.float64)

    def function(x, scale):
        wide = x.astype("float64")
        near, far = wl.where(x > 0, 0.5, 1e300), wl.where(x > 0, 0.5 + 2**-40, math.inf)
        return wide * scale, wide * near, wide * far

    results = wl.fuse(function)(wl.asarray([1.0, -1]), 0.1)
    assert [y.tolist() for y in results] == [[0.1, -0.1], [0.5, -1e300], [0.5 + 2**-40, -math.inf]]


def test_astype_rounds_a_half_that_carries_more_digits(device):
    lost = wl.fuse(lambda x: (x + 2**-12).astype("float16") - x)
    assert lost(wl.ones((2,), dtype="float16")).tolist() == [0, 0]


def test_a_number_that_does_not_fit_is_refused_as_in_a_separate_call(device):
    x = wl.asarray([-5, 5], dtype="int32")
    with pytest.raises(wl.InvalidArgument, match="minimum: the value 3000000000 does not fit int32"):
        wl.fuse(lambda x: wl.minimum(x, 3_000_000_000))(x)
    capped = wl.fuse(lambda x, limit, threshold: wl.where(x < threshold, wl.minimum(x, limit), 0))
    assert capped(x, 3, 2**40).tolist() == [-5, 3]
    with pytest.raises(wl.InvalidArgument, match="minimum: the value 1099511627776 does not fit int32"):
        capped(x, 2**40, 3)


def test_nan_is_not_ordered_with_itself(device):
    results = wl.fuse(lambda x: (x <= x, x >= x, x == x))(wl.asarray([math.nan, 1]))
    assert [y.tolist() for y in results] == [[False, True]] * 3


def chain(step, count):
    return wl.fuse(lambda x: functools.reduce(lambda y, _: step(y) + x, range(count), x))


def test_ten_thousand_operations_are_traced_into_one_copy():
    halving = chain(lambda y: y * 0.5, 5000)
    assert halving(wl.ones((3, 5), device="cpu").T).tolist() == [[2] * 3] * 5
    x = wl.empty((1000,), device=wl.offline_device("cuda"))
    assert wl.observe_plan(lambda: halving(x)).launches[0].source.count("0.5f") == 5000
    assert wl.observe_plan(lambda: chain(wl.sin, 5000)(x)).launches[0].source.count(" sinf(") == 1


def compile_long_functions(place):
    """Within 1 GiB and 30 s of the processor's time, beyond what starting the device took."""
    device = wl.offline_device(place) if place == "cuda:sm_90a" else wl.Device(place)

    def build(call):
        for launch in wl.observe_plan(call).launches:
            if place == "cuda:sm_90a":
                wl.compile_offline(device, launch.source)

    def normed(x, count=5000, passes=1):
        for _ in range(passes):
            y = functools.reduce(lambda y, _: y * 0.5 + x, range(count), x)
            x = y - wl.mean(y, axis=-1, keepdims=True)
        return x

    x = wl.ones((3, 700), device=device)
    build(lambda: x + 1)
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + (1 << 30), -1))
    resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 30, -1))
    build(lambda: wl.fuse(normed)(x))
    if place == "cpu":
        cotangent = np.arange(2100, dtype=np.float32).reshape(3, 700)
        np.testing.assert_allclose(wl.fuse(normed).vjp(cotangent, x)[0], 2 * (cotangent % 700) - 699, atol=1e-3)
        return
    with pytest.raises(wl.Unsupported, match="the limit for vjp is 2048"):
        wl.fuse(normed).vjp(1, x)
    with pytest.raises(wl.Unsupported, match=r"41 passes over a row come to \d+ operations"):
        wl.fuse(lambda x: normed(x, 125, 40))(x)


@pytest.mark.parametrize("place", ["cpu", "cuda:sm_90a"])
def test_ten_thousand_operations_are_compiled_or_refused_under_caps(place):
    if place != "cpu" and missing_compiler(place):
        pytest.skip(missing_compiler(place))
    call_apart(compile_long_functions, place)


def test_a_function_too_long_to_compile_is_refused():
    with pytest.raises(wl.Unsupported, match=r"comes to \d+ instructions.*the limit is 262144"):
        chain(wl.sin, 5000)(wl.ones((2,), device="cpu"))
    with pytest.raises(wl.Unsupported, match="the limit is 32768"):
        chain(wl.sin, 5000)(wl.empty((2,), device=wl.offline_device("opencl")))
