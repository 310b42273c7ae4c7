"""What a transformer needs beside attention and the norms: products of narrow operands, Muon, and a whole BERT."""

import runpy
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

import warploom as wl
import warploom.torch
from bench import Machine, Race, Row, relative_error

bf16 = torch.bfloat16


def tinygemm(x: torch.Tensor, lines: int) -> Callable[[], Any]:
    """PyTorch's int4 product, on weights of its own of the same shape."""
    codes = torch.randint(256, (lines, x.shape[1] // 2), dtype=torch.uint8, device=x.device)
    packed = torch._convert_weight_to_int4pack(codes, 8)
    factors = torch.rand(x.shape[1] // 128, lines, 2, dtype=bf16, device=x.device)
    return lambda: torch._weight_int4pack_mm(x, packed, 128, factors)


def quantized(machine: Machine, format: str, m: int, n: int, k: int) -> Race:
    left = machine.randn((m, k), bf16)
    x, q = machine.share(left), wl.quant.quantize(machine.share(machine.randn((n, k), bf16)), format)
    widened = torch.from_dlpack(wl.quant.dequantize(q))
    peers = {"cuBLAS, bfloat16": lambda: left @ widened.T}
    if format == "int4" and m <= 16 and k % 128 == 0:
        peers["tinygemm"] = tinygemm(left, n)
    return Race(lambda: wl.quant.matmul(x, q), peers, **({"bytes": q.nbytes} if m <= 32 else {"flops": 2 * m * n * k}))


def int4_on_cpu(machine: Machine, n: int, k: int) -> Race:
    x, q = machine.share(machine.randn((1, k))), wl.quant.quantize(machine.share(machine.randn((n, k))), "int4")
    widened = wl.quant.dequantize(q)
    return Race(lambda: wl.quant.matmul(x, q), {"our float32": lambda: x @ widened.T}, bytes=q.nbytes)


def one_row(machine: Machine, dtype: torch.dtype, n: int, k: int) -> Race:
    left, right = machine.randn((1, k), dtype), machine.randn((n, k), bf16)
    x, w = machine.share(left), machine.share(right)
    return Race(lambda: x @ w.T, {"PyTorch": lambda: left @ right.to(dtype).T}, bytes=w.nbytes)


def eight_bits(machine: Machine, dtype: torch.dtype, m: int, n: int, k: int) -> Race:
    left, right = ((machine.randn((lines, k)) * 20).to(dtype) for lines in (m, n))
    a, b, one = machine.share(left), machine.share(right), torch.ones((), device=machine.torch_device)
    if dtype == torch.int8:
        peer, result = lambda: torch._int_mm(left, right.T), wl.int32
    else:
        peer, result = lambda: torch._scaled_mm(left, right.T, one, one, out_dtype=bf16), wl.bfloat16
    return Race(lambda: wl.gemm(a, b.T, out_dtype=result), {"cuBLASLt": peer}, flops=2 * m * n * k)


def muon(machine: Machine) -> Race:
    start = [machine.randn(shape) / 50 for shape in [(768, 2304), (768, 768), (768, 3072), (3072, 768)] * 12]
    ours, theirs = [x.clone() for x in start], [x.clone() for x in start]
    for own, other in zip(ours, theirs):
        own.grad = other.grad = machine.randn(own.shape)
    optimizer, peer = warploom.torch.Muon(ours), torch.optim.Muon(theirs)

    def check(_: object) -> bool:
        peer.step()
        return all(relative_error(x - first, y - first) < 0.05 for x, y, first in zip(ours, theirs, start))

    return Race(optimizer.step, {"PyTorch": peer.step}, check=check)


def bert(machine: Machine, batch: int, tokens: int) -> Race:
    """BERT-base as the search example has it, with random weights. The peer is the same steps in PyTorch."""
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/transformers/bert.py"))
    width, heads, layers = 768, 12, [f"encoder.layer.{n}" for n in range(12)]
    shapes = {
        f"embeddings.{name}_embeddings": (rows, width)
        for name, rows in [("word", 30522), ("position", 512), ("token_type", 2)]
    }
    for layer in layers:
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            shapes[f"{layer}.attention.{name}"] = (width, width)
        shapes |= {f"{layer}.intermediate.dense": (4 * width, width), f"{layer}.output.dense": (width, 4 * width)}
    w = {f"{name}.weight": machine.randn(shape, bf16) / 50 for name, shape in shapes.items()}
    w |= {f"{name}.bias": machine.randn(shape[0], bf16) / 50 for name, shape in shapes.items()}
    for name in ["embeddings", *(f"{layer}.{part}" for layer in layers for part in ("attention.output", "output"))]:
        w |= {
            f"{name}.LayerNorm.{kind}": machine.randn(width, bf16) / 50 + (kind == "weight")
            for kind in ("weight", "bias")
        }
    config = {"num_hidden_layers": len(layers), "num_attention_heads": heads, "layer_norm_eps": 1e-12}
    model = example["Bert"](config, {name: machine.share(x) for name, x in w.items()})
    w = {name: torch.from_dlpack(x) for name, x in model.weights.items()}
    ids = torch.randint(30522, (batch, tokens), device=machine.torch_device)

    def linear(name: str, x: torch.Tensor) -> torch.Tensor:
        return functional.linear(x, w[f"{name}.weight"], w[f"{name}.bias"])

    def norm(name: str, x: torch.Tensor) -> torch.Tensor:
        return functional.layer_norm(x, (width,), w[f"{name}.LayerNorm.weight"], w[f"{name}.LayerNorm.bias"], 1e-12)

    def peer() -> torch.Tensor:
        words, places, kinds = (
            w[f"embeddings.{name}_embeddings.weight"] for name in ("word", "position", "token_type")
        )
        x = norm("embeddings", words[ids] + (places[:tokens] + kinds[0]))
        for layer in layers:
            qkv = linear(f"{layer}.attention.self", x).view(batch, tokens, 3, heads, -1).permute(2, 0, 3, 1, 4)
            mixed = functional.scaled_dot_product_attention(*qkv).transpose(1, 2).reshape(x.shape)
            x = norm(f"{layer}.attention.output", x + linear(f"{layer}.attention.output.dense", mixed))
            hidden = functional.gelu(linear(f"{layer}.intermediate.dense", x))
            x = norm(f"{layer}.output", x + linear(f"{layer}.output.dense", hidden))
        return x

    shared = machine.share(ids)
    # Each side rounds to bfloat16 about a hundred times on the way.
    return Race(lambda: model(shared), {"PyTorch": peer}, tolerance=0.04)


def rows() -> Iterator[Row]:
    for m, floor, goal in [(1, 1.15, 1.45), (16, 2.7, 3.8), (128, None, None), (4096, 0.8, 1.0)]:
        yield Row(f"int4 weights 28672x8192, {m} rows", quantized, ("int4", m, 28672, 8192), floor, goal)
    yield Row("int4 weights 4099x4104, 3 rows", quantized, ("int4", 3, 4099, 4104))
    yield Row("int8 weights 28672x8192, 1 row", quantized, ("int8", 1, 28672, 8192))
    yield Row("gemm float8 8192x8192x8192", eight_bits, (torch.float8_e4m3fn, 8192, 8192, 8192), 0.85, 1.1, ("cuda",))
    yield Row("gemm int8 8192x8192x8192", eight_bits, (torch.int8, 8192, 8192, 8192), 0.9, 1.4)
    yield Row(
        "one f32 row times bf16 28672x8192",
        one_row,
        (torch.float32, 28672, 8192),
        note="weak spot: PyTorch copies the matrix",
    )
    yield Row("Muon f32 GPT-2's 48 matrices", muon, (), 4, 8)
    yield Row("BERT-base forward bf16 32x512", bert, (32, 512), 1.15, 1.4)
    yield Row("cpu one row times bf16 50257x768", one_row, (bf16, 50257, 768), 0.7, 1.1, ("cpu",))
    yield Row("cpu one row times int4 50257x768", int4_on_cpu, (50257, 768), 1.5, 4, ("cpu",))
