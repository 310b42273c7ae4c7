"""The opencl and webgpu back ends, against our own CUDA kernels on the same card, and against CLBlast."""

from collections.abc import Callable, Iterator

import warploom as wl
from bench import Machine, Race, Row, relative_error
from bench.clblast import SquareProduct

BACKENDS = ("opencl", "webgpu")
SQUARE = (16384, 16384)
ODD = (16381, 16387)
OPS: list[tuple[str, Callable[..., wl.Array], int]] = [
    ("copy", wl.copy, 1),
    ("add", wl.add, 2),
    ("cast to f16", lambda x: x.astype("float16"), 1),
    ("swish", wl.swish, 1),
    ("swish_backward", wl.swish_backward, 2),
    ("transpose", lambda x: wl.copy(x.T), 1),
    ("sum", wl.sum, 1),
    ("std", wl.std, 1),
    ("column sums", lambda x: wl.sum(x, axis=0), 1),
]


def against_cuda(machine: Machine, op: Callable[..., wl.Array], shape: tuple[int, ...], operands: int) -> Race:
    # Every device draws the same numbers, which saves moving gigabytes through the host.
    ours, theirs = (
        [wl.random.uniform(shape, seed=seed, device=device) * 8 - 3 for seed in range(operands)]
        for device in (machine.device, "cuda")
    )

    def agrees(result: wl.Array) -> bool:
        got, want = (x.reshape(-1)[::-97].numpy() for x in (result, op(*theirs)))
        return relative_error(got, want) < (1e-3 if got.itemsize == 2 else 1e-5)

    traffic = sum(x.nbytes for x in ours) + op(*ours).nbytes
    return Race(lambda: op(*ours), {"our CUDA": lambda: op(*theirs)}, check=agrees, bytes=traffic)


def matmul(machine: Machine, size: int, transposed: bool) -> Race:
    left, right = machine.randn((size, size)), machine.randn((size, size))
    a, b = machine.share(left), machine.share(right)
    peer = SquareProduct(left.cpu().numpy(), right.cpu().numpy(), transposed)
    b, right = (b.T, right.T) if transposed else (b, right)
    return Race(lambda: a @ b, {"CLBlast": peer}, reference=lambda: left @ right, flops=2 * size**3)


def rows() -> Iterator[Row]:
    for name, op, operands in OPS:
        yield Row(f"{name} f32 16384x16384, portable", against_cuda, (op, SQUARE, operands), 0.85, 0.97, BACKENDS)
    for name, op, operands in OPS:
        yield Row(f"{name} f32 16381x16387, portable", against_cuda, (op, ODD, operands), backends=BACKENDS)
    for transposed, name in ((False, "A@B"), (True, "A@B.T")):
        yield Row(f"{name} f32 4096^3, portable", matmul, (4096, transposed), 1.0, 1.5, BACKENDS)
        yield Row(f"{name} f32 4095^3, portable", matmul, (4095, transposed), backends=BACKENDS)
