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
