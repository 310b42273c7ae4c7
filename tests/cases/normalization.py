import numpy as np

from harness import FLOATS, LAYOUTS, Case, Tolerance, normal

FORWARD = Tolerance(8, scale="max", why="two tree sums, a root and three products, of values near 1")
BACKWARD = Tolerance(16, scale="max", why="as the forward op, and a difference of such terms or a sum over the rows")
OPS = ("layer_norm", "rms_norm", "layer_norm_backward", "rms_norm_backward")


def mean(x):
    return x.sum(-1, keepdims=True) / x.shape[-1]


def normalized(x, eps, centred):
    deviation = x - mean(x) if centred else x
    scale = 1 / np.sqrt(mean(deviation**2) + eps)
    return deviation * scale, scale


def layer_norm(x, weight=1, bias=0, eps=1e-5):
    return normalized(x, eps, True)[0] * weight + bias


def rms_norm(x, weight=1, eps=1e-6):
    return normalized(x, eps, False)[0] * weight


def gradients(grad, x, weight, eps, centred):
    y, scale = normalized(x, eps, centred)
    pull, rows = grad * weight, tuple(range(x.ndim - 1))
    dx = scale * (pull - centred * mean(pull) - y * mean(pull * y))
    return dx, (grad * y).sum(rows), grad.sum(rows)


def layer_norm_backward(grad, x, weight, bias, eps=1e-5):
    return gradients(grad, x, weight, eps, True)


def rms_norm_backward(grad, x, weight, eps=1e-6):
    return gradients(grad, x, weight, eps, False)[:2]


def case(op, shape, dtype="float32", layout="contiguous", variant=None, numbers=None, full=False):
    args = [normal(shape, dtype, mean=1, layout=layout), *[normal(shape[-1:], dtype)] * (2 if "layer" in op else 1)]
    if op.endswith("backward"):
        args.insert(0, normal(shape, dtype))
    plan = ({op: variant} if variant else {}) | (numbers or {})
    return Case(op, args, globals()[op], tolerance=BACKWARD if "backward" in op else FORWARD, plan=plan, full=full)


def cases():
    for op in OPS:
        rare = op.startswith("rms")
        for variant in ("registers", "shared", "portable"):
            yield case(op, (5, 700), variant=variant, full=rare and variant != "registers")
            yield case(op, (9, 1031), "bfloat16", variant=variant, full=True)
        yield case(op, (3, 20011), "bfloat16", variant="shared", numbers={"rows.cluster": 4})
        yield case(op, (3, 577), "bfloat16", numbers={"reduce.coarse": 1}, full=True)
        for dtype in FLOATS:
            yield case(op, (2, 33, 10), dtype, full=True)
        for layout in LAYOUTS[1:]:
            yield case(op, (6, 5, 264), layout=layout, full=True)
        for shape in [(24,), (2, 70001), (0, 4), (4, 0)]:
            yield case(op, shape, full=True)
    for op in OPS[:2]:
        for shape in [(3, 5, 700), (200, 33), (2, 65535)]:
            yield case(op, shape, variant="host")
    yield Case("layer_norm", [normal((7, 48))], layer_norm, tolerance=FORWARD, plan={"layer_norm": "host"})
    yield Case("layer_norm", [normal((7, 1))], layer_norm, tolerance=FORWARD, full=True)
    yield Case("rms_norm", [normal((7, 48), "float16")], rms_norm, {"eps": 0.5}, FORWARD)
    yield Case("layer_norm", [normal((7, 48), "bfloat16"), normal((48,))], layer_norm, tolerance=FORWARD, full=True)
