"""The vulkan back end, against the vendor's libraries and our own CUDA kernels on the same card."""

import dataclasses
from collections.abc import Iterator

import torch

import warploom as wl
from bench import Row
from bench.rows import conv, fft, matmul, optim, portable, search, streaming


def on_vulkan(row: Row, floor: float | None = None, goal: float | None = None) -> Row:
    return dataclasses.replace(row, name=f"{row.name}, vulkan", floor=floor, goal=goal, backends=("vulkan",))


def product(shape: matmul.Shape) -> Row:
    return Row(f"matmul {shape}", matmul.matmul, (shape,))


def rows() -> Iterator[Row]:
    f16, f32 = torch.float16, torch.float32
    yield on_vulkan(product(matmul.cube(4096, f16)), 0.4, 0.55)
    yield on_vulkan(product(matmul.cube(4096, f32)), 0.9, 1.2)
    yield on_vulkan(conv.row(conv.Layer((128, 128, 28, 28), 128, 3), f16, True), 0.3, 0.5)
    yield on_vulkan(search.knn_row((1024, 1_000_000, 384), f16), 2.2, 4)
    yield on_vulkan(fft.row("fft", (65536, 1024), torch.complex64), 0.95, 1.0)
    yield on_vulkan(fft.row("fft", (4, 2**24), torch.complex64), 0.8, 1.0)
    yield on_vulkan(Row("one call: add of 1,024", streaming.one_call), 1, 3)
    for name, op, operands in [*portable.OPS, ("softmax", wl.softmax, 1)]:
        yield on_vulkan(
            Row(f"{name} f32 16384x16384", portable.against_cuda, (op, portable.SQUARE, operands)), 0.95, 0.99
        )
        yield on_vulkan(Row(f"{name} f32 16381x16387", portable.against_cuda, (op, portable.ODD, operands)))
    for name in ("AdamW", "SGD", "RMSprop", "Adagrad", "LAMB"):
        yield on_vulkan(Row(f"wl.optim.{name} f32 GPT-2", optim.against_cuda, (name, name == "LAMB")), 0.95, 0.99)

    for shape in (
        matmul.cube(4096, torch.bfloat16),
        matmul.Shape(4095, 4097, 4099, dtype=f16),
        matmul.Shape(4096, 4096, 4096, "nn", dtype=f16),
        matmul.cube(1024, f16),
    ):
        yield on_vulkan(product(shape))
    yield on_vulkan(conv.row(conv.Layer((127, 136, 27, 29), 120, 3), f16, True))
    yield on_vulkan(fft.row("fft", (65536, 1009), torch.complex64))
