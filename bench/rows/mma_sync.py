"""What a card without Hopper's instructions gets: our mma.sync plans, forced. The peers are not held back."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import torch

import warploom as wl
from bench import Machine, Race, Row
from bench.rows.conv import Layer, convolution
from bench.rows.matmul import cube, matmul
from bench.rows.search import knn


def forced(machine: Machine, plan: dict[str, str], setup: Callable[..., Race], *args: Any) -> Race:
    race = setup(machine, *args)

    def ours() -> Any:
        with wl.forced_plan(plan):
            return race.ours()

    return dataclasses.replace(race, ours=ours)


def product(machine: Machine, dtype: torch.dtype) -> Race:
    """Such a card runs the portable plan where `ampere` does not take the dtype."""
    x = wl.empty((4096, 4096), dtype=getattr(wl, str(dtype).removeprefix("torch.")))
    candidates = next(c.candidates for c in wl.explain(wl.matmul, x, x.T).choices if c.name == "matmul")
    return forced(machine, {"matmul": "ampere" if "ampere" in candidates else "portable"}, matmul, cube(4096, dtype))


def rows() -> Iterator[Row]:
    f16, cuda = torch.float16, ("cuda",)
    yield Row("mma.sync matmul f16 4096x4096x4096 nt", product, (f16,), 0.54, 0.65, cuda)
    yield Row("mma.sync matmul f32 4096x4096x4096 nt", product, (torch.float32,), 1.1, 1.4, cuda)
    conv = {"conv": "ampere"}, convolution, Layer((128, 128, 28, 28), 128, 3), f16, True, "forward"
    yield Row("mma.sync conv2d f16 channels-last 128x128x28x28, 128 of 3", forced, conv, 0.53, 0.65, cuda)
    search = {"knn": "filtered", "knn.filter": "ampere"}, knn, (1024, 1_000_000, 384), f16, 10, "dot", ""
    yield Row("mma.sync knn dot f16 1024x1000000x384 top 10", forced, search, 3.4, 7, cuda)
