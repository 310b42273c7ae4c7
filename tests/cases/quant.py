"""Products with weights that their format holds exactly, so that the reference needs no quantizer."""

import numpy as np

import warploom as wl
from harness import Case, Tolerance, integers, normal, values
from harness.devices import has_matrix_units

from .matmul import gemm, gemm_scale

# The least and the greatest code of each, in units of a group's scale.
RANGES = {"int4": (-6, 9), "int8": (-127, 127), "q4_0": (-8, 7), "q8_0": (-127, 127)}
SUM = "a float32 sum of exact products, which a matrix unit truncates"


def exact_weights(format, shape, dtype, group_size):
    random = np.random.default_rng(shape)
    least, greatest = RANGES[format]
    codes = random.integers(least, greatest + 1, shape)
    codes[:, ::group_size], codes[:, 1::group_size] = least, greatest
    scales = 2.0 ** random.integers(-9, -5, (shape[0], -(-shape[1] // group_size)))
    return values(codes * scales.repeat(group_size, 1)[:, : shape[1]], dtype)


def product(
    format, m, n, k, dtype="bfloat16", variant=None, group_size=32, plan=None, full=False, layout="contiguous", **kwargs
):
    def ours(x, w, out=None, **options):
        return wl.quant.matmul(x, wl.quant.quantize(w, format, group_size), out=out, **options)

    return Case(
        ours,
        [
            normal((*np.atleast_1d(m).tolist(), k), dtype, layout=layout),
            exact_weights(format, (n, k), dtype, group_size),
        ],
        lambda x, w, **options: gemm(x, w.T, **options),
        kwargs,
        Tolerance(8, lambda x, w, **options: gemm_scale(x, w.T, **options), why=SUM),
        dtype=kwargs.get("out_dtype", dtype),
        plan=({"quant.matmul": variant} if variant else {}) | (plan or {}),
        needs=[has_matrix_units] if variant in ("mma", "thin_mma") else [],
        full=full,
        name="quant.matmul",
        label=f"{format}-{group_size}",
    )


def round_trip(format, shape, dtype, group_size=32, full=False):
    def ours(w):
        return wl.quant.dequantize(wl.quant.quantize(w, format, group_size))

    weights = exact_weights(format, shape, dtype, group_size)
    return Case(ours, [weights], lambda w: w, name="quant.dequantize", label=format, full=full)


def cases():
    for format in RANGES:
        yield round_trip(format, (9, 150), "bfloat16", full=format not in ("int4", "q8_0"))
        yield round_trip(format, (3, 512), "float32", full=True)
    yield round_trip("int8", (5, 75), "float16", 1000, full=True)
    ids = integers((2, 3), "int64", low=-7, high=7)
    yield Case(
        lambda w, ids: wl.quant.take(wl.quant.quantize(w, "int4", 32), ids),
        [exact_weights("int4", (7, 40), "float16", 32), ids],
        lambda w, ids: w[ids],
        name="quant.take",
        full=True,
    )

    for variant, rows in [("host", 6), ("thin", 3), ("thin_mma", 11), ("mma", 70), ("panels", 9)]:
        yield product("int4", rows, 45, 326, variant=variant, group_size=128, bias=normal((45,)))
        yield product("int8", 1, 70, 512, "float16", variant, 64, full=variant != "thin_mma")
        yield product("q4_0", (2, rows), 33, 160, "float16", variant, full=True, layout="transposed")
        ending = {"c": normal((rows, 20)), "alpha": 0.5, "activation": "relu", "out_dtype": "float32"}
        yield product("q8_0", rows, 20, 1120, variant=variant, full=True, **ending)
        yield product("int4", rows, 17, 75, variant=variant, group_size=75, full=True)
    for variant in ("host", "thin", "panels"):
        yield product("int4", 1, 130, 1024, "float32", variant, 256, full=True)
    yield product(
        "int4", 2, 40, 1100, variant="thin", plan={"quant.lines": 4, "quant.words": 4, "quant.team": 128}, full=True
    )
    yield product("int4", 16, 70, 1024, variant="thin_mma", plan={"quant.line_blocks": 4, "quant.warps": 8})
    yield product("int4", 9, 101, 512, variant="thin_mma", plan={"quant.line_blocks": 3})
    yield product("int4", 40, 70, 512, variant="thin_mma", plan={"quant.line_blocks": 2, "quant.warps": 2}, full=True)
    yield product("int4", 20, 70, 1024, variant="mma", plan={"matmul.parts": 2, "quant.pipeline": 162}, full=True)
    yield product("int4", (), 20, 64, full=True)
    yield product("int4", 0, 20, 64, full=True)
    yield product("int4", 3, 20, 0, full=True, bias=normal((20,)))
