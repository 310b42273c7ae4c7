import numpy as np

from harness import COMPLEX, FLOATS, INTEGERS, LAYOUTS, Case, Input, Tolerance, integers, normal, uniform, values


def running(operation, identity):
    def reference(x, axis=None, dtype=None, include_initial=False):
        x, axis = np.atleast_1d(x), axis or 0
        wide = x.dtype if x.dtype.kind in "fc" or x.dtype == np.uint64 else np.int64
        result = operation(x, axis, dtype=dtype if dtype in INTEGERS else wide)
        return np.insert(result, 0, identity, axis) if include_initial else result

    return reference


cumulative_sum, cumulative_prod = running(np.cumsum, 0), running(np.cumprod, 1)
SUMS = Tolerance(
    4,
    scale=lambda x, **keywords: cumulative_sum(abs(x), **keywords),
    why="short runs and trees within a tile, and a compensated carry between tiles",
)
PRODUCTS = Tolerance(200, why="up to 5,000 roundings, which err at random")


def sum_case(x, plan=(), full=False, **keywords):
    return Case("cumulative_sum", [x], cumulative_sum, keywords, SUMS, keywords.get("dtype"), dict(plan), full=full)


def cumulative_cases():
    yield sum_case(normal(70_001))
    for dtype in ("bool", *INTEGERS, *FLOATS, *COMPLEX):
        yield sum_case(normal((3, 700), dtype), axis=1, full=dtype not in ("int32", "bfloat16", "complex64"))
    for length in (1, 16, 17, 128, 129, 2048, 2049, 4096, 4097, 16385):
        yield sum_case(normal((5, length)), axis=-1, include_initial=length % 2 == 0, full=length not in (16, 17))
    for layout in LAYOUTS:
        yield sum_case(normal((6, 50, 4), layout=layout), axis=1, full=layout != "offset")
    for split in (0, 1):
        yield sum_case(normal((2, 700, 19)), {"scan.split": split}, axis=1, include_initial=True)
        yield sum_case(normal((2, 20_000, 3), "int32"), {"scan.split": split}, axis=1, full=True)
        # Were each tile added to a plain float, this would drift.
        yield sum_case(values(np.full(300_000, 0.1)), {"scan.split": split, "scan.team": 4}, full=True)
    for dtype, shape in [("float32", (1, 70_001)), ("int64", (3, 40_000)), ("complex128", (1, 1_100_000))]:
        plan = {"scan.split": 1, "scan.look_back": 1, "scan.items": 4}
        yield sum_case(normal(shape, dtype), plan, axis=1, full=dtype == "complex128")
    yield sum_case(values([*range(40), np.inf, *range(99), -np.inf, 1]), {"scan.team": 1})
    yield sum_case(integers(300, "int8", high=100), dtype="int8", full=True)
    yield sum_case(normal(300, "float16"), dtype="float32", full=True)
    yield sum_case(normal(()), full=True)
    yield sum_case(normal((3, 0)), axis=1, include_initial=True)
    for dtype, shape in [("float32", (2, 5000)), ("float64", (90, 33)), ("complex64", (3, 20))]:
        x = uniform(shape, dtype, low=0.95, high=1.05)
        for axis in (0, 1):
            keywords = {"axis": axis, "include_initial": axis == 0}
            yield Case(
                "cumulative_prod", [x], cumulative_prod, keywords, PRODUCTS, full=(dtype, axis) != ("float32", 1)
            )
    odd = Input((40_000,), "int32", lambda rng, shape: rng.integers(-5, 5, shape) * 2 + 1)
    yield Case("cumulative_prod", [odd], cumulative_prod, full=True)


def masked_select(x, mask, axis=0):
    return x[(slice(None),) * axis + (mask,)]


def mask(shape, share=0.3, **settings):
    return Input(shape, "bool", lambda rng, shape: rng.random(shape) < share, **settings)


def compaction_cases():
    for dtype in ("float32", "int8", "bfloat16", "int64", *COMPLEX):
        yield Case("masked_select", [normal(9001, dtype), mask(9001)], masked_select, full=dtype != "float32")
    for share in (0, 1):
        yield Case("masked_select", [normal(4096), mask(4096, share)], masked_select, label=f"share{share}")
    for layout in LAYOUTS:
        x, marks = normal((5, 30, 7), layout=layout), mask((5, 30), layout=layout)
        yield Case("masked_select", [x, marks], masked_select, full=True)
        yield Case("nonzero", [marks], np.nonzero, full=layout != "strided")
    yield Case("masked_select", [normal((4, 6, 5)), mask(6)], masked_select, {"axis": 1}, full=True)
    yield Case("masked_select", [normal((4, 6)), mask((), 1)], masked_select, full=True)
    yield Case("nonzero", [values([0, -0.0, np.nan, 2, 0])], np.nonzero)
    yield Case("nonzero", [values([0, 1j, 1, 0], "complex64")], np.nonzero, full=True)
    yield Case("nonzero", [integers((3, 40, 50), high=2)], np.nonzero, full=True)
    yield Case("nonzero", [normal((3, 0))], np.nonzero)


def cases():
    yield from cumulative_cases()
    yield from compaction_cases()
