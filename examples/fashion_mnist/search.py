"""Finds each Fashion-MNIST test image's ten nearest training images, and compares with a brute force in float64.

sudo apt install dataset-fashion-mnist
python examples/fashion_mnist/search.py
"""

import argparse
import gzip
import sys
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import warploom as wl

K = 10


def read_idx(path: Path, header_bytes: int, count: int) -> NDArray[np.uint8]:
    with gzip.open(path) as file:
        return np.frombuffer(file.read(header_bytes + count), np.uint8, offset=header_bytes)


def load(folder: Path, part: str, count: int) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    images = read_idx(folder / f"{part}-images-idx3-ubyte.gz", 16, count * 784).reshape(-1, 784)
    return images, read_idx(folder / f"{part}-labels-idx1-ubyte.gz", 8, count)


def brute_force(queries: NDArray[np.uint8], base: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Pixels are small whole numbers, so every sum here is exact, and so is adding the row's index to break ties."""
    rows = base.astype(np.float64)
    offsets = (rows**2).sum(1) + np.arange(len(rows)) / 2**16
    nearest = []
    for first in range(0, len(queries), 500):
        distances = offsets - 2.0 * queries[first : first + 500] @ rows.T
        best = np.argpartition(distances, K - 1)[:, :K]
        nearest.append(np.take_along_axis(best, np.take_along_axis(distances, best, 1).argsort(), 1))
    return np.concatenate(nearest)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"), help="the idx files")
    parser.add_argument("--rows", type=int, default=60000, help="training images to search")
    parser.add_argument("--queries", type=int, default=10000, help="test images to look up")
    parser.add_argument("--device", help="by default the best GPU, else cpu")
    arguments = parser.parse_args()
    if not arguments.data.is_dir():
        parser.error(f"{arguments.data} is missing: install Debian's dataset-fashion-mnist, or give --data")
    base, base_labels = load(arguments.data, "train", arguments.rows)
    queries, labels = load(arguments.data, "t10k", arguments.queries)

    index = wl.search.Index(base.astype(np.float32), "l2", device=arguments.device)
    start = time.perf_counter()
    _, indices = index.search(queries.astype(np.float32), K)
    nearest = indices.numpy()
    seconds = time.perf_counter() - start
    print(f"searched {len(base)} images for {len(queries)} on {index.device} in {seconds:.2f} s, compiling included")

    votes = (base_labels[nearest][..., None] == np.arange(10)).sum(1)
    print(f"their neighbours' vote names the right garment for {(votes.argmax(1) == labels).mean():.1%}")
    equal = (nearest == brute_force(queries, base)).all(1)
    print(f"the top {K} equal those of a float64 brute force for {equal.sum()} of {len(queries)}")
    sys.exit(0 if equal.all() else 1)


if __name__ == "__main__":
    main()
