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
    "split chunk": "slices, which are views",
    "unbind": "wl.unstack(x, axis)",
    "repeat_interleave": "wl.repeat(x, repeats, axis)",
    "diag": "wl.linalg.diagonal(x), or wl.eye(n) * x",
    "ascontiguousarray contiguous clone": "x.copy()",
    "gather": "wl.take_along_axis(x, indices, axis)",
    "index_select embedding": "wl.take(x, indices, axis)",
    "scatter index_put put_along_axis": "x[i, j] = values, or wl.put",
    "scatter_add index_add_ segment_sum": "wl.index_add(x, indices, values, axis)",
    "cumsum": "wl.cumulative_sum(x, axis)",
    "cumprod": "wl.cumulative_prod(x, axis)",
    "unique": "wl.unique_values(x), or unique_counts, unique_inverse or unique_all",
    "argwhere flatnonzero": "wl.nonzero(x)",
    "compress extract": "x[mask]",
    "bucketize digitize": "wl.searchsorted(edges, x)",
    "histogram histc": "wl.bincount(wl.searchsorted(edges, x))",
    "amax": "wl.max(x, axis)",
    "amin": "wl.min(x, axis)",
    "clamp": "wl.clip(x, min, max)",
    "power": "wl.pow(base, exponent)",
    "absolute": "wl.abs(x)",
    "mod": "wl.remainder(a, b)",
    "arcsin arccos arctan arctan2": "wl.asin, wl.acos, wl.atan or wl.atan2",
    "silu": "wl.swish(x)",
    "mm bmm einsum": "wl.matmul, wl.gemm or wl.tensordot",
    "arcsinh arccosh arctanh": "wl.asinh, wl.acosh or wl.atanh",
    "median quantile percentile": "wl.sort(x, axis), and take the places wanted",
    "get_default_dtype": "wl.default_dtype()",
    "double float_": "wl.float64, and wl.set_default_dtype(wl.float64) to make it the default",
    "cdist": "wl.search.pairwise(queries, base)",
    "allclose isclose array_equal": "NumPy's, which takes these arrays",
    "rand": "wl.random.uniform(shape, seed=...)",
    "randn standard_normal": "wl.random.normal(shape, seed=...)",
    "randint": "wl.random.integers(shape, low=..., high=..., seed=...)",
    "seed manual_seed default_rng": "seed= in each call: there is no generator state",
}
_LINALG = {
    "norm": "wl.linalg.vector_norm or matrix_norm",
    "eig eigvals": "wl.linalg.eigh or eigvalsh, which take Hermitian matrices only",
    "cond": "wl.linalg.svdvals(x), and divide the first by the last",
    "lu lu_factor lu_solve": "wl.linalg.solve(a, b)",
    "cho_solve cholesky_solve": "wl.linalg.solve_triangular, with the factor and then with its adjoint",
    "multi_dot": "a @ b @ c",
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


def missing_linalg_function(name: str) -> NoReturn:
    raise AttributeError(f"module 'warploom.linalg' has no attribute {name!r}{_advice(name, _LINALG, _FUNCTIONS)}")


def missing_method(_array: object, name: str) -> NoReturn:
    advice = "" if name.startswith("_") else _advice(name, _METHODS, _FUNCTIONS)  # NumPy asks for many private names
    raise AttributeError(f"'warploom.Array' object has no attribute {name!r}{advice}")
