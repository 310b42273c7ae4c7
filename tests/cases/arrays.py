"""Casts, copies, views, creation and manipulation."""

import functools
import itertools

import numpy as np

import warploom as wl
from harness import COMPLEX, DTYPES, INTEGERS, LAYOUTS, Case, Tolerance, integers, normal, rounded, uniform

# One dtype of each size, for what only moves elements.
SIZES = ("float32", "uint8", "bfloat16", "int64", "complex128")


def cast_reference(x, dtype):
    return rounded(x if dtype in (*COMPLEX, "bool") else x.real, dtype)


def casts():
    sampled = {("float32", "bfloat16"), ("float16", "float32"), ("int64", "float32"), ("float32", "int8")}
    sampled |= {("float32", "bool"), ("uint8", "int64"), ("float32", "complex64")}
    for source in DTYPES:
        for target in DTYPES:
            if source in INTEGERS:
                limits = np.iinfo(source)
                x = integers(67, source, low=limits.min, high=limits.max)
            elif target in INTEGERS and source != "bool":
                x = uniform(67, source, low=0 if target[0] == "u" else -120, high=120)
            else:
                x = normal(67, source, std=100)
            yield Case("astype", [x, target], cast_reference, dtype=target, full=(source, target) not in sampled)


def copies():
    for dtype in SIZES:
        for layout in LAYOUTS:
            sampled = dtype == "float32" or (dtype == "uint8" and layout in ("offset", "strided"))
            yield Case("copy", [normal((3, 5, 37), dtype, layout=layout)], np.copy, full=not sampled)
        for shape in ((64, 128), (67, 131), (3, 130, 33), (1025, 2)):
            transposed = normal(shape, dtype, layout=(0, 2, 1) if len(shape) == 3 else "transposed")
            yield Case("copy", [transposed], np.copy, full=(dtype, shape) != ("float32", (67, 131)))
        # Narrow tiles either way, and edges that fall between runs and through them.
        for shape in ((3, 8, 1100), (2, 5, 1027), (2, 1100, 16), (5, 24, 24), (2, 72, 200), (2, 70, 200)):
            sampled = (dtype, shape) in (("float32", (3, 8, 1100)), ("float32", (2, 72, 200)))
            yield Case("copy", [normal(shape, dtype, layout=(0, 2, 1))], np.copy, full=not sampled)
    # One whole tile beside one that the edge cuts short.
    yield Case("copy", [normal((64, 70), layout=(1, 0))], np.copy)
    yield Case("copy", [normal((2,) * 8, layout=(3, 7, 0, 5, 1, 6, 2, 4))], np.copy)
    yield Case("copy", [normal((0, 3))], np.copy)
    for dtype in DTYPES:
        for layout in ("offset", "strided"):
            x = normal((5, 13), dtype, layout=layout)
            yield Case("fill", [x, 3], np.full_like, mutates=[0], full=dtype not in ("float32", "int8"))


def views():
    x = normal((2, 1, 3, 4), layout="padded")
    window = np.lib.stride_tricks.sliding_window_view
    yield Case("reshape", [x, (6, -1)], np.reshape)
    yield Case("reshape", [x, (8, 3)], np.reshape)
    yield Case("permute_dims", [x, (3, 0, -2, 1)], np.transpose)
    yield Case("moveaxis", [x, 0, -1], np.moveaxis)
    yield Case("matrix_transpose", [x], lambda x: np.swapaxes(x, -1, -2))
    yield Case("broadcast_to", [x, (2, 2, 5, 3, 4)], np.broadcast_to)
    yield Case("expand_dims", [x, -1], np.expand_dims)
    yield Case("squeeze", [x], np.squeeze)
    yield Case("squeeze", [x, 1], np.squeeze)
    yield Case("flip", [x], np.flip)
    yield Case("flip", [x, (0, -1)], np.flip)
    yield Case("sliding_window_view", [x, 2, 2], window)
    yield Case("sliding_window_view", [x, (2, 3), (0, -1)], window)
    yield Case("sliding_window_view", [normal((4, 5)), (2, 3)], window)


def numpy_maker(function):
    """Makes the values in a wide dtype, whichever is asked for."""
    return lambda *args, dtype=None, **kwargs: function(*args, **kwargs)


def creation():
    for dtype in DTYPES:
        common = {"kwargs": {"dtype": dtype}, "dtype": dtype, "full": dtype != "float32"}
        yield Case("zeros", [(3, 7)], numpy_maker(np.zeros), **common)
        yield Case("ones", [5], numpy_maker(np.ones), **common)
        yield Case("eye", [4, 6, 1], numpy_maker(np.eye), **common)
        if dtype != "bool":
            yield Case("arange", [3, 120, 2], numpy_maker(np.arange), **common)
            yield Case(
                "linspace", [0, 100, 37], lambda *args, dtype: cast_reference(np.linspace(*args), dtype), **common
            )
    x = normal((3, 4), "float16", layout="transposed")
    yield Case("zeros_like", [x], np.zeros_like)
    yield Case("ones_like", [x], np.ones_like)
    yield Case("full_like", [x, 0.1], np.full_like)
    yield Case(lambda: wl.fill(wl.empty((2, 3)), 1), [], lambda: np.ones((2, 3)), name="empty")
    yield Case(lambda x: wl.fill(wl.empty_like(x), 1), [x], np.ones_like, name="empty_like")
    for value in (True, -(2**40), 0.1, 1 - 2j):
        yield Case("full", [(2, 3), value], np.full, full=value != 0.1)
    for shape in ((0,), (3,), (3, 0), (5, 3, -2), (3, 5, 5), (3, 5, -3), (3, 5, 4)):
        yield Case("eye", shape, np.eye)
    for ends in ((0,), (1027,), (5, 2), (10, -10, -3), (2**40, 2**40 + 9), (-(2**63), 2**63 - 1, 2**62)):
        yield Case("arange", ends, lambda *ends: np.array(range(*ends), np.int64), full=ends[0] < 0)
    near = Tolerance(1e-5, "max", why="a device without float64 computes in pairs of float32")
    yield Case("arange", [-1, 1000, 0.1], np.arange, tolerance=near)
    yield Case("linspace", [-1, 1, 4097], np.linspace, tolerance=near)
    yield Case("linspace", [2, 3, 5], np.linspace, {"endpoint": False}, near)
    yield Case("linspace", [1j, 2 - 1j, 7], np.linspace, tolerance=near, full=True)
    for count in (0, 1, 2):
        yield Case("linspace", [0.1, 0.7, count], np.linspace, tolerance=near)


def manipulation():
    parts = [normal((3, 4)), normal((3, 0)), normal((3, 5), layout="transposed")]
    yield Case("concat", [parts], np.concatenate, {"axis": -1})
    yield Case("concat", [parts], np.concatenate, {"axis": None}, full=True)
    yield Case("concat", [[normal(3, "int8"), normal(6, "float16")]], np.concatenate, full=True)
    for dtype, count, unit in itertools.product(("uint8", "float16", "float32"), (2, 5, 70), (1, 2, 4)):
        bands = [normal((9, (i * 7 + 3) % 10 * unit, 3), dtype) for i in range(count)]
        sampled = (dtype, count, unit) in (("float16", 5, 1), ("float32", 70, 4))
        yield Case(
            "concat",
            [bands],
            np.concatenate,
            {"axis": 1},
            plan={"concat": "together"},
            full=not sampled,
            label=f"{count} by {unit}",
        )
    for axis in (0, 1, -1):
        yield Case("stack", [[normal((3, 4))] * 3], np.stack, {"axis": axis}, full=axis != 1)
    yield Case("stack", [[normal(())] * 2], np.stack, full=True)

    x = normal((3, 4))
    yield Case("pad", [x, ((1, 2), (0, 3))], np.pad, {"constant_values": -1.5})
    yield Case("pad", [normal((0, 2), "uint8"), 1], np.pad, full=True)
    for mode in ("edge", "reflect", "symmetric", "wrap"):
        yield Case("pad", [x, (2, 1)], np.pad, {"mode": mode}, full=mode != "reflect")
        yield Case("pad", [normal((1, 2, 5), "int16"), ((2, 3), (9, 0), (23, 31))], np.pad, {"mode": mode}, full=True)

    for dtype in SIZES:
        for axis, layout in ((0, "contiguous"), (0, "offset"), (1, "reversed"), (-1, "contiguous"), (None, "padded")):
            table, chosen = normal((6, 7, 16), dtype, layout=layout), integers((2, 5), "int64", low=-6, high=6)
            sampled = (dtype, axis) in (("float32", 0), ("uint8", -1))
            yield Case("take", [table, chosen], np.take, {"axis": axis}, full=not sampled)
    for dtype in INTEGERS:
        yield Case("take", [normal(100), integers(1300, dtype, high=100, layout="strided")], np.take, full=True)
    yield Case("take", [x, integers((), high=3)], np.take, {"axis": 0}, full=True)
    yield Case("take", [x, integers(0)], np.take, {"axis": 1})


def put_reference(x, indices, values, axis=None):
    result = np.array(x, order="C")
    (result.reshape(-1) if axis is None else result)[(slice(None),) * ((axis or 0) % x.ndim) + (indices,)] = values
    return result


def indexed():
    for dtype in SIZES:
        for axis, layout in ((0, "contiguous"), (0, "offset"), (1, "reversed"), (-1, "contiguous"), (None, "padded")):
            x, chosen = normal((6, 7, 16), dtype, layout=layout), integers((2, 5), "int64", low=-6, high=6)
            values = normal(np.take(np.empty((6, 7, 16)), np.zeros((2, 5), int), axis).shape, dtype)
            full = (dtype, axis) not in (("float32", 0), ("uint8", -1))
            yield Case("put", [x, chosen, values], put_reference, {"axis": axis}, mutates=[0], full=full)
            yield Case("put", [x, chosen, 1], put_reference, {"axis": axis}, mutates=[0], full=dtype != "uint8" or full)
        for axis, shape in ((-1, (6, 7, 3)), (1, (1, 9, 16)), (0, (2, 7, 1))):
            x, chosen = normal((6, 7, 16), dtype), integers(shape, "int64", low=-6, high=6)
            yield Case("take_along_axis", [x, chosen, axis], np.take_along_axis, full=(dtype, axis) != ("float32", -1))
    for dtype in INTEGERS:
        repeated = integers(1300, dtype, high=100, layout="strided")
        yield Case("put", [normal(100), repeated, normal(1300)], put_reference, mutates=[0], full=True)
    yield Case("take_along_axis", [normal((1, 5)), integers((3, 2), high=5), 1], np.take_along_axis, full=True)
    yield Case("take_along_axis", [normal((3, 5)), integers((3, 0)), 1], np.take_along_axis)


def rearrangements():
    x, rounded_once = normal((4, 5, 6), layout="transposed"), Tolerance(4, scale="max", why="a few subtractions")
    for index, keywords in enumerate([{"shift": 7}, {"shift": (1, -8), "axis": (0, 2)}, {"shift": 2, "axis": (1, 1)}]):
        yield Case("roll", [x], np.roll, keywords, full=index > 0)
    for axis in (1, None):
        yield Case("repeat", [x, 3], np.repeat, {"axis": axis}, full=axis is None)
    yield Case("repeat", [x, integers(5, high=4)], np.repeat, {"axis": 1}, offline=False)
    for repetitions in [(2, 1, 3), (2,), (2, 1, 1, 2), (1, 0), ()]:
        yield Case("tile", [x, repetitions], np.tile, full=repetitions != (2, 1, 3))
    for name, k in itertools.product(("tril", "triu"), (0, -2, 1, 2**40)):
        reference = functools.partial(lambda name, x, k: getattr(np, name)(x, min(k, 99)), name)
        yield Case(name, [x, k], reference, full=k != 1)
    yield Case("tril", [normal((3, 3), "bool")], np.tril, full=True)
    yield Case("unstack", [x], np.unstack, {"axis": 1})
    yield Case("diff", [x], np.diff, {"n": 2, "axis": 1}, rounded_once)
    yield Case("diff", [normal((3, 9), "bool")], np.diff, full=True)
    yield Case("diff", [x], np.diff, {"prepend": normal(()), "append": normal((4, 5, 2))}, rounded_once, full=True)
    for indexing in ("xy", "ij"):
        grids = lambda *axes, **keywords: tuple(wl.meshgrid(*axes, **keywords))  # noqa: E731
        yield Case(grids, [normal(2), normal(3), normal(4)], np.meshgrid, {"indexing": indexing}, name="meshgrid")
    summed = Tolerance(8, scale="max", why="sums of up to 30 products")
    for axes, shape in [(2, (5, 6, 3)), (0, (2,)), (((2, 0), (0, 1)), (6, 4, 2))]:
        yield Case("tensordot", [x, normal(shape), axes], np.tensordot, tolerance=summed, full=axes != 2)


def cases():
    for group in (rearrangements, casts, copies, views, creation, manipulation, indexed):
        yield from group()
