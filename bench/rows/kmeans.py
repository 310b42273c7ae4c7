"""One iteration of k-means, and then the labels of its centres."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

import warploom as wl
from bench import Machine, Race, Row, checked

# A row that is nearly as close to two centres may go to either.
TOLERANCE = 1e-2


def iterate(x: torch.Tensor, centres: torch.Tensor) -> torch.Tensor:
    labels = torch.addmm((centres * centres).sum(1), x, centres.T, alpha=-2).argmin(1)
    return torch.zeros_like(centres).index_add_(0, labels, x) / torch.bincount(labels, minlength=len(centres))[:, None]


def flashlib(x: torch.Tensor, start: torch.Tensor) -> Callable[[], Any]:
    """It multiplies float32 as tf32, and adds with atomics: it is neither exact nor repeatable."""
    from flashlib import flash_kmeans
    from flashlib.primitives.kmeans.triton.assign import euclid_assign_triton

    def call() -> Any:
        centres = flash_kmeans(x, len(start), max_iters=1, init_centroids=start, backend="triton")[1]
        euclid_assign_triton(x[None], centres[None], use_heuristic=True)
        return centres

    return checked(call, iterate(x, start), 5 * TOLERANCE)


def faiss(x: torch.Tensor, start: torch.Tensor) -> Callable[[], Any]:
    import faiss

    def call() -> Any:
        clustering = faiss.Kmeans(x.shape[1], len(start), niter=1, max_points_per_centroid=len(x))
        clustering.train(x.numpy(), init_centroids=start.numpy())
        clustering.assign(x.numpy())
        return clustering.centroids

    return checked(call, iterate(x, start), TOLERANCE)


def kmeans(machine: Machine, rows: int, dimension: int, k: int) -> Race:
    tensor = machine.randn((rows, dimension))
    start = tensor[:k].clone()
    x, init = machine.share(tensor), machine.share(start)
    name, challenger = ("FAISS", faiss) if machine.backend == "cpu" else ("FlashLib", flashlib)
    return Race(
        lambda: wl.search.kmeans(x, k, init=init, iterations=1)[0],
        {"PyTorch, the iteration alone": lambda: iterate(tensor, start)},
        tolerance=TOLERANCE,
        challengers={name: lambda: challenger(tensor, start)},
    )


def rows() -> Iterator[Row]:
    yield Row("kmeans f32 1048576x128, 1024 centres", kmeans, (1 << 20, 128, 1024), floor=3, goal=6)
    yield Row("kmeans f32 1000003x30, 100 centres", kmeans, (1_000_003, 30, 100))
    yield Row("kmeans f32 30000x64, 100 centres", kmeans, (30_000, 64, 100), backends=("cpu",))
