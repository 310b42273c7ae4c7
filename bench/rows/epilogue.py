"""Products that end in a user's function, against the same ending as a second kernel."""

from collections.abc import Iterator

import torch
from torch.nn import functional

import warploom as wl
from bench import Machine, Race, Row

from .softmax import eager_and_compiled

GATED = wl.fuse(lambda total, gate: wl.swish(total) * gate)


def gated_product(machine: Machine, m: int, n: int, k: int) -> Race:
    tensors = [machine.randn(shape, torch.bfloat16) for shape in [(m, k), (n, k), (m, n)]]
    x, weight, gate = map(machine.share, tensors)
    peers = eager_and_compiled(lambda x, weight, gate: functional.silu(x @ weight.T) * gate, *tensors)
    return Race(lambda: wl.gemm(x, weight.T, epilogue=GATED, extra=(gate,)), peers, flops=2 * m * n * k)


def rows() -> Iterator[Row]:
    for sizes in [(8192, 4096, 4096), (16384, 3072, 768)]:
        yield Row(f"gemm bf16 {'x'.join(map(str, sizes))} with a gated epilogue", gated_product, sizes)
