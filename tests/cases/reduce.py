import math

import numpy as np
import scipy.special

from harness import DTYPES, EXACT, LAYOUTS, Case, Tolerance, integers, normal, precisely, uniform


def norm(x, axis=None, keepdims=False, ord=2):
    size = np.abs(x.astype(np.result_type(x, np.float64)))
    if ord == np.inf:
        return size.max(axis, keepdims=keepdims, initial=0)
    return (size**ord).sum(axis, keepdims=keepdims) ** (1 / ord)


def position_of(find):
    def reference(x, axis=None, keepdims=False):
        axes = sorted(np.atleast_1d(np.arange(x.ndim) if axis is None else axis).astype(int) % max(x.ndim, 1))
        kept = [n for i, n in enumerate(x.shape) if i not in axes]
        length = math.prod(x.shape[axis] for axis in axes)
        found = find(np.moveaxis(x, axes, range(-len(axes), 0)).reshape(*kept, length), -1)
        return np.expand_dims(found, tuple(axes)) if keepdims else found

    return reference


def total(x, **options):
    return np.sum(x, dtype=np.int64 if x.dtype.kind in "biu" and x.dtype != np.uint64 else None, **options)


def logsumexp(x, **options):
    # SciPy gives a 0-d array an axis.
    return scipy.special.logsumexp(x.astype(np.float64), **options).reshape(np.sum(x, **options).shape)


def spread(statistic):
    return lambda x, correction=0, **options: statistic(x, ddof=correction, **options)


TREE = "a short run of additions in each thread, then trees"
MOMENTS = Tolerance(16, why="shifted moments, merged in trees")
# For each op: its reference, and the tolerance of an inexact result.
REDUCTIONS = {
    "sum": (total, Tolerance(4, scale=lambda x, **options: np.sum(abs(x), **options), why=TREE)),
    "mean": (np.mean, Tolerance(4, scale=lambda x, **options: np.mean(abs(x), **options), why=TREE)),
    "min": (np.min, EXACT),
    "max": (np.max, EXACT),
    "argmin": (position_of(np.argmin), EXACT),
    "argmax": (position_of(np.argmax), EXACT),
    "any": (np.any, EXACT),
    "all": (np.all, EXACT),
    "logsumexp": (logsumexp, Tolerance(4, scale=lambda x, **options: 2 + abs(logsumexp(x, **options)), why="exp, log")),
    "var": (spread(np.var), MOMENTS),
    "std": (spread(np.std), MOMENTS),
    "norm": (norm, Tolerance(4, why=TREE)),
}
ORDERED = ("min", "max", "argmin", "argmax", "logsumexp")


def case(op, x, plan=None, full=False, **kwargs):
    reference, tolerance = REDUCTIONS[op]
    if x.dtype in ("float64", "complex128") and op not in ORDERED:
        reference = precisely(reference)
    dtype = x.dtype if op in ("min", "max") else None
    return Case(op, [x], reference, kwargs, tolerance, dtype, plan or {}, full=full)


def every_op():
    for op in REDUCTIONS:
        x = integers((70, 12), "float32", low=0, high=60) if op == "all" else normal((70, 12))
        yield case(op, x, axis=0, full=op in ("min", "argmin", "all", "var"))
        yield case(op, normal((40003,), layout="offset"), full=op not in ("sum", "argmax", "std", "logsumexp", "norm"))
        yield case(op, normal(()), full=True)
        yield case(op, normal((0, 5)), axis=1, full=True)
        for dtype in DTYPES:
            if not (op in ORDERED and dtype.startswith("complex")):
                sampled = (op, dtype) in {("sum", "int8"), ("mean", "bfloat16"), ("max", "int64"), ("any", "bool")}
                yield case(op, normal((3, 80), dtype), axis=-1, full=not sampled)
    for ord in (1, np.inf):
        yield case("norm", normal((9, 33), "complex64"), axis=1, ord=ord)
    yield case("var", normal((9, 33), "complex64", mean=50), axis=0, correction=1)
    yield case("all", uniform((5, 2000), low=1, high=2), axis=1, keepdims=True)


def every_walk():
    for op in ("sum", "argmax", "std"):
        full = op != "sum"
        for layout in LAYOUTS:
            for axis in (None, 1, (0, 2)):
                x = normal((6, 20, 16), layout=layout)
                yield case(op, x, axis=axis, keepdims=axis == 1, full=full or layout not in ("contiguous", "reversed"))
        for shape, axis in [((300, 3), 1), ((9000, 3), 0), ((3, 1027), 1), ((2, 2100, 36), 1), ((3, 20001), 1)]:
            yield case(op, normal(shape), axis=axis, full=full)
        yield case(op, normal((2, 3, 2, 3, 2, 3, 2, 3)), axis=(0, 2, 4, 6), full=full)
        yield case(op, normal((5, 7)), axis=(), full=full)
        yield case(op, normal((5, 1031), "bfloat16", layout="padded"), axis=1, full=full)
    # Ties, across threads and across workgroups.
    yield case("argmin", integers((3, 20001), low=0, high=900), axis=1)
    yield case("argmax", integers((9000, 8), "int16", low=0, high=900), axis=0)


def every_plan():
    for height in (1, 4, 64):
        for axis in (0, 1):
            plan = {"reduce.height": height, "reduce.unroll": 2, "reduce.threads": 64}
            yield case("var", normal((132, 700)), plan, axis=axis, full=True)
    for op in REDUCTIONS:
        for shape, axis in [((3, 5), 1), ((3, 1024), 1), ((41, 127), 1), ((2, 37, 11), 1), ((3, 5, 7), (0, 2))]:
            sampled = (op, shape) in {("var", (3, 5)), ("argmax", (2, 37, 11))}
            yield case(op, normal(shape), {"reduce.coarse": 1}, axis=axis, full=not sampled)


def products_and_counts():
    rounded = Tolerance(40, why="a rounding for each of up to 700 factors, which err at random")
    for dtype in ("float32", "bfloat16", "float64"):
        x = uniform((3, 700), dtype, low=0.9, high=1.1)
        yield Case("prod", [x], np.prod, {"axis": 1}, rounded, full=dtype != "float32")
    yield Case("prod", [normal((9, 5), "complex64")], np.prod, {"axis": 0}, rounded, full=True)
    yield Case("prod", [integers((5, 33), "int8", low=1)], np.prod, {"axis": 1}, full=True)
    yield Case("prod", [normal((0, 2))], np.prod, {"axis": 0}, full=True)
    yield Case("count_nonzero", [integers((9, 40), "float32", high=3)], np.count_nonzero, {"axis": 1})


def cases():
    yield from products_and_counts()
    yield from every_op()
    yield from every_walk()
    yield from every_plan()
