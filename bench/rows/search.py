"""Nearest neighbours, the matrix of distances, and topk."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

import warploom as wl
from bench import Machine, Race, Row, require_close

NAMES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}


def scores(queries: torch.Tensor, base: torch.Tensor, metric: str) -> torch.Tensor:
    if metric == "l2":
        return torch.cdist(queries, base)
    if metric == "cosine":
        queries, base = (torch.nn.functional.normalize(x) for x in (queries, base))
    return queries @ base.T


def flashlib_knn(queries: torch.Tensor, base: torch.Tensor, k: int) -> Callable[[], Any]:
    """It has only l2, which is as much work as any metric. It multiplies float32 as tf32, and so is not exact."""
    from flashlib import flash_knn

    nearest = torch.cdist(queries[:8].float(), base.float()).topk(k, largest=False).values
    require_close(flash_knn(queries, base, k)[0][:8].sqrt(), nearest, 1e-2)
    return lambda: flash_knn(queries, base, k)


def knn(machine: Machine, shape: tuple[int, int, int], dtype: torch.dtype, k: int, metric: str, kind: str) -> Race:
    count, rows, dimension = shape
    queries, base = machine.randn((count, dimension)), machine.randn((rows, dimension))
    if kind == "sorted":
        # Every query points one way, and each row lies further that way than the one before.
        way = machine.randn(dimension)
        queries = way + 0.1 * queries
        base = torch.linspace(0.5, 1, rows, device=base.device)[:, None] * way
    queries, base = queries.to(dtype), base.to(dtype)
    our_queries, our_base = machine.share(queries), machine.share(base)
    index = wl.search.Index(our_base, metric)

    def check(result: tuple[wl.Array, wl.Array]) -> None:
        exact = scores(queries[:8].double(), base.double(), metric)
        found = exact.gather(1, torch.from_numpy(result[1][:8].numpy()).to(exact.device))
        torch.testing.assert_close(found, exact.topk(k, largest=metric != "l2").values, rtol=2e-6, atol=0)

    blas, challengers = "cuBLAS", {"FlashLib": lambda: flashlib_knn(queries, base, k)} if k <= 128 else {}
    if machine.backend == "cpu":
        blas, challengers = "PyTorch", {"FAISS": lambda: faiss_knn(queries, base, k)}
    return Race(
        (lambda: index.search(our_queries, k))
        if kind == "Index"
        else lambda: wl.search.knn(our_queries, our_base, k, metric),
        {f"{blas} + topk": lambda: scores(queries, base, metric).topk(k, largest=metric != "l2")},
        check=check,
        bytes=base.nbytes,
        flops=2 * count * rows * dimension if count > 16 else 0,
        weighs_memory=True,
        challengers=challengers,
    )


def few_rows(machine: Machine, shape: tuple[int, int, int], k: int) -> Race:
    """Many queries of few rows, against our own two steps and, on cpu, against NumPy."""
    tensors = machine.randn((shape[0], shape[2])), machine.randn(shape[1:])
    queries, base = map(machine.share, tensors)
    peers: dict[str, Callable[[], Any]] = {
        "our pairwise + topk": lambda: wl.topk(wl.search.pairwise(queries, base), k, largest=False)[0]
    }
    race = Race(lambda: wl.search.knn(queries, base, k)[0], peers, reference=peers["our pairwise + topk"])
    if machine.backend == "cpu":
        q, x = (tensor.numpy() for tensor in tensors)
        race.peers = {"NumPy": lambda: ((q * q).sum(1)[:, None] - 2 * q @ x.T + (x * x).sum(1)).argmin(1)}
        race.challengers = {"FAISS": lambda: faiss_knn(*tensors, k)}
    return race


def faiss_knn(queries: torch.Tensor, base: torch.Tensor, k: int) -> Callable[[], Any]:
    import faiss

    index = faiss.IndexFlatL2(base.shape[1])
    index.add(base.numpy())
    nearest = torch.cdist(queries[:8], base).topk(k, largest=False).values
    require_close(index.search(queries[:8].numpy(), k)[0] ** 0.5, nearest, 1e-4)
    return lambda: index.search(queries.numpy(), k)


def compact(machine: Machine, shape: tuple[int, int, int], metric: str) -> Race:
    """int8 rows or packed bits. PyTorch has neither search, and so is given the same values in float16."""
    count, rows, width = shape
    tensors = [torch.randint(256, (n, width), dtype=torch.uint8, device=machine.torch_device) for n in (count, rows)]
    if metric == "hamming":
        shifts = torch.arange(8, dtype=torch.uint8, device=machine.torch_device)
        q, x = (((t[:, :, None] >> shifts) & 1).flatten(1).half() * 2 - 1 for t in tensors)
    else:
        tensors = [t.view(torch.int8) for t in tensors]
        q, x = (t.half() / 128 for t in tensors)
    queries, index = machine.share(tensors[0]), wl.search.Index(machine.share(tensors[1]), metric)

    def check(result: tuple[wl.Array, wl.Array]) -> bool:
        exact = (q[:8].double() @ x.double().T).sort(descending=True, stable=True).indices[:, :10]
        return bool(exact.tolist() == result[1][:8].tolist())

    peers = {"cuBLAS f16 + topk": lambda: (q @ x.T).topk(10)}
    return Race(lambda: index.search(queries, 10), peers, check=check, bytes=rows * width if count == 1 else 0)


def pairwise(machine: Machine, shape: tuple[int, int, int], to_itself: bool) -> Race:
    queries = machine.randn((shape[0], shape[2]))
    base = queries if to_itself else machine.randn(shape[1:])
    our_queries, our_base = machine.share(queries), machine.share(base)
    return Race(
        lambda: wl.search.pairwise(our_queries, our_base),
        {"torch.cdist": lambda: torch.cdist(queries, base)},
        reference=lambda: torch.cdist(queries.double(), base.double()),
        bytes=4 * shape[0] * shape[1],
        weighs_memory=True,
    )


def topk(machine: Machine, shape: tuple[int, int], k: int) -> Race:
    tensor = machine.randn(shape)
    x = machine.share(tensor)
    return Race(lambda: wl.topk(x, k)[0], {"PyTorch": lambda: tensor.topk(k).values}, bytes=x.nbytes)


def knn_row(
    shape: tuple[int, int, int], dtype: torch.dtype, k: int = 10, metric: str = "dot", kind: str = "", **targets: Any
) -> Row:
    name = f"knn {metric} {NAMES[dtype]} {'x'.join(map(str, shape))} top {k} {kind}"
    batch = dtype == torch.float32 and shape[0] >= 64 and "backends" not in targets
    note = "our filter multiplies in float16, and stays exact; cuBLAS has no tensor cores at this accuracy" * batch
    return Row(name.strip(), knn, (shape, dtype, k, metric, kind), note=note, **targets)


def rows() -> Iterator[Row]:
    million = 1_000_000
    for kind in ("", "Index"):
        yield knn_row((1024, million, 384), torch.float16, kind=kind, floor=3, goal=7)
        yield knn_row((1024, million, 384), torch.float32, kind=kind, floor=3, goal=12)
    yield knn_row((1, million, 384), torch.float32, floor=1.15, goal=1.3)
    for count, dtype in [(1024, torch.float16), (1024, torch.float32), (1, torch.float32)]:
        yield knn_row((count, million, 384), dtype, kind="sorted", floor=1)
    yield Row("pairwise l2 f32 8192x8192x128", pairwise, ((8192, 8192, 128), False), floor=2, goal=5)

    for dtype in (torch.float16, torch.float32):
        yield knn_row((1024, million, 128), dtype, metric="l2")
    yield knn_row((1000, 1_000_003, 383), torch.float32)
    yield knn_row((1024, million, 384), torch.float16, k=128)
    yield knn_row((1024, million, 384), torch.bfloat16, metric="cosine")
    yield knn_row((1024, million, 128), torch.float32, k=100, metric="l2")
    yield knn_row((10000, 60000, 784), torch.float32, metric="l2")
    yield knn_row((4096, 10000, 128), torch.float32, k=100)
    yield knn_row((1, million, 384), torch.float16)
    for count in (4, 16, 64):
        yield knn_row((count, million, 384), torch.float32)
    yield knn_row((16, million, 384), torch.float32, kind="Index")
    yield knn_row((8, million, 384), torch.float16)
    for count in (1, 64):
        yield knn_row((count, million, 384), torch.float32, k=1024)
    yield knn_row((100_000, 256, 64), torch.float32, k=1, metric="l2")
    for many, k in [
        ((1 << 20, 64, 16), 1),
        ((1 << 20, 64, 16), 10),
        ((1 << 20, 64, 128), 1),
        ((1 << 20, 64, 128), 10),
        ((1 << 20, 256, 128), 10),
        ((1 << 20, 256, 16), 10),
        ((500_009, 150, 100), 20),
        ((1 << 18, 1024, 128), 4),
        ((1 << 18, 1024, 128), 10),
        ((1 << 18, 1100, 128), 10),
    ]:
        yield Row(f"knn l2 f32 {'x'.join(map(str, many))} top {k}, few rows", few_rows, (many, k), floor=0.83)
    for count in (1, 1024):
        yield Row(f"knn dot int8 {count}x1000000x384 top 10", compact, ((count, million, 384), "dot"))
        yield Row(f"knn hamming {count}x1000000x256 bits top 10", compact, ((count, million, 32), "hamming"))
    cpu = ("cpu",)
    yield Row("knn l2 f32 10000x64x16 top 1, few rows", few_rows, ((10000, 64, 16), 1), 0.7, 2, cpu)
    yield Row("knn l2 f32 10000x64x128 top 1, few rows", few_rows, ((10000, 64, 128), 1), backends=cpu)
    yield Row("knn l2 f32 10000x1024x128 top 1, few rows", few_rows, ((10000, 1024, 128), 1), backends=cpu)
    for count in (1, 256):
        yield knn_row((count, 100_000, 128), torch.float32, metric="l2", kind="Index", backends=cpu)
    yield Row("pairwise l2 f32 8191x8193x127", pairwise, ((8191, 8193, 127), False))
    yield Row("pairwise l2 f32 8192x8192x128 to itself", pairwise, ((8192, 8192, 128), True))
    yield Row("pairwise l2 f32 8192x8192x16", pairwise, ((8192, 8192, 16), False))
    for shape, k in [
        ((1024, 128256), 50),
        ((1, 1 << 24), 10),
        ((1 << 18, 64), 8),
        ((64, 100000), 5000),
        ((4096, 4096), 1024),
    ]:
        note = "weak spot: PyTorch reads a row once for each digit that it selects" if k <= 50 else ""
        yield Row(f"topk f32 {shape[0]}x{shape[1]} top {k}", topk, (shape, k), note=note)
