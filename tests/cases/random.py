"""Random arrays, against Philox4x32-10 written from its paper."""

import numpy as np

from harness import Case, Tolerance, inputs


def philox(counter, key):
    """Four uint64 arrays that hold 32 bits each."""
    c, (k0, k1) = [np.asarray(word, np.uint64) for word in counter], key
    for _ in range(10):
        first, second = c[0] * np.uint64(0xD2511F53), c[2] * np.uint64(0xCD9E8D57)
        c = [
            (second >> 32) ^ c[1] ^ np.uint64(k0),
            second & 0xFFFFFFFF,
            (first >> 32) ^ c[3] ^ np.uint64(k1),
            first & 0xFFFFFFFF,
        ]
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return c


def words(count, seed, distribution):
    counters = np.arange(-(-count // 4))
    return np.stack(philox((counters, 0, distribution, 0), (seed % 2**32, (seed >> 32) % 2**32)), axis=1).ravel()


def unit_numbers(count, seed, distribution, dtype):
    if dtype not in ("float64", "complex128"):
        return (words(count, seed, distribution) >> 8) / 2**24
    high, low = words(2 * count, seed, distribution).reshape(-1, 2).T
    return (high << 21 | low >> 11) / 2**53


def shaped(make, shape, dtype):
    parts = 2 if dtype.startswith("complex") else 1
    count = int(np.prod(shape)) * parts
    numbers = np.ascontiguousarray(make(count)[:count])
    return (numbers.view(np.complex128) if parts == 2 else numbers).reshape(shape)


def uniform(shape, seed, dtype, low=0.0, high=1.0):
    return shaped(lambda count: low + (high - low) * unit_numbers(count, seed, 0, dtype), shape, dtype)


def normal(shape, seed, dtype, mean=0.0, std=1.0):
    def make(count):
        first, second = unit_numbers(count, seed, 1, dtype).reshape(-1, 2).T
        wide = dtype in ("float64", "complex128")
        chance = first + 2.0**-53 if wide else (words(count, seed, 1)[::2].astype(np.float32) + np.float32(0.5)) / 2**32
        return (np.sqrt(-2 * np.log(chance.astype(float))) * np.exp(2j * np.pi * (second - 0.5))).view(float)

    return mean + shaped(make, shape, dtype) * std / (np.sqrt(2) if dtype.startswith("complex") else 1)


def integers(shape, low, high, seed, dtype):
    pairs = words(2 * shape, seed, 2).reshape(-1, 2).tolist()[:shape]
    return np.array([low + ((upper << 32 | lower) * (high - low) >> 64) for upper, lower in pairs], dtype)


def categorical(logits, temperature, top_k, seed):
    rows, columns = np.indices(logits.shape)
    chance = (philox((columns, rows, 3, 0), (seed % 2**32, seed >> 32))[0] + 0.5) / 2**32
    kept = logits >= np.sort(logits)[:, [-top_k]]
    return np.where(kept, logits / temperature - np.log(-np.log1p(-chance)), -np.inf).argmax(-1)


def cases():
    for dtype, top_k in [("bfloat16", 300), ("float32", 20), ("float64", 20)]:
        options = {"temperature": 0.7, "top_k": top_k, "seed": 2**40 + 3}
        yield Case("random.categorical", [inputs.normal((9, 300), dtype)], categorical, options, full=top_k == 20)
    for dtype in ("float32", "bfloat16", "float16", "float64", "complex64", "complex128"):
        common = {"dtype": dtype, "full": dtype not in ("float32", "bfloat16")}
        settings = {"seed": -(2**40) - 7, "dtype": dtype}
        below_high = Tolerance(0.5, 1, of=dtype, why="what would round up to `high` is kept below it")
        exact = Tolerance() if "float16" not in dtype else below_high
        yield Case("random.uniform", [(37, 29)], uniform, settings, exact, **common)
        yield Case(
            "random.uniform",
            [5],
            uniform,
            settings | {"low": -1.0, "high": 3.0},
            Tolerance(1, 4, of=dtype, why="likewise"),
            **common,
        )
        bell = Tolerance(4, "max", why="log, sqrt, and sin or cos of a rounded angle")
        yield Case("random.normal", [(37, 29)], normal, settings, bell, **common)
        yield Case("random.normal", [7], normal, settings | {"mean": 2.0, "std": 3.0}, bell, **common)
    for dtype, low, high in (
        ("int64", -5, 10),
        ("int64", 2**40, 2**40 + 2**32),
        ("uint8", 0, 256),
        ("int32", -(2**31), 7),
    ):
        keywords = {"low": low, "high": high, "seed": 3, "dtype": dtype}
        yield Case("random.integers", [1031], integers, keywords, full=dtype != "int64")
