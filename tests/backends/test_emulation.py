"""Arithmetic that some dialects build from simpler instructions: int64 from two words, and halves from integers."""

import numpy as np

import warploom as wl


def integers(seed, count=2000):
    """Of every length in bits, with the neighbours of each carry."""
    rng = np.random.default_rng(seed)
    edges = [sign * (2**bits + step) for bits in (1, 24, 31, 32, 33, 62) for step in (-1, 0, 1) for sign in (1, -1)]
    drawn = rng.integers(-(2**63), 2**63, count) >> rng.integers(0, 64, count)
    return rng.permutation(np.concatenate([drawn, edges, [0, 2**63 - 1, -(2**63)]]))


def test_int64_arithmetic(device):
    def every_operation(xp, a, b, count):
        arithmetic = a + b, a - b, a * b, a // b, a % b, -a, abs(a), xp.minimum(a, b), xp.maximum(a, b)
        return *arithmetic, a << count, a >> count, a & ~b, a < b, a <= b, a == b, a != b

    a, b = integers(1), integers(2)
    b[::7] = a[::7] + (np.arange(len(a[::7])) % 3 - 1)
    b[(b == 0) | (b == -1)] = 3
    count = np.arange(len(a)) % 64
    results = wl.fuse(lambda *x: every_operation(wl, *x))(*map(wl.asarray, (a, b, count)))
    for index, (got, want) in enumerate(zip(results, every_operation(np, a, b, count), strict=True)):
        assert np.array_equal(got.numpy(), want), f"result {index}"


def test_int64_conversions(device):
    # The last lie just beside a tie between two float32.
    longs = np.concatenate([integers(3), [2**62 + 2**38 + 1, 2**62 + 2**38, -(2**40) - 2**16 - 1]])
    for dtype in (np.float32, np.int32, np.uint32):
        narrow = longs.astype(dtype)
        assert np.array_equal(wl.asarray(longs).astype(narrow.dtype.name).numpy(), narrow)
        narrow = narrow * np.float32(0.75) if dtype is np.float32 else narrow
        assert np.array_equal(wl.asarray(narrow).astype("int64").numpy(), narrow.astype(np.int64))


def test_every_float16_and_every_tie_between_two(device):
    halves = np.arange(1 << 16).astype(np.uint16).view(np.float16)
    widened = wl.asarray(halves).astype("float32").numpy()
    assert np.array_equal(widened, halves, equal_nan=True)

    steps = np.append(halves[:0x7C00].astype(np.float32), np.float32(65536))
    ties = (steps[:-1] + steps[1:]) / 2
    singles = np.concatenate(
        [steps, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), np.float32([1e30, np.inf])]
    )
    singles = np.concatenate([singles, -singles])
    with np.errstate(over="ignore"):
        want = singles.astype(np.float16)
    assert np.array_equal(wl.asarray(singles).astype("float16").numpy().view(np.uint16), want.view(np.uint16))
    assert np.isnan(wl.asarray([np.nan]).astype("float16").numpy()).all()


def test_a_cast_to_float16_rounds_inside_a_kernel(device):
    x = np.random.default_rng(0).standard_normal(1000).astype(np.float32)
    lost = wl.fuse(lambda x: x - x.astype(wl.float16).astype(wl.float32))(wl.asarray(x))
    np.testing.assert_array_equal(lost.numpy(), x - x.astype(np.float16))
