"""Factorisations beside PyTorch's, which on CUDA are cuSOLVER's and cuBLAS's. Residuals check the results."""

from collections.abc import Iterator
from typing import Any

import torch

import warploom as wl
from bench import Machine, Race, Row, relative_error

Shape = tuple[int, ...]


def is_near(got: wl.Array, want: wl.Array) -> bool:
    return relative_error(got, want) < 100 * wl.finfo(want.dtype).eps


def cholesky(machine: Machine, shape: Shape, dtype: torch.dtype) -> Race:
    root = machine.randn(shape, dtype)
    tensor = root @ root.mT / shape[-1] + torch.eye(shape[-1], dtype=dtype, device=root.device)
    x = machine.share(tensor)
    return Race(lambda: wl.linalg.cholesky(x), {"PyTorch": lambda: torch.linalg.cholesky_ex(tensor).L})


def solve(machine: Machine, shape: Shape, dtype: torch.dtype) -> Race:
    matrices, sides = machine.randn(shape, dtype), machine.randn((*shape[:-1], 4), dtype)
    a, b = machine.share(matrices), machine.share(sides)

    def check(x: wl.Array) -> bool:
        sizes = wl.linalg.matrix_norm(a) * wl.linalg.matrix_norm(x)
        return bool(wl.max(wl.linalg.matrix_norm(a @ x - b) / sizes) < 100 * wl.finfo(x.dtype).eps)

    peers = {"PyTorch": lambda: torch.linalg.solve_ex(matrices, sides).result}
    return Race(lambda: wl.linalg.solve(a, b), peers, check=check)


def qr(machine: Machine, shape: Shape, dtype: torch.dtype) -> Race:
    tensor = machine.randn(shape, dtype)
    x = machine.share(tensor)
    peers = {"PyTorch": lambda: torch.linalg.qr(tensor)}
    return Race(lambda: wl.linalg.qr(x), peers, check=lambda got: is_near(got.Q @ got.R, x))


def eigh(machine: Machine, shape: Shape, dtype: torch.dtype) -> Race:
    root = machine.randn(shape, dtype)
    tensor = root + root.mT
    x = machine.share(tensor)

    def check(got: Any) -> bool:
        return is_near((got.eigenvectors * got.eigenvalues[..., None, :]) @ got.eigenvectors.mT, x)

    return Race(lambda: wl.linalg.eigh(x), {"PyTorch": lambda: torch.linalg.eigh(tensor)}, check=check)


def svd(machine: Machine, shape: Shape, dtype: torch.dtype) -> Race:
    tensor = machine.randn(shape, dtype)
    x = machine.share(tensor)
    return Race(
        lambda: wl.linalg.svd(x, full_matrices=False),
        {"PyTorch": lambda: torch.linalg.svd(tensor, full_matrices=False)},
        check=lambda got: is_near((got.U * got.S[..., None, :]) @ got.Vh, x),
    )


def row(setup: Any, shape: Shape, dtype: torch.dtype = torch.float32, **targets: Any) -> Row:
    name = f"{setup.__name__} {'f32' if dtype == torch.float32 else 'f64'} {'x'.join(map(str, shape))}"
    return Row(name, setup, (shape, dtype), **targets)


def rows() -> Iterator[Row]:
    yield row(cholesky, (8192, 8192), floor=0.8, goal=1.8)
    yield row(cholesky, (8192, 8192), torch.float64, floor=0.6, goal=1.1)
    yield row(solve, (8192, 8192), floor=0.7, goal=1.5)
    yield row(solve, (8192, 8192), torch.float64, floor=0.6, goal=1.2)
    yield row(cholesky, (65536, 32, 32), floor=3, goal=8)
    yield row(solve, (65536, 32, 32), floor=2, goal=6)
    yield row(qr, (262144, 256), floor=1, goal=4)
    yield row(eigh, (16384, 16, 16), floor=1.5, goal=5)
    yield row(svd, (16384, 16, 16), floor=3, goal=12)
    yield row(eigh, (2048, 2048), floor=0.15, goal=1)
    yield row(svd, (2048, 2048), floor=0.7, goal=2)
    for setup in (cholesky, solve):
        for shape in [(1001, 1001), (32768, 33, 33), (262144, 3, 3)]:
            yield row(setup, shape)
    for setup in (qr, eigh, svd):
        yield row(setup, (501, 501))
