"""The digits example's training step, replayed against launched op by op."""

from pathlib import Path

import warploom as wl
from bench import Race, Row

DIGITS = Path(__file__).parents[2] / "examples/digits"


def training_step():
    images, labels = wl.load(DIGITS / "digits_images.npy")[:1437] / 16, wl.load(DIGITS / "digits_labels.npy")[:1437]
    w1, w2 = wl.random.normal((64, 96), seed=1) / 8, wl.random.normal((96, 10), seed=2) / 10
    b1, b2 = wl.zeros(96), wl.zeros(10)
    optimizer = wl.optim.AdamW([w1, b1, w2, b2], lr=0.02, weight_decay=0.1)

    def step():
        hidden = wl.gemm(images, w1, bias=b1, activation="relu")
        _, grad = wl.cross_entropy(wl.gemm(hidden, w2, bias=b2), labels)
        hidden_grad = wl.relu_backward(grad @ w2.T, hidden)
        optimizer.step([images.T @ hidden_grad, hidden_grad.sum(axis=0), hidden.T @ grad, grad.sum(axis=0)])
        return w1

    return step


def replay(machine):
    replayed, uncaptured = wl.capture(training_step()), training_step()
    for _ in range(10):
        replayed()
        uncaptured()
    return Race(replayed, {"uncaptured": uncaptured}, tolerance=0, counts_python=True)


def rows():
    yield Row("digits training step, replayed", replay, floor=2)
