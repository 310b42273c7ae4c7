"""The Python tutorial's matmul, a user's kernel on the tile layer, against the library's own on the same device."""

import runpy
from collections.abc import Iterator
from pathlib import Path

import torch

import warploom as wl
from bench import Machine, Race, Row

TUTORIAL = Path(__file__).parents[2] / "examples/tutorial/3_matmul.py"


def product(machine: Machine, size: int) -> Race:
    lower_triangle = runpy.run_path(str(TUTORIAL))["lower_triangle"]
    a, b = (machine.share(machine.randn((size, size), torch.float16)) for _ in range(2))
    peers = {"wl.matmul": lambda: a @ b.T}
    return Race(lambda: lower_triangle(a, b.T), peers, lambda: wl.tril(a @ b.T), flops=2 * size**3)


def rows() -> Iterator[Row]:
    yield Row("tutorial matmul f16 4096^3", product, (4096,), 0.8, 1, ("cuda",))
    yield Row("vulkan tutorial matmul f16 4096^3", product, (4096,), 0.8, 1, ("vulkan",))
