"""Matrix products against cuBLAS."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch

import warploom as wl
from bench import Machine, Race, Row

bf16, f16, f32, f64 = torch.bfloat16, torch.float16, torch.float32, torch.float64
SHORT_NAMES = {bf16: "bf16", f16: "f16", f32: "f32", f64: "f64", torch.complex64: "c64", torch.complex128: "c128"}


class Shape(NamedTuple):
    """`form` has a letter for each operand: n if it is row-major, t if it is a transposed view."""

    m: int
    n: int
    k: int
    form: str = "nt"
    batch: int = 1
    dtype: torch.dtype = bf16

    def __str__(self) -> str:
        batch = f"{self.batch} of " if self.batch > 1 else ""
        return f"{SHORT_NAMES[self.dtype]} {batch}{self.m}x{self.n}x{self.k} {self.form}"

    def operands(self, machine: Machine) -> tuple[torch.Tensor, torch.Tensor]:
        def make(rows: int, columns: int, letter: str) -> torch.Tensor:
            batch = (self.batch,) if self.batch > 1 else ()
            if letter == "n":
                return machine.randn((*batch, rows, columns), self.dtype)
            return machine.randn((*batch, columns, rows), self.dtype).mT

        return make(self.m, self.k, self.form[0]), make(self.k, self.n, self.form[1])


# Forward passes are nt, gradients of inputs nn, and gradients of weights tn.
MODELS = {
    "square": [Shape(size, size, size) for size in (512, 1024, 2048, 3072, 6144)]
    + [Shape(4096, 4096, 4096, form) for form in ("nn", "tn", "tt")],
    "GPT-2": [
        Shape(8192, 2304, 768),
        Shape(8192, 768, 768),
        Shape(8192, 3072, 768),
        Shape(8192, 768, 3072),
        Shape(8192, 768, 2304, "nn"),
        Shape(3072, 768, 8192, "tn"),
        Shape(768, 768, 8192, "tn"),
        Shape(8192, 50304, 768),
    ],
    "Llama 3 8B": [
        Shape(4096, 6144, 4096),
        Shape(4096, 14336, 4096),
        Shape(4096, 4096, 14336, "nn"),
        Shape(14336, 4096, 4096, "tn"),
        Shape(512, 14336, 4096),
        Shape(256, 4096, 4096),
        Shape(128, 4096, 14336),
        Shape(64, 28672, 4096),
        Shape(16, 6144, 4096),
        Shape(8, 4096, 14336),
        Shape(1, 14336, 4096),
        Shape(32, 128256, 4096),
    ],
    "Llama 3 70B": [Shape(2048, 10240, 8192), Shape(32, 8192, 28672, "nn")],
    "BERT and ViT": [
        Shape(4096, 4096, 1024, dtype=f16),
        Shape(4096, 1024, 4096, "tt", dtype=f16),
        Shape(12608, 3072, 768, dtype=f16),
        Shape(12608, 768, 3072, dtype=f16),
    ],
    "attention": [
        Shape(1024, 1024, 64, batch=96),
        Shape(1024, 64, 1024, "nn", batch=96),
        Shape(2048, 2048, 128, batch=32),
        Shape(2048, 128, 2048, "tn", batch=32),
        Shape(128, 128, 64, batch=1024),
    ],
    "experts and adapters": [Shape(512, 1408, 2048, batch=16), Shape(8192, 16, 4096), Shape(8192, 4096, 16)],
    "ResNet-50": [Shape(200704, 256, 64, dtype=f16), Shape(50176, 128, 512, dtype=f16)],
}
# cuBLAS takes slower kernels for these, so they are counted apart.
ODD = [
    Shape(8192, 50257, 768),
    Shape(8192, 768, 50257, "nn"),
    Shape(4095, 4097, 4099),
    Shape(1000, 1001, 1002, "nn"),
    Shape(197, 197, 64, batch=768, dtype=f16),
    Shape(197, 64, 197, "nn", batch=768, dtype=f16),
]


def padded(machine: Machine, shape: Shape) -> Callable[[], torch.Tensor]:
    """cuBLAS on the next sizes that it likes, as for a user who has padded the operands beforehand."""
    m, n, k = (size + -size % (64 if size > 2048 else 8) for size in shape[:3])
    left, right = shape._replace(m=m, n=n, k=k).operands(machine)
    return lambda: torch.matmul(left, right)


def matmul(machine: Machine, shape: Shape) -> Race:
    left, right = shape.operands(machine)
    a, b = machine.share(left), machine.share(right)
    flops = (8 if shape.dtype.is_complex else 2) * shape.batch * shape.m * shape.n * shape.k
    race = Race(lambda: wl.matmul(a, b), {"cuBLAS": lambda: torch.matmul(left, right)}, flops=flops)
    if shape.n % 8 or shape.k % 8:
        race.challengers = {"cuBLAS, padded": lambda: padded(machine, shape)}
    return race


def matmul_tf32(machine: Machine, shape: Shape) -> Race:
    left, right = shape.operands(machine)
    a, b = machine.share(left), machine.share(right)

    def peer() -> torch.Tensor:
        torch.backends.cuda.matmul.allow_tf32 = True
        result = left @ right
        torch.backends.cuda.matmul.allow_tf32 = False
        return result

    flops = 2 * shape.m * shape.n * shape.k
    return Race(lambda: wl.matmul(a, b, precision="tf32"), {"cuBLAS": peer}, tolerance=1e-3, flops=flops)


def linear_gelu(machine: Machine, shape: Shape) -> Race:
    left, right = shape.operands(machine)
    offsets = machine.randn(shape.n, shape.dtype)
    a, b, bias = map(machine.share, (left, right, offsets))
    peers = {"cuBLASLt": lambda: torch._addmm_activation(offsets, left, right, use_gelu=True)}
    flops = 2 * shape.m * shape.n * shape.k
    return Race(lambda: wl.gemm(a, b, bias=bias, activation="gelu_tanh"), peers, flops=flops)


def gemv(machine: Machine, shape: Shape) -> Race:
    matrix, vector = shape.operands(machine)[0], machine.randn(shape.k, shape.dtype)
    a, x = machine.share(matrix), machine.share(vector)
    return Race(lambda: wl.gemv(a, x), {"cuBLAS": lambda: torch.mv(matrix, vector)}, bytes=a.nbytes)


def dot(machine: Machine, length: int) -> Race:
    left, right = machine.randn(length).abs(), machine.randn(length).abs()
    a, b = machine.share(left), machine.share(right)
    return Race(lambda: wl.dot(a, b), {"cuBLAS": lambda: torch.dot(left, right)}, bytes=2 * a.nbytes)


def matmul_on_cpu(machine: Machine, shape: Shape) -> Race:
    left, right = shape.operands(machine)
    a, b = machine.share(left), machine.share(right)
    ours, theirs = wl.empty((shape.m, shape.n)), torch.empty(shape.m, shape.n)
    peers = {"PyTorch": lambda: torch.matmul(left, right, out=theirs)}
    return Race(lambda: wl.matmul(a, b, out=ours), peers, flops=2 * shape.m * shape.n * shape.k)


def cube(size: int, dtype: torch.dtype) -> Shape:
    return Shape(size, size, size, dtype=dtype)


def row(prefix: str, shape: Shape, floor: float | None = None, goal: float | None = None) -> Row:
    note = ""
    if shape.dtype in (f32, torch.complex64):
        note = "we split float32 for the tensor cores; cuBLAS does not use them at this accuracy"
    elif shape.n % 8 or shape.k % 8:
        note = "weak spot: cuBLAS is slow on rows that are not aligned"
    elif shape[:3] == (512, 512, 512):
        note = "we gain between launches: one kernel alone, in a profiler, is slower than cuBLAS's"
    return Row(f"{prefix} {shape}", matmul, (shape,), floor, goal, note=note)


def rows() -> Iterator[Row]:
    targets = [
        (cube(4096, bf16), 0.95, 1.08),
        (cube(8192, bf16), 0.95, 1.08),
        (Shape(8192, 50257, 768), 4, 7),
        (cube(4096, f32), 1.5, 2.5),
        (cube(4096, f64), 0.8, 1.05),
        (cube(2048, torch.complex64), 0.9, 2),
    ]
    for shape, floor, goal in targets:
        yield row("matmul", shape, floor, goal)
    neighbours = [Shape(4095, 4097, 4099, dtype=dtype) for dtype in (bf16, f32, f64)]
    for shape in [*neighbours, cube(1024, f32), Shape(32, 4096, 4096, dtype=f32), cube(2048, torch.complex128)]:
        yield row("matmul", shape)
    yield Row("matmul tf32 4096x4096x4096 nt", matmul_tf32, (cube(4096, f32),))
    yield Row("gemm bf16 8192x3072x768 with bias and GELU", linear_gelu, (Shape(8192, 3072, 768),))

    yield Row("gemv f32 16384x16384", gemv, (Shape(16384, 1, 16384, dtype=f32),), floor=0.98, goal=1.05)
    yield Row("gemv f32 16384x16384 transposed", gemv, (Shape(16384, 1, 16384, "tn", dtype=f32),))
    yield Row("gemv f32 16383x16385", gemv, (Shape(16383, 1, 16385, dtype=f32),))
    yield Row("dot f32 2^27", dot, (1 << 27,))
    yield Row("matmul f32 2048x2048x2048 on cpu", matmul_on_cpu, (cube(2048, f32),), 0.8, 1.0, backends=("cpu",))

    for shapes in MODELS.values():
        for shape in shapes:
            yield row("model matmul", shape)
    for shape in ODD:
        yield row("odd matmul", shape)
