"""Trains a small convolutional network on Fashion-MNIST with Warploom alone, and tests it.

sudo apt install dataset-fashion-mnist
python examples/fashion_mnist/convnet.py
"""

import argparse
import gzip
import math
import time
from pathlib import Path

import numpy as np

import warploom as wl

BATCH = 128


def read_idx(path: Path, header_bytes: int) -> wl.Array:
    return wl.asarray(np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes))


def load(folder: Path, part: str) -> tuple[wl.Array, wl.Array]:
    images = wl.reshape(read_idx(folder / f"{part}-images-idx3-ubyte.gz", 16), (-1, 1, 28, 28))
    return images, read_idx(folder / f"{part}-labels-idx1-ubyte.gz", 8)


def initial_weights(shape: tuple[int, ...], seed: int) -> wl.Array:
    return wl.random.normal(shape, seed=seed) * math.sqrt(2 / math.prod(shape[1:]))


class Block:
    """A 3x3 convolution, 2x2 max pooling and ReLU. `backward` follows a call, and uses what that kept."""

    def __init__(self, channels: int, filters: int, seed: int) -> None:
        self.weights, self.bias = initial_weights((filters, channels, 3, 3), seed), wl.zeros(filters)

    def __call__(self, x: wl.Array) -> wl.Array:
        self.x, self.convolved = x, wl.conv2d(x, self.weights, self.bias, padding=1)
        self.y = wl.relu(wl.max_pool2d(self.convolved, 2))
        return self.y

    def backward(self, grad: wl.Array) -> tuple[wl.Array, list[wl.Array]]:
        """The gradients of the convolution's result, and of the parameters."""
        grad = wl.max_pool2d_backward(wl.relu_backward(grad, self.y), self.convolved, 2)
        return grad, [wl.conv2d_backward_weight(grad, self.x, self.weights.shape, padding=1), wl.sum(grad, (0, 2, 3))]


class Network:
    def __init__(self) -> None:
        self.first, self.second = Block(1, 32, seed=1), Block(32, 64, seed=2)
        self.weights, self.bias = initial_weights((10, 64 * 7 * 7), seed=3) / 4, wl.zeros(10)
        self.parameters = [array for layer in (self.first, self.second, self) for array in (layer.weights, layer.bias)]

    def __call__(self, images: wl.Array) -> wl.Array:
        self.features = wl.reshape(self.second(self.first(images / 255)), (images.shape[0], -1))
        return wl.gemm(self.features, self.weights.T, bias=self.bias)

    def backward(self, grad: wl.Array) -> list[wl.Array]:
        """The parameters' gradients, from those of the logits."""
        last = [grad.T @ self.features, wl.sum(grad, 0)]
        grad, second = self.second.backward(wl.reshape(grad @ self.weights, self.second.y.shape))
        _, first = self.first.backward(
            wl.conv2d_backward_input(grad, self.second.weights, self.second.x.shape, padding=1)
        )
        return first + second + last


def train(network: Network, images: wl.Array, labels: wl.Array, steps: int) -> None:
    optimizer = wl.optim.AdamW(network.parameters, weight_decay=0.05)
    batches = wl.asarray(np.random.default_rng(0).integers(images.shape[0], size=(steps, BATCH), dtype=np.int32))
    for step in range(steps):
        optimizer.lr = 4e-3 * min(10 * (step + 1) / steps, 1 - step / steps)
        loss, grad = wl.cross_entropy(network(wl.take(images, batches[step], 0)), wl.take(labels, batches[step], 0))
        optimizer.step(network.backward(grad))
        if (step + 1) % max(steps // 5, 1) == 0:
            print(f"step {step + 1:5}: loss {loss.item():.4f}", flush=True)


def accuracy(network: Network, images: wl.Array, labels: wl.Array) -> float:
    guesses = [wl.argmax(network(images[start : start + 500]), 1) for start in range(0, images.shape[0], 500)]
    return float(wl.mean(wl.concat(guesses) == labels))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"), help="the idx files")
    parser.add_argument("--steps", type=int, default=1500, help=f"of {BATCH} images each")
    parser.add_argument("--device", default=str(wl.default_device()))
    arguments = parser.parse_args()
    if not arguments.data.is_dir():
        parser.error(f"{arguments.data} is missing: install Debian's dataset-fashion-mnist, or give --data")

    wl.set_default_device(arguments.device)
    print(f"device: {wl.default_device()} ({wl.default_device().info.name})")
    training, test = load(arguments.data, "train"), load(arguments.data, "t10k")
    start = time.perf_counter()
    network = Network()
    train(network, *training, arguments.steps)
    print(f"test accuracy: {accuracy(network, *test):.2%}")
    print(f"time: {time.perf_counter() - start:.1f} s, with compiling")


if __name__ == "__main__":
    main()
