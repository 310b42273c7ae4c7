"""The optimizers' formulas in float64, with the keywords that tests use."""

import numpy as np


class Reference:
    """One parameter. `weight` is its value."""

    def __init__(self, name, weight, lr, weight_decay=0.0, momentum=0.0):
        self.name, self.lr, self.weight_decay, self.momentum = name, lr, weight_decay, momentum
        self.weight = np.array(weight, np.float64)
        self.mean = self.square = 0.0
        self.count = 0

    def step(self, grad):
        if grad is not None:
            self.count += 1
            self.weight = self.weight - self.lr * getattr(self, self.name.lower())(np.asarray(grad, np.float64))

    def sgd(self, grad):
        self.mean = self.momentum * self.mean + grad + self.weight_decay * self.weight
        return self.mean

    def adam(self, grad):
        return self._adaptive(grad + self.weight_decay * self.weight, 1e-8)

    def adamw(self, grad):
        return self._adaptive(grad, 1e-8) + self.weight_decay * self.weight

    def rmsprop(self, grad):
        grad = grad + self.weight_decay * self.weight
        self.square = 0.99 * self.square + 0.01 * grad**2
        return grad / (np.sqrt(self.square) + 1e-8)

    def adagrad(self, grad):
        grad = grad + self.weight_decay * self.weight
        self.square = self.square + grad**2
        return grad / (np.sqrt(self.square) + 1e-10)

    def lamb(self, grad):
        update = self._adaptive(grad, 1e-6) + self.weight_decay * self.weight
        norms = np.linalg.norm(np.ravel(self.weight)), np.linalg.norm(np.ravel(update))
        return update * (norms[0] / norms[1] if all(norms) else 1.0)

    def _adaptive(self, grad, eps):
        self.mean = 0.9 * self.mean + 0.1 * grad
        self.square = 0.999 * self.square + 0.001 * grad**2
        return self.mean / (1 - 0.9**self.count) / (np.sqrt(self.square / (1 - 0.999**self.count)) + eps)


def assert_follows(got, want, steps, dtype=np.float32):
    """Each step rounds the weight once; its update is far smaller, and adds as much again at most."""
    got = got.numpy() if hasattr(got, "numpy") else got
    np.testing.assert_allclose(
        got, want, rtol=0, atol=(steps + 1) * np.finfo(dtype).eps * np.max(np.abs(want), initial=0)
    )
