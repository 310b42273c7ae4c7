"""Elementwise ops, casts, fusion, transposition and the cost of one call."""

import torch

import warploom as wl
from bench import Race, Row, compiled
from bench.rows.softmax import eager_and_compiled

F32, BF16 = torch.float32, torch.bfloat16
LARGE = 1 << 28

# name: (inputs, ours, PyTorch's)
OPS = {
    "copy": (1, wl.copy, torch.clone),
    "add": (2, wl.add, torch.add),
    "swish": (1, wl.swish, torch.nn.functional.silu),
    "swish_backward": (2, wl.swish_backward, torch.ops.aten.silu_backward),
    "gelu": (1, wl.gelu, torch.nn.functional.gelu),
}


def against(ours, function, *tensors, **fields):
    challengers = {"torch.compile": lambda: compiled(function, *tensors)}
    return Race(ours, {"PyTorch": lambda: function(*tensors)}, challengers=challengers, **fields)


def elementwise(machine, name, size, dtype, offset=0):
    count, ours, peer = OPS[name]
    tensors = [machine.randn(size + offset, dtype)[offset:] for _ in range(count)]
    arrays = [machine.share(tensor) for tensor in tensors]
    return Race(lambda: ours(*arrays), {"PyTorch": lambda: peer(*tensors)}, bytes=(count + 1) * arrays[0].nbytes)


def cast(machine, size, source, target):
    tensor = machine.randn(size, source)
    x, dtype = machine.share(tensor), getattr(wl, str(target).removeprefix("torch."))
    moved = size * (source.itemsize + target.itemsize)
    return against(lambda: x.astype(dtype), lambda x: x.to(target), tensor, bytes=moved)


def bias(machine, shape, dtype):
    tensor, row = machine.randn(shape, dtype), machine.randn(shape[-1], dtype)
    x, b = machine.share(tensor), machine.share(row)
    return against(lambda: x + b, lambda x, b: x + b, tensor, row, bytes=2 * x.nbytes)


def chain(library):
    return lambda x, y: library.tanh(x * y + 1) * library.sigmoid(x) - y


def fused(machine, size, dtype):
    tensors = [machine.randn(size, dtype) for _ in range(2)]
    arrays = [machine.share(tensor) for tensor in tensors]
    ours = wl.fuse(chain(wl))
    return Race(lambda: ours(*arrays), {"torch.compile": compiled(chain(torch), *tensors)}, bytes=3 * arrays[0].nbytes)


def transpose(machine, shape, dtype):
    tensor = machine.randn(shape, dtype)
    x = machine.share(tensor)
    peers = eager_and_compiled(lambda x: x.mT.contiguous(), tensor)
    return Race(lambda: wl.copy(wl.matrix_transpose(x)), peers, bytes=2 * x.nbytes)


def concat(machine, count, shape, axis):
    tensors = [machine.randn(shape) for _ in range(count)]
    arrays = [machine.share(tensor) for tensor in tensors]
    moved = 2 * count * arrays[0].nbytes
    return against(
        lambda: wl.concat(arrays, axis=axis), lambda *x: torch.cat(x, axis), *tensors, bytes=moved, counts_python=True
    )


def one_call(machine):
    a, b = machine.randn(1024), machine.randn(1024)
    x, y = machine.share(a), machine.share(b)
    return Race(lambda: wl.add(x, y), {"PyTorch": lambda: torch.add(a, b)}, counts_python=True)


def on_cpu(machine, name, size):
    count = 2 if name == "add" else 1
    tensors = [machine.randn(size) for _ in range(count + 2)]
    arrays = [machine.share(tensor) for tensor in tensors]
    ours, peer = getattr(wl, name), getattr(torch, name)
    peers = {"PyTorch": lambda: peer(*tensors[:count], out=tensors[-1])}
    return Race(lambda: ours(*arrays[:count], out=arrays[-2]), peers, bytes=(count + 1) * arrays[0].nbytes)


def strided_on_cpu(machine, shape, other, transposed):
    a, b, ours, theirs = (machine.randn(size) for size in (shape, other, shape, shape))
    x, y, out = map(machine.share, (a, b, ours))
    b, y = (b.T, y.T) if transposed else (b, y)
    return Race(lambda: wl.add(x, y, out=out), {"PyTorch": lambda: torch.add(a, b, out=theirs)}, bytes=2 * x.nbytes)


def rows():
    streaming = {"floor": 0.98, "goal": 1.03}
    for label, dtype in (("f32", F32), ("bf16", BF16)):
        for name in ("copy", "add", "swish", "swish_backward"):
            yield Row(f"{name} {label} 2^28", elementwise, (name, LARGE, dtype), **streaming)
    yield Row("cast f32 to bf16 2^28", cast, (LARGE, F32, BF16), **streaming)
    yield Row("cast bf16 to f32 2^28", cast, (LARGE, BF16, F32), **streaming)
    yield Row("fused tanh(xy+1)*sigmoid(x)-y f32 2^28", fused, (LARGE, F32), floor=0.98, goal=1.02)
    yield Row("transpose f32 16384x16384", transpose, ((16384, 16384), F32), floor=1.0, goal=1.07)
    yield Row("one call: add of 1,024", one_call, floor=1.3, goal=3)

    yield Row("gelu bf16 2^28", elementwise, ("gelu", LARGE, BF16))
    yield Row("add f32 100,000,007", elementwise, ("add", 100_000_007, F32))
    yield Row("add bf16 2^28, unaligned", elementwise, ("add", LARGE, BF16, 1))
    yield Row("add bias bf16 32768x4096", bias, ((32768, 4096), BF16))
    yield Row("add bias f32 32771x4099", bias, ((32771, 4099), F32))
    yield Row("transpose f32 16383x16385", transpose, ((16383, 16385), F32))
    yield Row("transpose bf16 64x4096x1000", transpose, ((64, 4096, 1000), BF16))
    yield Row("transpose f32 4096x2048x8", transpose, ((4096, 2048, 8), F32))
    yield Row("add f32 2^22", elementwise, ("add", 1 << 22, F32))
    yield Row("concat f32 2 of 33554432x1, axis 1", concat, (2, (1 << 25, 1), 1))
    yield Row("concat f32 100 of 1,000", concat, (100, (1000,), 0))

    for name in ("add", "exp", "tanh", "sigmoid"):
        yield Row(f"cpu {name} f32 2^24", on_cpu, (name, 1 << 24), floor=0.5, goal=1.2, backends=("cpu",))
    for label, shape, other in [
        ("a row", (167772, 100), (100,)),
        ("a column", (16777, 1000), (16777, 1)),
        ("a transpose", (4095, 4097), (4097, 4095)),
    ]:
        name = f"cpu add {label} f32 {shape[0]}x{shape[1]}"
        yield Row(name, strided_on_cpu, (shape, other, label == "a transpose"), backends=("cpu",))
