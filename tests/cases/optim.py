"""Two steps of each optimizer, so that its kernels reach every compiler. tests/ops/test_optim.py goes further."""

import numpy as np

import warploom as wl
from harness import FLOATS, Case, Tolerance, normal, uniform
from harness.optimizers import Reference

SETTINGS = {"lr": 0.01, "weight_decay": 0.01}
TWO_STEPS = Tolerance(4, scale="max", why="each step rounds the weight once, and its update is far smaller")


def case(name, dtype, max_grad_norm=None, layout="contiguous", **settings):
    options = SETTINGS | ({"momentum": 0.9} if name == "SGD" else {})

    def train(weights, *steps):
        optimizer = getattr(wl.optim, name)(weights, **options)
        for grads in steps:
            optimizer.step(grads, max_grad_norm=max_grad_norm)
        return tuple(weights)

    def reference(weights, *steps):
        references = [Reference(name, weight, **options) for weight in weights]
        for grads in steps:
            norm = np.sqrt(sum(np.sum(grad**2) for grad in grads))
            for parameter, grad in zip(references, grads):
                parameter.step(grad * min(1, (max_grad_norm or np.inf) / (norm + 1e-6)))
        return tuple(parameter.weight for parameter in references)

    shapes = [(70, 67), (5,)]
    weights = [normal(shape, dtype, layout=layout) for shape in shapes]
    # Gradients stay clear of the decay, where cancelling would magnify an adaptive update's error.
    # They differ between the steps, and only the first is clipped: an adaptive update is blind to a common factor.
    steps = [[uniform(shape, dtype, low=low, high=2 * low) for shape in shapes] for low in (1, 0.25)]
    label = "clipped" if max_grad_norm else ""
    return Case(
        train,
        [weights, *steps],
        reference,
        tolerance=TWO_STEPS,
        mutates=[0],
        name=f"optim.{name}",
        label=label,
        **settings,
    )


def cases():
    for name in ("SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "LAMB"):
        for dtype in FLOATS:
            yield case(name, dtype, full=dtype != "float32" and (name, dtype) != ("AdamW", "bfloat16"))
    yield case("AdamW", "float32", max_grad_norm=60.0)
    yield case("LAMB", "float32", layout="strided", full=True)
