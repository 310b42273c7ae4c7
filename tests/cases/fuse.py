import numpy as np

import warploom as wl
from harness import Case, Tolerance, integers, normal

FEW_ROUNDINGS = Tolerance(16, scale="max", why="a few elementwise ops and a tree sum, of values near 1")


def case(label, function, args, **settings):
    """`function(xp, *args)` is fused with `xp` as Warploom, and is its own reference with `xp` as NumPy."""
    fused = wl.fuse(lambda *x: function(wl, *x))
    return Case(
        lambda *x: fused(*x),
        args,
        lambda *x: function(np, *x),
        tolerance=FEW_ROUNDINGS,
        name="fuse",
        label=label,
        **settings,
    )


def cases():
    x, row, column = normal((37, 260)), normal((260,)), normal((37, 1))
    yield case("chain", lambda xp, x, y, a: xp.tanh(x * y + 1) / (1 + xp.exp(-x)) - a * y, [x, row, 0.5])
    yield case("several", lambda xp, x, y: (x + y, xp.where(x > y, x, 0), x < 0), [x, column])
    yield case("dot", lambda xp, x, y: xp.sum(x * y, axis=-1), [x, row])
    yield case("columns", lambda xp, x, y, z, a: xp.mean((x - y) * z + a, axis=0), [x, row, column, 2])
    yield case("unaligned", lambda xp, x, y: xp.max(abs(x - y), axis=1), [normal((5, 1031)), normal((1031,))])
    yield case("mixed", lambda xp, x, y: xp.std(x * y), [x, normal((37, 260), "float16", layout="transposed")])
    yield case("count", lambda xp, x, a: (x > a).sum(), [integers((50001,)), 4])
    yield case("pairs", lambda xp, a, b: xp.sum((a - b) ** 2, axis=2), [normal((9, 1, 24)), normal((13, 24))])
    yield case("nearest", lambda xp, x, y: xp.argmin(abs(x - y), axis=1, keepdims=True), [x, column])
    many = [normal((3, 70), ("float32", "float16", "int16")[i % 3], layout="padded") for i in range(33)]
    yield case(
        "many_inputs", lambda xp, *x: (sum(x), x[0] * x[-1], x[1] > 0), many, dtype=("float32", "float32", "bool")
    )
    yield case("many_reduced", lambda xp, *x: xp.sum(sum(x), axis=1), many[:10])
    yield case("seven_inputs", lambda xp, *x: xp.var(sum(x), axis=0), [normal((11, 8))] * 7)
    yield from reusing_reductions()


def standardize(xp, x, weight, axis=-1):
    return (x - xp.mean(x, axis=axis, keepdims=True)) / xp.std(x, axis=axis, keepdims=True) * weight


def describe(xp, x, shift):
    """Several kinds of state in one stage, and results for elements and for lines."""
    top = xp.max(x, axis=1, keepdims=True)
    return x - top, xp.argmin(x, axis=1), xp.sum(x > 0, axis=1), xp.sum(xp.exp(x - top), axis=1) + shift


def reusing_reductions():
    for variant in ("registers", "shared", "portable"):
        plan = {"plan": {"fuse": variant}}
        yield case("standardize", standardize, [normal((5, 700)), normal((700,))], **plan)
        yield case("standardize", standardize, [normal((3, 1031), "bfloat16"), 2.0], full=True, **plan)
        yield case("describe", describe, [normal((5, 1031)), normal((5,))], **plan)
    cluster = {"fuse": "shared", "rows.cluster": 4}
    yield case("standardize", standardize, [normal((3, 20011)), normal((3, 1))], plan=cluster)
    for label, axis in [("columns", 0), ("images", (0, 2)), ("whole", None)]:
        arguments = [normal((6, 12, 20)), normal((12, 1))]
        yield case(label, lambda xp, x, w, axis=axis: standardize(xp, x, w, axis), arguments, full=label != "columns")
    yield case("complex", lambda xp, z: z - xp.mean(z) / xp.var(z), [normal((300,), "complex64")], full=True)
    yield case("ten_inputs", lambda xp, *x: standardize(xp, sum(x), 1), [normal((3, 70))] * 10, full=True)
