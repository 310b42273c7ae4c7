import itertools

import numpy as np
from scipy import special

from harness import COMPLEX, FLOATS, Case, Tolerance, integers, normal
from harness.devices import has_matrix_units

ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": special.expit,
    "tanh": np.tanh,
    "swish": lambda x: x * special.expit(x),
    "gelu": lambda x: x * special.ndtr(x),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
}
NEEDS = {"hopper": "warpgroup_mma", "ampere": "warp_mma", "mma": has_matrix_units}
# How each operand's last two axes lie in memory.
TRANSPOSITIONS = list(itertools.product(("contiguous", "transposed"), repeat=2))


def matmul(a, b, precision=None):
    return a @ b


def gemm(a, b, c=0, alpha=1, beta=1, bias=0, activation=None, out_dtype=None):
    return ACTIVATIONS[activation](alpha * (a @ b) + beta * c + bias)


def gemm_scale(a, b, c=0, alpha=1, beta=1, bias=0, activation=None, out_dtype=None):
    return abs(alpha) * (abs(a) @ abs(b)) + abs(beta * c) + abs(bias)


def gemv(a, x, y=0, alpha=1, beta=1):
    return alpha * (a @ x[..., None])[..., 0] + beta * y


def vecdot(a, b, axis=-1):
    return (np.conj(a) * b).sum(axis)


def product_scale(a, b, precision=None):
    return abs(a) @ abs(b)


WHY = "rounding errors of mixed sign, in partial sums that are well under the sum of the terms' sizes"
SUM = Tolerance(6, scale=product_scale, why=WHY)
TF32 = Tolerance(1, scale=product_scale, of="float16", why="both operands are rounded to 11 bits")
GEMM = Tolerance(8, scale=gemm_scale, why=WHY + "; the activations' slopes are near 1 or less")
GEMV = Tolerance(6, scale=lambda *args, **kwargs: gemv(*map(abs, args), **kwargs), why=WHY)
VECDOT = Tolerance(6, scale=lambda a, b, axis=-1: vecdot(abs(a), abs(b), axis), why=WHY)


def product(m, n, k, dtype, layouts=("contiguous", "transposed"), variant=None, *, tf32=False, full=False, **choices):
    a, b = normal((m, k), dtype, layout=layouts[0]), normal((k, n), dtype, layout=layouts[1])
    plan = ({"matmul": variant} if variant else {}) | {f"matmul.{name}": value for name, value in choices.items()}
    needs = NEEDS.get(variant, ())
    kwargs = {"precision": "tf32"} if tf32 else {}
    return Case("matmul", [a, b], matmul, kwargs, TF32 if tf32 else SUM, plan=plan, needs=needs, full=full)


def fused(m, n, k, dtype, variant=None, *, full=False, **choices):
    """Every part of the epilogue."""
    plan = ({"matmul": variant} if variant else {}) | {f"matmul.{name}": value for name, value in choices.items()}
    needs = NEEDS.get(variant, ())
    kwargs = {"c": normal((m, n), dtype), "alpha": 0.25, "beta": -2, "bias": normal(n, dtype)}
    kwargs |= {"alpha": 0.25 - 1j} if dtype in COMPLEX else {"activation": "relu"}
    operands = [normal((m, k), dtype), normal((k, n), dtype)]
    return Case("gemm", operands, gemm, kwargs, GEMM, plan=plan, needs=needs, full=full)


def shapes_and_batches():
    for dtype in FLOATS + COMPLEX:
        yield product(37, 29, 43, dtype)
    yield Case("matmul", [normal((19, 21), "int32"), normal((21, 23), "int32")], matmul, dtype="int32")
    yield Case("matmul", [normal((19, 21), "float16"), normal((21, 23))], matmul, tolerance=SUM, dtype="float32")
    for layout in ("offset", "padded", "strided", "reversed", "broadcast"):
        yield product(33, 20, 24, "float32", (layout, layout), full=layout != "reversed")
    for m, n, k in [(0, 5, 3), (5, 0, 3), (17, 18, 0), (1, 1, 0), (20, 30, 1)]:
        yield product(m, n, k, "float32")

    pairs = [
        ((7,), (7,)),
        ((7,), (3, 7, 11)),
        ((3, 11, 7), (7,)),
        ((3, 17, 9), (9, 19)),
        ((17, 9), (3, 9, 19)),
        ((2, 1, 17, 9), (3, 9, 19)),
        ((2, 1, 2, 1, 5, 9), (3, 1, 2, 9, 4)),
        ((50, 3, 3), (50, 3, 3)),
        ((0, 4, 3), (3, 2)),
    ]
    for a, b in pairs:
        yield Case("matmul", [normal(a), normal(b)], matmul, tolerance=SUM, full=len(a) + len(b) not in (4, 7))
    heads = normal((2, 3, 18, 16), layout=(0, 2, 1, 3)), normal((2, 3, 16, 20), layout=(0, 3, 1, 2))
    yield Case("matmul", heads, matmul, tolerance=SUM)


def epilogues():
    a, b = normal((21, 18)), normal((18, 26))
    for activation in filter(None, ACTIVATIONS):
        yield Case(
            "gemm", [a, b], gemm, {"bias": normal(26), "activation": activation}, GEMM, full=activation != "gelu"
        )
    yield Case("gemm", [a, b], gemm, {"bias": normal((21, 1)), "out_dtype": "float16"}, GEMM, dtype="float16")
    yield Case("gemm", [a, b, normal((21, 26), layout="transposed")], gemm, {"beta": 0.5}, GEMM, full=True)
    halves = normal((3, 21, 18), "bfloat16"), normal((18, 26), "bfloat16")
    yield Case("gemm", halves, gemm, {"bias": normal(26), "out_dtype": "float32"}, GEMM, dtype="float32")
    for dtype in ("float32", "complex64"):
        yield fused(21, 26, 18, dtype)


def vectors():
    for dtype, layout in itertools.product(("float32", "bfloat16", "complex64"), ("contiguous", "transposed")):
        arguments = [normal((72, 136), dtype, layout=layout), normal(136, dtype), normal(72, dtype)]
        for plan in ({}, {"matmul": "thin"}):
            yield Case("gemv", arguments, gemv, {"alpha": 2, "beta": 0.5}, GEMV, plan=plan, full=dtype != "float32")
    yield Case("gemv", [normal((3, 9, 13)), normal((3, 13))], gemv, tolerance=GEMV)
    for dtype, length in [("float32", 70001), ("float16", 4096), ("complex64", 100), ("float64", 1)]:
        yield Case("dot", [normal(length, dtype), normal(length, dtype)], np.dot, tolerance=SUM)
    for dtype, axis in [("float32", -1), ("float32", 0), ("complex64", -1)]:
        yield Case("vecdot", [normal((45, 70), dtype), normal((45, 70), dtype)], vecdot, {"axis": axis}, VECDOT)
    yield Case("vecdot", [normal((5, 1, 12), "complex64"), normal((4, 12))], vecdot, tolerance=VECDOT, full=True)


def portable_and_thin():
    for layouts in TRANSPOSITIONS:
        yield product(68, 76, 44, "float32", layouts, "portable", full=layouts[0] == layouts[1])
        yield product(100, 3, 200, "float32", layouts, "thin", full=layouts[0] == layouts[1])
        yield product(8, 96, 264, "float16", layouts, "thin", full=True)
    for dtype in ("float16", "float64", *COMPLEX):
        yield product(35, 41, 19, dtype, variant="portable", full=True)
    large_tiles = (1280808128, 1281608128, 1280816128, 1280808064, 640808064, 641604064, 640804064)
    for tile in (*large_tiles, 320804032, 323204032, 160802016, 163202016):
        yield product(132, 140, 36, "float32", variant="portable", portable_tile=tile, full=True)
    # Whole steps, whose loads test nothing.
    for layouts in TRANSPOSITIONS[1:3]:
        yield product(132, 140, 40, "float32", layouts, "portable", portable_tile=1280816128, parts=2, full=True)
    yield fused(35, 44, 100, "float32", "portable")
    yield fused(35, 44, 100, "float32", "portable", parts=3)
    yield fused(35, 5, 3000, "float32", "thin", parts=4)


def tensor_cores():
    for variant, whole_chunks in (("hopper", (200, 328, 264)), ("mma", (72, 136, 264))):
        for layouts in TRANSPOSITIONS:
            full = layouts[0] == layouts[1]
            yield product(*whole_chunks, "bfloat16", layouts, variant, full=full)
            yield product(131, 77, 99, "float16", layouts, variant, full=True)
            yield product(136, 200, 72, "float32", layouts, variant, tf32=True, full=layouts != TRANSPOSITIONS[1])
        yield product(131, 77, 99, "bfloat16", ("offset", "strided"), variant)
        yield product(70, 90, 50, "complex64", variant=variant, tf32=True, full=True)
        yield fused(*whole_chunks, "float16", variant)
        yield fused(131, 77, 999, "bfloat16", variant, parts=3, full=True)
        batches = normal((2, 1, 72, 40), "float16"), normal((3, 40, 136), "float16")
        yield Case("matmul", batches, matmul, tolerance=SUM, plan={"matmul": variant}, needs=NEEDS[variant], full=True)

    for layouts in TRANSPOSITIONS:
        full = layouts != TRANSPOSITIONS[1]
        yield product(200, 328, 264, "float32", layouts, "hopper", full=full)
        yield product(131, 77, 99, "complex64", layouts, "hopper", full=full)
        for variant in ("hopper", "mma"):
            yield product(131, 77, 99, "float64", layouts, variant, full=full)
            yield product(70, 90, 50, "complex128", layouts, variant, full=full)
        for sharing in (1, 2):
            yield product(328, 584, 200, "bfloat16", layouts, "hopper", tile=128256, sharing=sharing, full=True)
    yield fused(131, 77, 99, "float32", "hopper", full=True)
    yield fused(131, 77, 99, "complex64", "hopper", parts=2, full=True)
    yield fused(131, 77, 99, "complex128", "mma", full=True)
    yield fused(131, 77, 99, "complex128", "hopper", parts=2, full=True)
    for dtype, tile in itertools.product(("float64", "complex128"), (128048, 128016, 64128, 64032)):
        yield product(131, 77, 99, dtype, ("transposed", "contiguous"), "hopper", tile=tile, full=True)
    for tile in (128224, 128192, 128176, 128160, 128096, 128016, 64256, 64032, 192192, 256160, 256128, 256064):
        yield product(300, 456, 136, "float16", variant="hopper", tile=tile, full=True)
    for tile in (128160, 64032):
        yield product(300, 456, 136, "float16", ("transposed", "contiguous"), "hopper", tile=tile, full=True)
        yield product(300, 455, 136, "bfloat16", variant="hopper", tile=tile, full=True)
    # The second workgroup of a cluster lies wholly past the edge.
    for sharing, layouts in itertools.product((1, 2), TRANSPOSITIONS[1:3]):
        yield product(264, 264, 200, "bfloat16", layouts, "hopper", tile=128128, sharing=sharing, full=True)
        yield product(264, 264, 200, "float32", layouts, "hopper", tile=128128, sharing=sharing, full=True)
    # Consumers that take turns, with an odd number of tiles, and with parts of unequal length.
    yield fused(2500, 1160, 200, "bfloat16", "hopper", tile=128064, parts=1, full=True)
    yield fused(1100, 1160, 456, "float16", "hopper", tile=128128, parts=3, full=True)
    yield product(4100, 5, 1032, "bfloat16", ("contiguous", "contiguous"), "hopper", full=True)
    # More tiles than compute units, so that one is activated and stored behind the next.
    for activation, tile, k in [("gelu", 128192, 840), ("swish", 128192, 72), ("gelu_tanh", 128256, 72)]:
        operands = normal((3000, k), "bfloat16", std=k**-0.5), normal((k, 1536), "bfloat16")
        kwargs = {"bias": normal(1536, "bfloat16"), "activation": activation}
        plan = {"matmul": "hopper", "matmul.tile": tile}
        yield Case("gemm", operands, gemm, kwargs, GEMM, plan=plan, needs="warpgroup_mma", full=activation != "gelu")
    yield product(32800, 40, 24, "float16", variant="hopper", full=True)
    yield product(3080, 520, 520, "bfloat16", variant="hopper", full=True)
    yield product(200, 328, 2100, "float32", variant="hopper", parts=1, full=True)
    yield product(24, 456, 136, "float32", variant="hopper", full=True)


def matrix_units():
    """What the tile layer's kernel has beside the cases that it shares with Hopper's."""
    yield product(70, 90, 72, "float16", variant="ampere")
    for tile in (128128, 128256, 64128, 128064):
        yield product(136, 264, 136, "float16", variant="mma", tile=tile, full=True)
    for pipeline, layouts in itertools.product((321, 322, 641), TRANSPOSITIONS[1:3]):
        yield product(70, 72, 200, "float16", layouts, "mma", tile=64064, pipeline=pipeline, full=True)
    for layouts, pipeline in zip(TRANSPOSITIONS, (322, 643, 324, 642), strict=True):
        yield product(200, 136, 331, "float16", layouts, "mma", pipeline=pipeline, tma=1, full=pipeline != 643)
    yield product(70, 90, 200, "float32", TRANSPOSITIONS[1], "mma", tma=1, full=True)
    # Aligned rows that end inside a chunk.
    for layouts in [("padded", "padded"), TRANSPOSITIONS[2]]:
        yield product(67, 61, 77, "float16", layouts, "mma", full=True)
    bytes_ = normal((70, 99), "int8"), normal((99, 50), "int8")
    wrapped = lambda a, b: (a @ b).astype(np.int8)
    yield Case("matmul", bytes_, wrapped, dtype="int8", plan={"matmul": "mma"}, needs=has_matrix_units)
    # float32, split into three bfloat16.
    for layouts in TRANSPOSITIONS[1:3]:
        yield product(70, 90, 200, "float32", layouts, "mma", full=layouts != TRANSPOSITIONS[1])
    yield fused(70, 45, 99, "complex64", "mma", parts=2, full=True)
    for a, b in [((2, 3, 40, 72), (3, 72, 24)), ((3, 1, 40, 72), (1, 2, 72, 24))]:
        plan = {"matmul": "mma"}
        yield Case(
            "matmul", [normal(a), normal(b)], matmul, tolerance=SUM, plan=plan, needs=has_matrix_units, full=True
        )


def narrow_operands():
    def mixed(m, dtypes, plan, result="float32", k=203, full=True):
        args = [normal((m, k), dtypes[0]), normal((k, 37), dtypes[1], layout="transposed")]
        bound = Tolerance(8, product_scale, why="a float32 sum of short runs")
        return Case(
            "matmul",
            args,
            matmul,
            tolerance=bound,
            dtype=result,
            plan={"matmul": plan} if plan else {},
            needs=NEEDS.get(plan, ()),
            full=full,
        )

    for variant in ("host", "thin", "portable", "blas", "mma", "hopper"):
        yield mixed(5, ("float32", "bfloat16"), variant, k=208, full=variant not in ("host", "thin"))
        yield mixed(1, ("bfloat16", "float16"), variant)
    yield mixed(7, ("float16", "float16"), "host", "float16")
    yield mixed(100, ("bfloat16", "float32"), None)
    yield mixed(2, ("float64", "float16"), None, "float64")

    def widened(a, b, out_dtype):
        return a.astype(np.int64) @ b

    for variant, m in [("thin", 3), ("portable", 40), ("mma", 70), ("hopper", 200)]:
        args = [integers((m, 300), "int8", low=-128, high=128), integers((300, 72), "int8", low=-128, high=128)]
        for dtype in ("int32", "float32"):
            full = dtype != "int32" or variant not in NEEDS
            yield Case(
                "gemm",
                args,
                widened,
                {"out_dtype": dtype},
                dtype=dtype,
                plan={"matmul": variant},
                needs=NEEDS.get(variant, ()),
                full=full,
            )


def cases():
    for group in (
        shapes_and_batches,
        epilogues,
        vectors,
        portable_and_thin,
        tensor_cores,
        matrix_units,
        narrow_operands,
    ):
        yield from group()
