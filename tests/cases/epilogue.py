import numpy as np

import warploom as wl
from harness import Case, Tolerance, integers, normal, windows
from harness.devices import has_matrix_units

LAST = "channels_last"
ONE_ROUNDING = Tolerance(32, scale="max", why="a sum of a few hundred products, and three more operations")
TWO_ROUNDINGS = Tolerance(1, scale="max", of="float16", why="the sum is stored as float16 before the epilogue")
NEEDS = {"hopper": "warpgroup_mma", "halo": "warpgroup_mma", "mma": has_matrix_units}


def ending(xp):
    """Of a value for each element, for each row and for each column, and a number."""
    return lambda total, whole, keep, scale, leak: xp.where(keep, total * scale, leak * total) + whole


def settings(op, variant, numbers):
    plan = ({op: variant} if variant else {}) | numbers
    return {"label": "epilogue", "plan": plan, "needs": NEEDS.get(variant, ())}


def product(batch, m, k, n, dtype, variant=None, layout="contiguous", full=False, **numbers):
    def ours(a, b, bias, *extra):
        return wl.gemm(a, b, bias=bias, activation="relu", epilogue=ending(wl), extra=extra)

    def reference(a, b, bias, *extra):
        return ending(np)(np.maximum(a @ b + bias, 0), *extra)

    extra = [normal((*batch, m, n), dtype, layout=layout), normal((m, 1), "bool"), integers((n,), "int8"), 0.25]
    args = [normal((*batch, m, k), dtype), normal((k, n), dtype), normal((n,), dtype), *extra]
    plan = {f"matmul.{name}": value for name, value in numbers.items()}
    return Case(ours, args, reference, {}, ONE_ROUNDING, name="gemm", full=full, **settings("matmul", variant, plan))


def convolution(shape, filters, size, dtype, variant, layout=LAST, groups=1, tolerance=ONE_ROUNDING, **numbers):
    options = {"padding": size // 2, "groups": groups}

    def ours(x, w, bias, *extra):
        return wl.conv2d(x, w, bias, activation="relu", epilogue=ending(wl), extra=extra, **options)

    def reference(x, w, bias, *extra):
        return ending(np)(np.maximum(windows.conv(x, w, bias, **options), 0), *extra)

    w = normal((filters, shape[1] // groups, size, size), dtype)
    whole = normal((shape[0], filters, *shape[2:]), dtype, layout=layout)
    extra = [whole, normal((shape[0], 1, 1, shape[3]), "bool"), normal((filters, 1, 1)), 0.25]
    args = [normal(shape, dtype, layout=layout), w, normal(filters, dtype), *extra]
    plan = {f"conv.{name}": value for name, value in numbers.items()}
    full = variant not in ("portable", "mma", "halo") or bool(numbers)
    return Case(ours, args, reference, {}, tolerance, name="conv2d", full=full, **settings("conv", variant, plan))


def cases():
    yield product((2, 3), 9, 20, 12, "float32")
    yield product((), 70, 40, 52, "float32", "portable", "transposed")
    yield product((), 70, 600, 52, "float16", "portable", full=True, parts=3)
    yield product((), 3, 200, 90, "float32", "thin", full=True)
    yield product((), 5, 0, 7, "float64", full=True)
    for variant in ("mma", "hopper"):
        yield product((2,), 150, 72, 136, "bfloat16" if variant == "hopper" else "float16", variant)
        yield product((), 131, 64, 77, "float16", variant, "transposed", full=True)
    for variant in ("portable", "mma", "hopper", "halo"):
        yield convolution((3, 16, 9, 12), 24, 3, "float16", variant)
    for variant in ("portable", "strips", "hopper", "direct"):
        yield convolution((3, 8, 9, 12), 8, 3, "float32", variant, "contiguous", groups=8 if variant == "direct" else 1)
    yield convolution((3, 32, 9, 12), 6, 3, "float16", "portable", groups=2, parts=3)
    yield convolution((3, 10, 5, 6), 14, 1, "float32", "pointwise", "contiguous", groups=2)
    yield convolution((2, 8, 19, 10), 8, 3, "float16", "rolling", groups=8, tolerance=TWO_ROUNDINGS)
