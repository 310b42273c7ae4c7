"""Casts, views, creation, random numbers and manipulation, beyond the case table."""

import math

import numpy as np
import pytest

import warploom as wl
from cases.random import philox
from harness import assert_close, normal, random_dtype, random_layout, random_shape, rounded


def test_a_cast_to_float16_neither_truncates_nor_flushes(device):
    x = wl.asarray([1 + 2**-11, 1 + 3 * 2**-11, 65519, 65520, 2**-24, 2**-25, -0.0])
    bits = x.astype("float16").numpy().view(np.uint16)
    assert bits.tolist() == [0x3C00, 0x3C02, 0x7BFF, 0x7C00, 0x0001, 0x0000, 0x8000]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_half_widens_exactly_and_every_tie_rounds_to_even(device, dtype):
    bits = np.arange(2**16, dtype=np.uint32)
    exact = (bits << 16).view(np.float32) if dtype == "bfloat16" else bits.astype(np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        assert_close(wl.asarray(bits.astype(np.int16)).view(dtype).astype("float32"), exact)
        ties = ((exact[:-1].astype(float) + exact[1:]) / 2).astype(np.float32)
        for x in (ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)):
            assert np.array_equal(wl.asarray(x).astype(dtype).numpy(), rounded(x, dtype), equal_nan=True)


@pytest.mark.parametrize(("dtype", "half_step"), [("float16", 2**-11), ("bfloat16", 2**-8)])
def test_float64_rounds_to_a_half_once(dtype, half_step):
    x = wl.asarray(np.array([1 + half_step + 2**-40]), device="cpu")
    assert x.astype(dtype).item() == 1 + 2 * half_step


def random_view(rng, x, host):
    """One random view of an array, and the same of its NumPy twin."""
    axis = int(rng.integers(max(host.ndim, 1)))
    kind = rng.integers(6) if host.ndim else 5
    if kind == 0:
        ends = [int(rng.integers(-length - 2, length + 3)) for length in [host.shape[axis]] * 2]
        index = (slice(None),) * axis + (
            slice(rng.choice([None, ends[0]]), rng.choice([None, ends[1]]), int(rng.choice([1, 2, -1, -3]))),
        )
        return x[index], host[index]
    if kind == 1:
        order = rng.permutation(host.ndim).tolist()
        return wl.permute_dims(x, order), host.transpose(order)
    if kind == 2:
        return wl.flip(x, axis), np.flip(host, axis)
    if kind == 3:
        shape = rng.permutation(host.shape).tolist()
        return wl.reshape(x, shape), host.reshape(shape)
    if kind == 4 and host.shape[axis] > 1:
        return wl.sliding_window_view(x, 2, axis), np.lib.stride_tricks.sliding_window_view(host, 2, axis)
    return wl.broadcast_to(x, (2, *host.shape)), np.broadcast_to(host, (2, *host.shape))


@pytest.mark.parametrize("seeds", [range(5), pytest.param(range(5, 200), marks=pytest.mark.full)], ids=["few", "many"])
def test_chains_of_views_copy_as_numpys_do(device, seeds):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        dtype = random_dtype(rng, ("bool", "int8", "bfloat16", "float32", "int64", "complex64"))
        given = normal(random_shape(rng, max_size=2000), dtype, layout=random_layout(rng))
        x, host = given.on(device), given.wide()
        for _ in range(4):
            x, host = random_view(rng, x, host)
        assert_close(wl.copy(x), host, what=f"seed {seed}")


def test_views_share_memory(device):
    x = wl.zeros((2, 3))
    wl.fill(wl.flip(wl.reshape(wl.expand_dims(x), (3, 2)))[0], 1)
    assert x.numpy().tolist() == [[0, 0, 0], [0, 1, 1]]


def test_out_may_overlap_what_is_rearranged(device):
    x = wl.arange(6, dtype="float32")
    wl.concat([x[3:], x[:3]], out=x)
    assert x.numpy().tolist() == [3, 4, 5, 0, 1, 2]
    wl.take(x, wl.arange(5, -1, -1), out=x)
    assert x.numpy().tolist() == [2, 1, 0, 5, 4, 3]
    wl.pad(x[:4], 1, out=x)
    assert x.numpy().tolist() == [0, 2, 1, 0, 5, 0]


@pytest.mark.parametrize("index", [3, -4, 2**32, -(2**63)])
def test_an_index_out_of_range_is_raised_at_the_next_wait(device, index):
    x = wl.asarray([1.0, 2.0, 3.0])
    with pytest.raises(wl.InvalidArgument, match="take: an index was out of range"):
        wl.take(x, wl.asarray([0, index]))
        wl.synchronize()
    assert wl.take(x, wl.asarray([-3, 2])).numpy().tolist() == [1, 3]


def test_linspace_ends_exactly(device):
    assert np.array_equal(wl.linspace(0.1, 0.7, 1000).numpy()[[0, -1]], np.float32([0.1, 0.7]))


def test_the_reference_philox_gives_its_authors_known_answers():
    assert philox((0, 0, 0, 0), (0, 0)) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    digits_of_pi = (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344), (0xA4093822, 0x299F31D0)
    assert philox(*digits_of_pi) == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]


def test_random_numbers_have_their_distributions(device):
    count = 50000
    normals = wl.random.normal(count, seed=1).numpy()
    for quantiles in (wl.random.uniform(count, seed=1).numpy(), np.vectorize(math.erfc)(-normals / math.sqrt(2)) / 2):
        # Kolmogorov and Smirnov's statistic, at the 1% level.
        assert abs(np.sort(quantiles) - np.arange(count) / count).max() < 1.63 / math.sqrt(count)
    assert abs(np.corrcoef(normals[::2], normals[1::2])[0, 1]) < 0.02
    counts = np.bincount(wl.random.integers(count, high=7, seed=1).numpy())
    # Chi-squared with 6 degrees of freedom, likewise.
    assert ((counts - count / 7) ** 2).sum() / (count / 7) < 16.8


@pytest.mark.parametrize(
    ("dtype", "low", "high"), [("bfloat16", 0, 1), ("bfloat16", -0.3, 0), ("float32", 1e7, 1e7 + 2)]
)
def test_uniform_stays_within_its_interval_after_rounding(device, dtype, low, high):
    numbers = wl.random.uniform(20000, seed=0, low=low, high=high, dtype=dtype).numpy().astype(float)
    assert low <= numbers.min() < numbers.max() < high


def test_a_stream_does_not_depend_on_the_shape_and_needs_no_seed(device):
    assert np.array_equal(wl.random.normal((3, 5), seed=4).numpy().ravel(), wl.random.normal(99, seed=4).numpy()[:15])
    assert not np.array_equal(wl.random.uniform(9).numpy(), wl.random.uniform(9).numpy())


def ones(shape, dtype="float32"):
    return wl.ones(shape, dtype, "cpu")


@pytest.mark.parametrize(
    ("bad_call", "message"),
    [
        (lambda: ones((2, -1)), r"\[2, -1\]"),
        (lambda: ones((2**40, 2**40)), "1099511627776"),
        (lambda: wl.full(3, 300, "uint8"), "uint8 cannot hold 300"),
        (lambda: wl.arange(0, 5, 0), "arange: the step must not be 0"),
        (lambda: wl.arange(float("inf")), "arange: .* must be finite, not inf"),
        (lambda: wl.arange(300, dtype="int8"), "arange: the value 299 does not fit int8"),
        (lambda: wl.linspace(0, 1, -1), "linspace: num must not be negative, but is -1"),
        (lambda: wl.eye(-1), "eye: .*-1"),
        (lambda: wl.random.uniform(3, low=1, high=1), "uniform: low must be below high"),
        (lambda: wl.random.uniform(3, dtype="int32"), "uniform: .*int32; use random.integers"),
        (lambda: wl.random.normal(3, std=-1), "normal: .*-1"),
        (lambda: wl.random.integers(3, high=257, dtype="uint8"), "integers: the value 256 does not fit uint8"),
        (lambda: wl.concat([]), "concat: needs at least one array"),
        (lambda: wl.concat([ones((2, 3)), ones((2, 4))]), r"concat: array 0 is \[2, 3\] and array 1 is \[2, 4\]"),
        (lambda: wl.concat([ones(3)], axis=1), "concat: .*axis 1"),
        (lambda: wl.stack([ones(3), ones(4)]), r"stack: array 0 is \[3\] and array 1 is \[4\]"),
        (lambda: wl.pad(ones(3), -1), "pad: a width must be .*, not -1"),
        (lambda: wl.pad(ones((3, 3)), (1, 2, 3)), "pad: .* 1, 2 or 4 widths, not 3"),
        (lambda: wl.pad(ones(3), 1, "mean"), 'pad: mode must be .*, not "mean"'),
        (lambda: wl.pad(ones(3, "uint8"), 1, constant_values=-1), "pad: the value -1 does not fit uint8"),
        (lambda: wl.pad(ones(0), 1, "edge"), "pad: .* cannot extend its empty axis 0"),
        (lambda: wl.take(ones(3), ones(2)), "take: the indices must be integers, not float32"),
        (lambda: wl.take(ones(0), ones(2, "int32")), "take: .* empty axis"),
        (lambda: wl.reshape(ones(6), (4, -1)), r"reshape: .*\[4, -1\]"),
        (lambda: wl.permute_dims(ones((2, 3)), (0, 0)), "permute_dims: "),
        (lambda: wl.broadcast_to(ones(3), (4,)), r"broadcast_to: .*\[3\].*\[4\]"),
        (lambda: wl.squeeze(ones(3), 0), "squeeze: "),
        (lambda: wl.sliding_window_view(ones(3), 4), "sliding_window_view: "),
    ],
)
def test_errors_name_the_rule_and_the_values(bad_call, message):
    with pytest.raises(wl.InvalidArgument, match=message):
        bad_call()
