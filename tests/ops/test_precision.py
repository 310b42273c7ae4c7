"""No digit is lost to a narrower dtype on the way to a result that has room for it."""

import operator
from fractions import Fraction

import numpy as np
import pytest

import warploom as wl
from harness import Tolerance, assert_close, skip_unless

SECONDS = 1_700_000_000
COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)

# Each takes float64 zeros of shape [1], and gives 0.1 in float64.
TENTHS = {
    "list": lambda x: x + [0.1],
    "list first": lambda x: (0.1,) + x,
    "in place": lambda x: operator.iadd(x, [0.1]),
    "beside numpy": lambda x: wl.add([0.1], np.zeros(1)),
    "complex list": lambda x: (x + [0.1j]).imag,
    "where": lambda x: wl.where([False], x, [0.1]),
    "clip": lambda x: wl.clip(x, min=[0.1]),
    "clip's first bound": lambda x: wl.clip(x.astype("int32"), 0.1, x + 1),
    "axpy": lambda x: wl.axpy(0.1, wl.ones(1, "int32"), x),
    "matmul": lambda x: (x + 1) @ [[0.1]],
    "concat": lambda x: wl.concat([x[:0], [0.1]]),
    "put": lambda x: wl.put(x, [0], [0.1]),
    "astype": lambda x: wl.astype([0.1], "float64"),
    "copy to out": lambda x: wl.copy([0.1], out=x),
    "numbers to out": lambda x: wl.multiply(0.2, 0.5, out=x[0]),
    "choice to out": lambda x: wl.where(x == 0, 0.1, 0.5, out=x),
    "integers to out": lambda x: wl.divide([1], [10], out=x),
    "numpy scalar": lambda x: wl.abs(np.float64(-0.1)),
    "numpy scalars": lambda x: wl.where(x == 0, np.float64(0.1), 0.5),
    "fused list": lambda x: wl.fuse(lambda a, b: a + b)(x, [0.1]),
    "fused numpy scalar": lambda x: wl.fuse(lambda a: a / 2)(np.float64(0.2)),
    "fused choice": lambda x: wl.fuse(lambda a: a - wl.where(a == 0, -0.05, 0.5) * 2)(x),
    "fused function of a number": lambda x: wl.fuse(lambda a, n: a + wl.reciprocal(n))(x, 10),
    "query": lambda x: wl.search.Index(x[None] + 1, "dot").search([[0.1]], 1).scores,
    "slope": lambda x: wl.ode.solve_system(lambda t, y: [0.1 / 6], x, (0, 6), method="rk4", dt=6).y,
    "gradient": lambda x: (wl.optim.SGD([x], lr=1.0).step([[-0.1]]), x)[1],
}


@pytest.mark.parametrize("name", TENTHS)
def test_float32_does_not_leak_into_float64(device, name):
    skip_unless(device, "float64")
    result = TENTHS[name](wl.zeros(1, "float64"))
    assert (result.dtype, result.item()) == ("float64", 0.1)


def test_a_numpy_scalar_sets_the_precision_only_where_no_array_does(device):
    assert (wl.ones(2, "float16") / np.sqrt(64)).dtype == "float16"
    assert (wl.ones(2, "int32") * np.float64(0.5)).dtype == "float32"
    assert (wl.ones(2) + [0.1]).dtype == "float32"
    want = np.sqrt(2) if device.info.capabilities.float64 else np.sqrt(np.float32(2))
    assert wl.sqrt(np.float64(2)).item() == want


@pytest.mark.parametrize(
    ("dtype", "base"), [("int32", -SECONDS), ("uint32", 2**32 - 10), ("int64", SECONDS), ("int64", 2**63 - 10)]
)
def test_the_spread_of_large_integers(device, dtype, base):
    offsets = np.array([[2, 1, 3], [9, 0, 4]])
    x = wl.asarray((offsets + base).astype(dtype))
    few = Tolerance(4, why="a few roundings of exact differences")
    assert_close(wl.std(x, axis=1), offsets.std(axis=1), few)
    assert_close(wl.fuse(lambda x: wl.var(x - 1))(x), offsets.var(), few)
    extremes = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    assert_close(wl.std(extremes), extremes.astype(float).std(), few)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("pairs", [1, 50_000])
def test_the_mean_of_integers_is_exact_until_it_is_rounded(device, dtype, pairs):
    large = np.iinfo(dtype).max
    assert wl.mean(np.repeat(np.array([large - 3, -large], dtype), pairs)).item() == -1.5
    assert_close(wl.mean(np.full(2 * pairs, -large, dtype)), -float(large), Tolerance(1, why="a sum and a quotient"))


def nearest(number, digits):
    """The integer with that many binary digits that is nearest, and of two the even one."""
    unit = 2 ** max(abs(number).bit_length() - digits, 0)
    return round(Fraction(number, unit)) * unit


@pytest.mark.parametrize(("to", "digits"), [("bfloat16", 8), ("float32", 24)])
@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64"])
def test_integers_round_once(device, dtype, to, digits):
    limits = np.iinfo(dtype)
    ties = [2**top + odd * 2 ** (top - digits) for top in range(digits, 63) for odd in (1, 3)]
    near = [sign * (tie + step) for tie in ties for step in (-1, 0, 1) for sign in (1, -1)]
    numbers = [number for number in near if limits.min <= number <= limits.max] + [limits.min, limits.max]
    want = [nearest(number, digits) for number in numbers]
    host = np.array(numbers, dtype)
    assert wl.asarray(host).astype(to).tolist() == want
    assert wl.asarray(host, to).tolist() == want
    assert [wl.full((), number, to).item() for number in numbers[-14:]] == want[-14:]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integers_compare_exactly_with_real_numbers(device, dtype):
    numbers = [SECONDS - 1, SECONDS, SECONDS + 1, np.iinfo(dtype).max, np.iinfo(dtype).min]
    x = wl.asarray(numbers, dtype)

    def compared(x, limit):
        return [compare(x, limit) for compare in COMPARISONS] + [wl.less(limit, x)]

    fused = wl.fuse(compared)
    for limit in (1.7e9, 1.7e9 + 0.5, 2**63, -np.inf, np.nan):
        want = [[compare(n, limit) for n in numbers] for compare in (*COMPARISONS, operator.gt)]
        assert [y.tolist() for y in compared(x, limit)] == want
        assert [y.tolist() for y in fused(x, limit)] == want
    assert wl.fuse(lambda x: x > 1.7e9)(x).tolist() == [n > SECONDS for n in numbers]


def test_the_transform_of_large_integers(device):
    skip_unless(device, "float64")
    x = SECONDS + np.array([1, 2, 3, 7])
    assert_close(wl.fft.rfft(x), np.fft.rfft(x), Tolerance(1, why="each part is rounded once"))


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64"])
def test_interpolation_between_large_integers(device, dtype):
    limits = np.iinfo(dtype)
    x = (SECONDS + np.array([-9, 0, 1, 4, 7, 8, 9])).astype(dtype)
    xp = np.array([limits.min, SECONDS, SECONDS + 4, SECONDS + 8, limits.max], dtype)
    assert wl.interp(x, xp, [0, 0, 1, -1, -1]).tolist() == [0, 0, 0.25, 1, -0.5, -1, -1]
    if device.info.capabilities.float64:
        assert wl.interp(x[:4], np.float32([SECONDS, SECONDS + 128]), [0, 128]).tolist() == [0, 0, 1, 4]
        got = wl.interp(np.float32([SECONDS, -np.inf, np.inf, np.nan]), x[[0, 4]], [0, 16])
        np.testing.assert_array_equal(got.numpy(), np.float32([9, 0, 16, np.nan]), strict=True)


def test_ramps_of_large_integers(device):
    assert wl.linspace(SECONDS + 1, SECONDS + 8, 3, dtype="int64").tolist() == [SECONDS + n for n in (1, 4, 8)]
    assert wl.arange(1.7e9 + 1, 1.7e9 + 4, dtype="int32").tolist() == [SECONDS + n for n in (1, 2, 3)]
    assert wl.linspace(-5, 5, 31, dtype="int32").tolist() == [n // 3 - 5 for n in range(31)]


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32", "uint32"])
def test_clip_takes_bounds_that_exclude_nothing(device, dtype):
    limits = np.iinfo(dtype)
    x = wl.asarray([limits.min, 7, limits.max], dtype)
    fused = wl.fuse(lambda x, low, high: wl.clip(x, low, high))
    for low, high in ((5, 2**40), (-(2**40), 9), (limits.min - 1, limits.max + 745)):
        want = [min(max(n, low), high) for n in x.tolist()]
        assert wl.clip(x, low, high).tolist() == fused(x, low, high).tolist() == want
    assert wl.clip(x, max=2**40).tolist() == wl.fuse(lambda x: x.clip(-(2**40)))(x).tolist() == x.tolist()
    for clip in (wl.clip, fused):
        with pytest.raises(wl.InvalidArgument, match="does not fit"):
            clip(x, 2**40, 2**41)


def test_clip_of_uint64_takes_a_negative_lower_bound(device):
    x = wl.asarray(np.array([0, 7, 2**64 - 1], np.uint64), "uint64")
    for clip in (wl.clip, wl.fuse(lambda x, low, high: wl.clip(x, low, high))):
        assert clip(x, -1, 9).tolist() == [0, 7, 9]
    assert wl.fuse(lambda x: wl.clip(x, -1, 9))(x).tolist() == [0, 7, 9]
    assert wl.clip(x, 2**63).tolist() == wl.fuse(lambda x: wl.clip(x, 2**63))(x).tolist() == [2**63, 2**63, 2**64 - 1]


def test_a_seed_has_64_bits(device):
    for seed in (2**63 + 1, np.uint64(2**64 - 1)):
        signed = int(seed) - 2**64
        assert wl.random.uniform(8, seed=seed).tolist() == wl.random.uniform(8, seed=signed).tolist()
    with pytest.raises(wl.InvalidArgument, match="seed"):
        wl.random.normal(8, seed=2**64)
    seeds = [wl.optim.SGD([wl.ones(1)], lr=1.0, seed=seed).state_dict()["seed"] for seed in (np.int32(5), 2**63 + 5)]
    assert seeds == [5, 2**31 + 5]
