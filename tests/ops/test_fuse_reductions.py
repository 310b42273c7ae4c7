"""Fused functions that use their reductions' results."""

import numpy as np
import pytest

import warploom as wl
from harness import Tolerance, assert_close, normal

UNFUSED = Tolerance(8, scale="max", why="sums in another order, and products that round once")
REDUCTIONS = ("sum", "mean", "min", "max", "argmin", "argmax", "any", "all", "logsumexp", "var", "std", "norm")


def rms_norm(x, w):
    return x * wl.rsqrt(wl.mean(x * x, axis=-1, keepdims=True) + 1e-6) * w


def assert_as_unfused(function, *arrays):
    got, want = wl.fuse(function)(*arrays), function(*arrays)
    for ours, theirs in zip(*((y if isinstance(y, tuple) else (y,)) for y in (got, want)), strict=True):
        assert ours.dtype == theirs.dtype
        assert_close(ours, theirs, UNFUSED)


def test_a_norm_is_one_launch_and_a_new_shape_one_trace(device):
    traces = []
    fused = wl.fuse(lambda x, w: traces.append(0) or rms_norm(x, w))
    for shape in [(4, 96), (2, 3, 40)]:
        x, w = wl.ones(shape), wl.ones(shape[-1:])
        assert len(wl.observe_plan(lambda: fused(x, w)).launches) == 1  # noqa: B023
    assert len(traces) == 1


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_every_reduction_may_stand_beside_the_others(device, dtype):
    x = wl.asarray(np.random.default_rng(0).integers(-3, 9, (4, 37)), dtype=dtype)
    assert_as_unfused(lambda x: tuple(getattr(wl, name)(x, axis=1) for name in REDUCTIONS[:6]), x)
    assert_as_unfused(lambda x: tuple(getattr(wl, name)(x, axis=1) for name in REDUCTIONS[6:]), x)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x: x - x.mean(), [(5, 3)]),
        (lambda x: x / x.sum(axis=0), [(4, 4)]),
        (lambda x, w: x * w / wl.sum(w), [(4, 4), (4,)]),
        (lambda x, t: wl.logsumexp(x, axis=-1) - t, [(4, 4), (4,)]),
        (lambda x, t: x.sum(axis=1) * t, [(2, 3, 4), (4,)]),
        (lambda x, t: x.sum(axis=1, keepdims=True) * t, [(4, 4), (4, 1)]),
        (lambda x: (x.min(axis=1), x.max(axis=1, keepdims=True).astype("int32"), -x), [(3, 5)]),
        (lambda x: wl.sum(wl.softmax(x) * wl.log_softmax(x), axis=-1), [(3, 5)]),
        (lambda x: x.var(axis=0, ddof=1) + wl.norm(x, axis=0, ord=1) * wl.norm(x, axis=0, ord=wl.inf), [(6, 2)]),
        (lambda x: (x * x.sum(axis=1, keepdims=True), x.mean(axis=1) + 1), [(3, 1)]),
        (lambda x: (x - x.mean(axis=1, keepdims=True), wl.logsumexp(x, axis=1), x.sum(axis=1) + 1), [(3, 0)]),
        (lambda x: x - x.max(axis=1, keepdims=True), [(0, 3)]),
        (lambda x: x + x.sum(), [()]),
        (lambda x: (x / wl.prod(x, axis=1, keepdims=True), wl.prod(x > -1, axis=1)), [(3, 5)]),
    ],
)
def test_shapes_are_those_of_separate_calls(device, function, shapes):
    assert_as_unfused(function, *(normal(shape, seed=i).on(device) for i, shape in enumerate(shapes)))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, w: x - x.mean(axis=1), r"mean makes \[4\] of \[4, 4\].*write mean\(\.\.\., keepdims=True\)"),
        (lambda x, w: wl.sum(x - x.max(axis=1), axis=1), "keepdims=True"),
        (lambda x, w: (x.sum(axis=1) * w, x * w), "keepdims=True"),
        (lambda x, w: x.sum(axis=0, keepdims=True) + x.sum(axis=1, keepdims=True), "share their axes.*sum of"),
        (lambda x, w: wl.mean(wl.logsumexp(x, axis=1)), "share their axes.*mean reduces what logsumexp left"),
        (lambda x, w: x / x.sum() / w.sum(), r"sum of \[4\] does not run along all of axis 0"),
        (lambda x, w: x + x.sum(axis=2), "axis.* 2"),
        (lambda x, w: x + wl.max(x * 1j), "max: needs real elements"),
        (lambda x, w: sum((x + i).max() for i in range(65)), "at most 64 reductions"),
    ],
)
def test_what_is_not_one_set_of_lines_is_refused(device, function, message):
    with pytest.raises(wl.Error, match=message):
        wl.fuse(function)(wl.ones((4, 4)), wl.ones((4,)))


def test_uint64_keeps_its_order_and_size(device):
    def function(x):
        return x.max(), x.min(), x.argmax(), x.argmin(), x.sum(), wl.prod(x), x.mean(), x.var()

    results = wl.fuse(function)(wl.asarray([3, 2**63 + 2, 1, 2], dtype="uint64"))
    assert [y.item() for y in results] == [2**63 + 2, 1, 1, 2, 2**63 + 8, 12, 2.0**61, pytest.approx(3 * 2.0**122)]


@pytest.mark.parametrize("variant", ["registers", "portable"])
def test_a_computed_value_equals_its_own_maximum(device, variant):
    def function(x, w):
        y = x * w + w
        return y == wl.max(y, axis=1, keepdims=True), x * w

    with wl.forced_plan({"fuse": variant}):
        is_greatest, _ = wl.fuse(function)(normal((200, 9)).on(device), normal((9,), seed=1).on(device))
    assert is_greatest.sum(axis=1).tolist() == [1] * 200


def test_a_huge_product_cancels_against_its_own_maximum(device):
    x = wl.broadcast_to(normal((50, 1), std=1e12).on(device), (50, 4))
    assert wl.fuse(lambda x: wl.softmax(x * 0.3))(x).tolist() == [[0.25] * 4] * 50
    assert wl.fuse(lambda x: wl.logsumexp(x * 0.3, axis=1))(x).tolist() == (x[:, 0] * 0.3).tolist()


def test_cuda_names_the_roundings_before_a_maximum():
    def function(x, w):
        y = wl.exp(x * w) + w
        return y == wl.max(y)

    x = wl.empty(8, device=wl.offline_device("cuda"))
    (launch,) = wl.observe_plan(lambda: wl.fuse(function)(x, x)).launches
    assert launch.source.count("__fmul_rn") == launch.source.count("__fadd_rn") == launch.source.count("expf(") > 0


def test_an_extreme_of_nothing_is_refused(device):
    with pytest.raises(wl.InvalidArgument, match="max needs at least one element"):
        wl.fuse(lambda x: x.max(axis=1) + 1)(wl.ones((2, 0)))


def test_out_may_overlap_the_arguments(device):
    data = normal((40, 40))
    want = rms_norm(data.on(device), data.on(device)[0])
    for view in (lambda x: x, lambda x: x.T):
        x = data.on(device)
        wl.fuse(rms_norm)(x, x[0], out=view(x))
        assert_close(view(x), want, UNFUSED)
    x = data.on(device)
    wl.fuse(lambda x: (x.min(axis=1), x.max(axis=1)))(x, out=(x[0], x[1]))
    assert x[:2].tolist() == [data.wide().min(1).tolist(), data.wide().max(1).tolist()]


def test_only_a_fused_function_reduces(device):
    with pytest.raises(wl.Unsupported, match="only a fused function can reduce"):
        wl.ode.solve(lambda t, y, p: [wl.sum(y[0]) + 1], wl.ones((1,)), (0, 1))


def test_an_argument_that_only_gives_a_shape_is_refused():
    with pytest.raises(wl.InvalidArgument, match=r"affects no result makes the shape \[3, 4\]"):
        wl.fuse(lambda x, w: wl.sum(wl.imag(x) + w) + 0)(wl.ones((3, 4)), wl.ones(4))
