"""What to write in place of a name that NumPy or PyTorch has and Warploom does not."""

from typing import NoReturn

from . import _core

_FUNCTIONS = {
    "array tensor as_tensor from_numpy": "wl.asarray(obj)",
    "ndarray Tensor": "wl.Array",
    "device": "wl.Device(name)",
    "bool_": "wl.bool",
    "concatenate cat hstack vstack": "wl.concat(arrays, axis)",
    "transpose permute swapaxes t": "x.T, x.mT, wl.permute_dims(x, axes) or wl.moveaxis(x, source, destination)",
    "flatten ravel": "x.reshape(-1)",
    "unsqueeze": "wl.expand_dims(x, axis)",
    "expand": "wl.broadcast_to(x, shape)",
    "split chunk unstack unbind": "slices, which are views",
    "ascontiguousarray contiguous clone": "x.copy()",
    "gather": "wl.take_along_axis(x, indices, axis)",
    "index_select embedding": "wl.take(x, indices, axis)",
    "scatter index_put put_along_axis": "x[i, j] = values, or wl.put",
    "sort argsort": "wl.topk(x, x.shape[-1], largest=False), which gives both values and indices",
    "amax": "wl.max(x, axis)",
    "amin": "wl.min(x, axis)",
    "clamp": "wl.clip(x, min, max)",
    "power": "wl.pow(base, exponent)",
    "absolute": "wl.abs(x)",
    "mod": "wl.remainder(a, b)",
    "arcsin arccos arctan arctan2": "wl.asin, wl.acos, wl.atan or wl.atan2",
    "silu": "wl.swish(x)",
    "mm bmm einsum tensordot": "wl.matmul, or wl.gemm",
    "outer": "a[:, None] * b",
    "linalg": "wl.norm, wl.matmul or wl.vecdot; there are no factorisations",
    "cdist": "wl.search.pairwise(queries, base)",
    "allclose isclose array_equal": "NumPy's, which takes these arrays",
    "rand": "wl.random.uniform(shape, seed=...)",
    "randn standard_normal": "wl.random.normal(shape, seed=...)",
    "randint": "wl.random.integers(shape, low=..., high=..., seed=...)",
    "seed manual_seed default_rng": "seed= in each call: there is no generator state",
}
_METHODS = {
    "cpu": 'x.to("cpu"), or x.numpy()',
    "cuda": 'x.to("cuda")',
    "get": "x.numpy()",
    "float half double long int type": "x.astype(dtype)",
    "numel": "x.size",
    "dim": "x.ndim",
    "backward grad requires_grad": "ops such as wl.relu_backward: there is no automatic differentiation",
}


def _advice(name: str, *tables: dict[str, str]) -> str:
    for table in tables:
        for names, instead in table.items():
            if name in names.split():
                return f"; use {instead}"
    ops = [op for op in _core.registry.names() if op.rpartition(".")[2] == name]
    return f"; use wl.{ops[0]}" if ops else ""


def missing_function(name: str) -> NoReturn:
    raise AttributeError(f"module 'warploom' has no attribute {name!r}{_advice(name, _FUNCTIONS)}")


def missing_random_function(name: str) -> NoReturn:
    raise AttributeError(f"module 'warploom.random' has no attribute {name!r}{_advice(name, _FUNCTIONS)}")


def missing_method(_array: object, name: str) -> NoReturn:
    advice = "" if name.startswith("_") else _advice(name, _METHODS, _FUNCTIONS)  # NumPy asks for many private names
    raise AttributeError(f"'warploom.Array' object has no attribute {name!r}{advice}")
