import numpy as np

from harness import FLOATS, LAYOUTS, Case, Tolerance, integers, normal, precisely, uniform, values


def log_softmax(x, axis=-1):
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def softmax(x, axis=-1):
    return np.exp(log_softmax(x, axis))


def softmax_backward(grad, y, axis=-1):
    return y * (grad - (grad * y).sum(axis, keepdims=True))


def cross_entropy(logits, labels, reduction="mean", ignore_index=-100, axis=None):
    axis = min(1, logits.ndim - 1) if axis is None else axis
    logs = np.moveaxis(log_softmax(logits, axis), axis, -1)
    chosen = np.arange(logs.shape[-1]) == labels[..., None]
    counted = labels != ignore_index
    weight = counted / (counted.sum() if reduction == "mean" else 1)
    losses = -np.where(chosen, logs, 0).sum(-1) * weight
    grad = np.moveaxis((np.exp(logs) - chosen) * weight[..., None], -1, axis)
    return losses if reduction == "none" else losses.sum(), grad


def backward_scale(grad, y, axis=-1):
    return abs(y) * (abs(grad) + abs(grad * y).sum(axis, keepdims=True))


PROBABILITY = Tolerance(16, why="exp magnifies the rounding of x - max, which is up to 10 here")
LOGARITHM = Tolerance(4, scale="max", why="the rounding of x - max, and of a sum's logarithm")
BACKWARD = Tolerance(4, scale=backward_scale, why="a tree sum and a difference")
LOSS_AND_GRAD = (LOGARITHM, Tolerance(8, scale="max", why="a probability less 1 keeps its absolute error"))
REFERENCES = {each.__name__: each for each in (softmax, log_softmax, softmax_backward, cross_entropy)}
OPS = tuple(REFERENCES)


def case(op, shape, dtype="float32", axis=-1, layout="contiguous", variant=None, numbers=None, full=False):
    x = normal(shape, dtype, mean=3, layout=layout)
    settings = {"plan": ({op: variant} if variant else {}) | (numbers or {}), "full": full}
    reference = precisely(REFERENCES[op]) if dtype == "float64" else REFERENCES[op]
    if op == "softmax_backward":
        return Case(op, [x, uniform(shape, dtype)], reference, {"axis": axis}, BACKWARD, **settings)
    if op == "cross_entropy":
        labels = integers(tuple(np.delete(shape, axis)), "int64", high=shape[axis])
        return Case(op, [x, labels], reference, {"axis": axis}, LOSS_AND_GRAD, **settings)
    return Case(op, [x], reference, {"axis": axis}, PROBABILITY if op == "softmax" else LOGARITHM, **settings)


def every_variant():
    for op in OPS:
        for variant in ("registers", "shared", "portable"):
            yield case(op, (5, 700), variant=variant, full=op == "log_softmax" and variant != "registers")
            yield case(op, (9, 1031), "bfloat16", variant=variant, full=op != "cross_entropy")
        for variant in ("registers", "portable"):
            yield case(op, (3, 21, 20), axis=1, variant=variant, full=op not in ("softmax", "cross_entropy"))
        for cluster in (2, 8):
            for shape, dtype in [((5, 9000), "float32"), ((9, 20011), "bfloat16"), ((3, 40), "float64")]:
                yield case(op, shape, dtype, variant="shared", numbers={"softmax.cluster": cluster})
        for shape in [(3, 1), (3, 5), (3, 1024), (41, 127), (2, 37, 11)]:
            sampled = (op, shape) in {("softmax", (3, 5)), ("cross_entropy", (2, 37, 11))}
            yield case(op, shape, axis=1, numbers={"reduce.coarse": 1}, full=not sampled)


def every_shape():
    for op in OPS:
        for dtype in FLOATS:
            yield case(op, (33, 10), dtype, full=(op, dtype) != ("softmax", "float16"))
        for layout in LAYOUTS:
            for axis in (0, 2):
                yield case(op, (6, 5, 264), axis=axis, layout=layout, full=True)
        for shape, axis in [((7, 1), 1), ((1,), 0), ((2, 70001), 1), ((4100, 6), 0)]:
            yield case(op, shape, axis=axis, full=op != "softmax")
    for length in (31, 32, 33, 128, 129, 4096, 4100, 16384, 16388):
        yield case("softmax", (3, length), full=True)
    yield case("softmax", (0, 4))
    yield case("softmax", (4, 0))


def every_loss():
    labels = values([3, -100, 0, 9, 2, -100], "int32")
    for reduction in ("mean", "sum", "none"):
        yield Case("cross_entropy", [normal((6, 10)), labels], cross_entropy, {"reduction": reduction}, LOSS_AND_GRAD)
    images = [normal((2, 5, 4, 3)), integers((2, 4, 3), "uint8", high=5)]
    yield Case("cross_entropy", images, cross_entropy, {"ignore_index": 0, "reduction": "none"}, LOSS_AND_GRAD)


def cases():
    yield from every_variant()
    yield from every_shape()
    yield from every_loss()
