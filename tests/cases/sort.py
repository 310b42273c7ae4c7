import numpy as np

from harness import COMPLEX, FLOATS, INTEGERS, LAYOUTS, Case, Input, Tolerance, integers, normal, values


def argsort(x, axis=-1, descending=False):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, axis, kind="stable")


def sort(x, axis=-1, descending=False):
    return np.take_along_axis(x, argsort(x, axis, descending), axis)


def awkward(shape, dtype="float32", **settings):
    """Many ties, and numbers from one end of the dtype to the other."""

    def make(rng, shape):
        if dtype == "bool":
            return rng.integers(0, 2, shape)
        if dtype in INTEGERS:
            ends = np.iinfo(dtype)
            pool = np.append(rng.integers(ends.min, ends.max, 300, dtype), np.array([ends.min, ends.max, 0], dtype))
        else:
            pool = np.append(rng.normal(size=300) * 10.0 ** rng.integers(-3, 4, 300), [0, -0.0, np.inf, -np.inf] * 9)
            pool = np.append(pool, [np.nan, -np.nan] * 9)
        return rng.choice(pool, shape)

    return Input(shape, dtype, make, **settings)


def sort_cases(op, reference, unsampled):
    """The two ops share their kernels' parts, and software drivers compile those slowly, so each leaves one out."""
    for variant, shape in [("host", (3, 500)), ("counting", (9, 37)), ("tiles", (3, 1000)), ("passes", (2, 9001))]:
        for position, dtype in enumerate(("float32", "bool", *INTEGERS, "float16", "bfloat16", "float64")):
            keywords, plan = {"descending": position % 2 == 1}, {"sort": variant}
            yield Case(
                op,
                [awkward(shape, dtype)],
                reference,
                keywords,
                plan=plan,
                full=dtype != "float32" or variant == unsampled,
            )
        yield Case(op, [awkward(shape)], reference, {"descending": True}, plan=plan, full=True)
    yield Case(op, [awkward((2, 200), "int64")], reference, {"descending": True})
    for length in (1, 2, 80, 81, 288, 289, 2304, 2305, 4352, 4353):
        yield Case(op, [awkward((2, length))], reference, full=True)
    for layout in LAYOUTS:
        yield Case(op, [awkward((6, 50, 4), layout=layout)], reference, {"axis": 1}, full=True)
    for dtype in COMPLEX:
        yield Case(op, [integers((3, 70), dtype, high=4)], reference, {"descending": dtype == "complex128"}, full=True)
    yield Case(op, [normal((0, 4))], reference)
    yield Case(op, [normal((4, 0))], reference)


def unique_all(x):
    found, indices, inverse, counts = np.unique(x, True, True, True, equal_nan=False)
    return found, indices, inverse.reshape(x.shape), counts


def unique_cases():
    for name, fields in [("values", [0]), ("counts", [0, 3]), ("inverse", [0, 2]), ("all", [0, 1, 2, 3])]:

        def reference(x, fields=fields):
            return tuple(unique_all(x)[field] for field in fields)

        yield Case(f"unique_{name}", [awkward((5, 10), layout="transposed")], reference)
        for x in (
            awkward(9001, "int16"),
            awkward(70, "bool"),
            integers(70, "complex64", high=3),
            normal(()),
            normal(0),
        ):
            yield Case(f"unique_{name}", [x], reference, full=True)


def searchsorted_cases():
    for dtype in ("float32", "uint32", "int64", "float16"):
        x = awkward(200, dtype).stored()
        for side in ("left", "right"):
            inputs = [values(np.sort(x), dtype), values(x.reshape(4, 50), dtype, layout="strided")]
            yield Case("searchsorted", inputs, np.searchsorted, {"side": side}, full=dtype != "float32")
    keywords = {"sorter": values([2, 0, 1], "int64")}
    yield Case("searchsorted", [values([2, 3, 1], "int32"), normal(40, std=3)], np.searchsorted, keywords, full=True)
    yield Case("searchsorted", [normal(0), normal(3)], np.searchsorted, full=True)


def index_add(x, indices, terms, axis=0):
    x = np.array(x)
    np.add.at(x, (slice(None),) * (axis % x.ndim) + (indices,), terms)
    return x


ADDED = Tolerance(
    6,
    scale=lambda x, indices, terms, axis=0: index_add(abs(x), indices, abs(terms), axis),
    why="runs of up to 32 terms, added as a tree",
)


def index_add_cases():
    def case(x, indices, terms, full=True, **keywords):
        return Case("index_add", [x, indices, terms], index_add, keywords, ADDED, full=full)

    for dtype in (*FLOATS, *COMPLEX, "int8", "int64"):
        x, terms = normal((40, 24), dtype), normal((1500, 24), dtype)
        yield case(x, integers(1500, "int64", low=-40, high=40), terms, full=dtype != "float32")
    for dtype in INTEGERS:
        yield case(normal((100, 3)), integers(70, dtype, high=100), normal((70, 3)), full=dtype != "int32")
    for layout in LAYOUTS:
        x, terms = normal((3, 9, 5), layout=layout), normal((3, 4, 10, 5), layout=layout)
        yield case(x, integers((4, 10), high=9, layout=layout), terms, axis=1)
    yield case(normal(1), integers(100_000, high=1), values(np.full(100_000, 0.1)))
    yield case(normal(70_000), integers(9000, high=70_000), normal(9000))
    yield case(normal((7, 300)), integers(33, high=7), normal(300))
    yield case(normal((7, 2), "int32"), integers(32, high=7), 3)
    yield case(normal((7, 2)), integers((), high=7), normal(2, "float16"))
    yield case(normal((7, 2)), integers(0), normal((0, 2)), full=False)


def bincount_cases():
    for dtype, high in [("int64", 100), ("int32", 5000), ("uint8", 256), ("bool", 2)]:
        yield Case("bincount", [integers(20_001, dtype, high=high)], np.bincount, full=high not in (100, 5000))
    yield Case("bincount", [integers(50, layout="strided")], np.bincount, {"minlength": 20}, full=True)
    yield Case("bincount", [integers(0)], np.bincount, {"minlength": 3}, full=True)
    tolerance = Tolerance(6, scale=lambda x, weights: np.bincount(x, abs(weights)), why=ADDED.why)
    yield Case("bincount", [integers(3000), normal(3000)], np.bincount, tolerance=tolerance, full=True)


def cases():
    yield from sort_cases("sort", sort, unsampled="passes")
    yield from sort_cases("argsort", argsort, unsampled="tiles")
    yield from unique_cases()
    yield from searchsorted_cases()
    yield from index_add_cases()
    yield from bincount_cases()
