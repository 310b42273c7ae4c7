import numpy as np

from harness import EXACT, FLOATS, LAYOUTS, Case, Tolerance, integers, normal
from harness.devices import has_matrix_units
from harness.neighbors import METRICS, knn, pairwise, term_sizes

SCORES = Tolerance(16, scale=term_sizes, why="a direct sum of up to 200 terms, which err at random")
BEST_SCORES = (Tolerance(8, scale="max", why="a direct sum, and a root or a division"), EXACT)


def topk(x, k, axis=-1, largest=True):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    indices = np.argsort(-ranks if largest else ranks, axis, kind="stable").take(range(k), axis)
    return np.take_along_axis(x, indices, axis), indices


def topk_cases():
    for dtype in FLOATS:
        yield Case("topk", [normal((7, 300), dtype)], topk, {"k": 9}, full=dtype == "float16")
    for dtype in ("bool", "int8", "uint8", "int32", "uint32", "int64"):
        x = integers((3, 700), dtype, high=2 if dtype == "bool" else 100)
        yield Case("topk", [x], topk, {"k": 40, "largest": dtype != "int32"}, full=dtype not in ("int32", "int64"))
    for layout in LAYOUTS:
        x = normal((6, 50, 4), layout=layout)
        yield Case("topk", [x], topk, {"k": 3, "axis": 1}, full=layout != "transposed")
    for k in (1, 128, 129, 256, 257, 1024, 1025, 5000):
        yield Case("topk", [normal((2, 5000))], topk, {"k": k}, full=k not in (128, 1025))
    yield Case("topk", [normal((70001,))], topk, {"k": 10, "largest": False})
    yield Case("topk", [normal((70000, 2))], topk, {"k": 1}, full=True)
    yield Case("topk", [normal((0, 4))], topk, {"k": 2})
    yield Case("topk", [normal((3, 4))], topk, {"k": 0})


def score_dtype(dtype):
    return "float64" if dtype == "float64" else "float32"


def knn_case(shape, rows, k, metric, dtype="float32", query_dtype=None, layout="contiguous", **settings):
    inputs = [normal(shape, query_dtype or dtype, layout=layout), normal((rows, shape[-1]), dtype, layout=layout)]
    return Case(
        "search.knn", inputs, knn, {"k": k, "metric": metric}, BEST_SCORES, (score_dtype(dtype), "int64"), **settings
    )


def knn_cases():
    for metric in METRICS:
        yield knn_case((24,), 700, 5, metric)
        for dtype in FLOATS:
            for loop in ("hopper", "ampere", "mma", "host", "portable"):
                plan = {"knn": "filtered", "knn.filter": loop}
                sampled = (metric, dtype) in [("l2", "float32"), ("dot", "float16"), ("cosine", "float64")]
                yield knn_case((9, 24), 1100, 5, metric, dtype, plan=plan, full=not sampled)
            yield knn_case((9, 24), 1100, 5, metric, dtype, plan={"knn": "streamed"}, full=not sampled)
        yield knn_case((40, 128), 70, 10, metric, plan={"knn": "rerank"}, full=metric != "l2")
    for loop in ("hopper", "mma", "portable"):
        yield knn_case((300, 8), 280, 1, "l2", plan={"knn": "filtered", "knn.filter": loop, "knn.queries_outer": 1})
    yield knn_case((9, 200), 1100, 5, "l2", plan={"knn": "filtered", "knn.filter": "mma", "knn.tma": 1}, full=True)
    yield knn_case((9, 24), 1100, 5, "dot", "float16", plan={"knn": "in_place"})
    yield knn_case((9, 24), 1100, 5, "l2", "bfloat16", "float32", plan={"knn": "filtered"})
    for dimension in (1, 7, 130, 200):
        yield knn_case((9, dimension), 600, 5, "l2", plan={"knn": "filtered"}, full=dimension != 7)
    for layout in LAYOUTS:
        yield knn_case((3, 24), 300, 5, "dot", layout=layout, full=True)
    yield knn_case((0, 24), 10, 5, "l2")
    yield knn_case((3, 24), 10, 0, "l2")
    yield knn_case((3, 0), 10, 5, "l2")


def pairwise_case(shape, rows, metric, dtype="float32", query_dtype=None, layout="contiguous", **settings):
    inputs = [normal(shape, query_dtype or dtype, layout=layout), normal((rows, shape[-1]), dtype, layout=layout)]
    return Case("search.pairwise", inputs, pairwise, {"metric": metric}, SCORES, score_dtype(dtype), **settings)


def pairwise_cases():
    for metric in METRICS:
        for dtype in FLOATS:
            yield pairwise_case((33, 24), 70, metric, dtype, full=dtype != "float32")
        yield pairwise_case((7,), 70, metric, "float16", "float32", full=metric != "l2")
    for metric, rows, dimension in [("l2", 260, 128), ("sqeuclidean", 131, 201), ("l2", 9, 50)]:
        yield pairwise_case((150, dimension), rows, metric, plan={"pairwise": "expanded"})
        plan = {"pairwise": "mma"}
        yield pairwise_case((150, dimension), rows, metric, plan=plan, needs=has_matrix_units, full=rows != 131)
    yield pairwise_case((150, 64), 260, "l2", "bfloat16", "float32", plan={"pairwise": "expanded"})
    for layout in LAYOUTS:
        yield pairwise_case((33, 24), 70, "l2", layout=layout, full=True)
    yield pairwise_case((0, 4), 3, "l2")
    yield pairwise_case((2, 0), 3, "cosine")


def cases():
    yield from topk_cases()
    yield from knn_cases()
    yield from pairwise_cases()
    for dtype in ("float32", "float16"):
        tolerance = Tolerance(4, why="a tree sum and a root")
        yield Case(
            "search.norms", [normal((9, 70), dtype)], lambda x: np.linalg.norm(x, axis=-1), {}, tolerance, "float32"
        )
