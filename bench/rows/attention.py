"""Attention, against the fastest of PyTorch's fused kernels."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import warploom as wl
from bench import Machine, Race, Row


class Layer(NamedTuple):
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    size: int
    causal: bool = False

    def __str__(self) -> str:
        tokens = f"{self.queries} of {self.keys}" if self.queries != self.keys else self.keys
        grouped = f", {self.key_heads} key heads" if self.key_heads != self.heads else ""
        return f"{self.batch}x{self.heads}x{tokens}x{self.size}{grouped}{', causal' if self.causal else ''}"


def race(machine: Machine, layer: Layer, dtype: torch.dtype, backward: bool) -> Race:
    query_shape = (layer.batch, layer.heads, layer.queries, layer.size)
    key_shape = (layer.batch, layer.key_heads, layer.keys, layer.size)
    grad, *inputs = (machine.randn(shape, dtype) for shape in (query_shape, query_shape, key_shape, key_shape))
    arrays = [machine.share(tensor) for tensor in (grad, *inputs)]
    leaves = [tensor.clone().requires_grad_(backward) for tensor in inputs]

    def peer(backend: SDPBackend) -> Callable[[], Any]:
        def forward() -> torch.Tensor:
            with sdpa_kernel(backend):
                return torch.nn.functional.scaled_dot_product_attention(
                    *leaves, is_causal=layer.causal, enable_gqa=True
                )

        if not backward:
            return forward
        out = forward()
        return lambda: torch.autograd.grad(out, leaves, grad, retain_graph=True)

    peers = {"FlashAttention-2": peer(SDPBackend.FLASH_ATTENTION)}
    if machine.backend != "cpu":
        peers["cuDNN"] = peer(SDPBackend.CUDNN_ATTENTION)
    flops = 4 * grad.numel() * layer.keys // (2 if layer.causal else 1)
    if not backward:
        return Race(lambda: wl.attention(*arrays[1:], causal=layer.causal), peers, flops=flops)
    results = wl.attention(*arrays[1:], causal=layer.causal, return_lse=True)
    return Race(lambda: wl.attention_backward(*arrays, *results, causal=layer.causal), peers, flops=5 * flops // 2)


def rows() -> Iterator[Row]:
    long, bf16, cuda = Layer(4, 16, 16, 4096, 4096, 128), torch.bfloat16, ("cuda",)
    for layer, floor, goal in [
        (long, 0.9, 1.12),
        (Layer(2, 32, 8, 8192, 8192, 128, True), 0.9, 1.12),
        (Layer(32, 12, 12, 512, 512, 64), 0.85, 1.1),
    ]:
        yield Row(f"attention bf16 {layer}", race, (layer, bf16, False), floor, goal, cuda)
        yield Row(f"attention_backward bf16 {layer}", race, (layer, bf16, True), 0.7, 1.05, cuda)
    for layer in (Layer(16, 32, 8, 1, 8192, 128), Layer(1, 32, 8, 1, 65536, 128)):
        yield Row(f"attention bf16 {layer}", race, (layer, bf16, False), 0.95, 1.04, cuda)
    for layer in (Layer(3, 10, 10, 1999, 1999, 80, True), long._replace(size=64), long._replace(batch=2, size=256)):
        yield Row(f"attention bf16 {layer}", race, (layer, bf16, False), backends=cuda)
    yield Row(f"vulkan attention f16 {long}", race, (long, torch.float16, False), 0.22, 0.45, ("vulkan",))
    small = Layer(2, 12, 12, 512, 512, 64)
    yield Row(f"cpu attention f32 {small}", race, (small, torch.float32, False), 0.6, 1.1, ("cpu",))
    for layer in (Layer(1, 9, 3, 999, 999, 80, True), Layer(1, 32, 8, 1, 4096, 128)):
        yield Row(f"cpu attention f32 {layer}", race, (layer, torch.float32, False), backends=("cpu",))
