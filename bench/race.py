"""What a row is made of, and how its result is checked."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

import warploom as wl


class Machine:
    """Our device, which becomes the default, and the one on which PyTorch races it."""

    def __init__(self, device: wl.Device | str | None = None) -> None:
        self.device = wl.default_device() if device is None else wl.Device(device)
        wl.set_default_device(self.device)
        self.backend = self.device.backend
        self.torch_device = torch.device("cpu")
        if self.device.info.is_gpu and torch.cuda.is_available():
            self.torch_device = torch.device("cuda", self.device.index if self.backend in ("cuda", "hip") else 0)
            torch.cuda.init()  # the timer waits for CUDA through PyTorch, also in rows that make no tensor
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True

    def randn(self, shape: int | Sequence[int], dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.randn((shape,) if isinstance(shape, int) else tuple(shape), dtype=dtype, device=self.torch_device)

    def share(self, tensor: torch.Tensor, device: wl.Device | str | None = None) -> wl.Array:
        """The tensor on our device, or on another: the same memory where that can be, else a copy."""
        return wl.asarray(tensor, device=device or self.device)


@dataclasses.dataclass
class Race:
    """Calls that do the same work. The ratio is the fastest peer's time over ours.

    Our result, or each of a tuple, must be within `tolerance` of what `reference` gives (by default the first peer),
    as `relative_error` measures it; the default tolerance goes by our dtype. `check`, if given, is called in place of
    that with our result, and raises or returns False if it is wrong. A peer that is not on CUDA's primary context, or
    on our device, must wait for its own work. `bytes` and `flops` count one call, and give rates. With
    `weighs_memory`, each side's peak memory in one call is shown too; the peers must then be PyTorch's.

    `peers` are always there, and floors are set against them. `challengers` are peers that may be absent or may fail:
    each is a function that imports what it needs, checks its result, and returns the call to time. One that raises is
    left out of the row, with the reason. A short row is timed apart from Python, unless it `counts_python`.
    """

    ours: Callable[[], Any]
    peers: Mapping[str, Callable[[], Any]]
    reference: Callable[[], Any] | None = None
    tolerance: float | None = None
    check: Callable[[Any], object] | None = None
    bytes: float = 0
    flops: float = 0
    weighs_memory: bool = False
    challengers: Mapping[str, Callable[[], Callable[[], Any]]] = dataclasses.field(default_factory=dict)
    counts_python: bool = False

    def verify(self) -> None:
        got = self.ours()
        if self.check is not None:
            verdict = self.check(got)
            if verdict is not None and not verdict:
                raise AssertionError("the result is wrong")
            return
        want = (self.reference or next(iter(self.peers.values())))()
        for ours, theirs in zip(_each(got), _each(want), strict=True):
            require_close(ours, theirs, self.tolerance)


@dataclasses.dataclass
class Row:
    """`setup(machine, *args)` makes the Race, on the back ends listed. Rows beside the listed shapes have no floor.

    `note` is published beside the ratio. It says so where the ratio comes from a peer's weak spot.
    """

    name: str
    setup: Callable[..., Race]
    args: Sequence[Any] = ()
    floor: float | None = None
    goal: float | None = None
    backends: Sequence[str] = ("cuda", "hip")
    note: str = ""


# A few roundings on each side. For float32, well under tf32's 3e-4.
_TOLERANCES = {
    "bfloat16": 1e-2,
    "float16": 2e-3,
    "float32": 2e-5,
    "complex64": 2e-5,
    "float64": 1e-12,
    "complex128": 1e-12,
}


def _each(result: Any) -> Sequence[Any]:
    return result if isinstance(result, tuple | list) else [result]


def _tensor(array: Any) -> torch.Tensor:
    if isinstance(array, wl.Array):
        array = array if array.device.backend in ("cpu", "cuda", "hip") else array.to("cpu")
        return torch.from_dlpack(array)
    if isinstance(array, np.ndarray | np.generic | float | int):
        return torch.from_numpy(np.array(array))
    return array.detach() if isinstance(array, torch.Tensor) else torch.from_dlpack(array)


def relative_error(got: Any, want: Any) -> float:
    """‖got − want‖ / ‖want‖ in float64, for arrays of any library. NaN if either holds one."""
    got, want = _tensor(got), _tensor(want)
    if got.shape != want.shape:
        raise AssertionError(f"the result has shape {tuple(got.shape)}, not {tuple(want.shape)}")
    wide = torch.complex128 if got.is_complex() or want.is_complex() else torch.float64
    piece = 1 << 25  # elements widened at a time
    error = size = 0.0
    for ours, theirs in zip(got.reshape(-1).split(piece), want.reshape(-1).split(piece)):
        theirs = theirs.to(wide)
        error += float(torch.linalg.vector_norm(ours.to(theirs.device, wide) - theirs)) ** 2
        size += float(torch.linalg.vector_norm(theirs)) ** 2
    return float((error / (size or 1.0)) ** 0.5)


def require_close(got: Any, want: Any, tolerance: float | None = None) -> None:
    """Raises unless `relative_error` is within the tolerance, which by default goes by the dtype of `got`."""
    if tolerance is None:
        tolerance = _TOLERANCES.get(str(got.dtype).removeprefix("torch."), 0.0)
    error = relative_error(got, want)
    if not error <= tolerance:
        raise AssertionError(f"the result is wrong: its relative error is {error:.3g}, over {tolerance:.3g}")


def checked(call: Callable[[], Any], want: Any, tolerance: float | None = None) -> Callable[[], Any]:
    """Returns a challenger's call, once it has given the result that is wanted."""
    require_close(call(), want, tolerance)
    return call


def compiled(function: Callable[..., Any], *tensors: torch.Tensor) -> Callable[[], Any]:
    """A call of the function under torch.compile, which is specialised for these tensors."""
    torch.compiler.reset()  # else PyTorch stops compiling a function that it has seen with many shapes
    optimized = torch.compile(function, dynamic=False)
    return lambda: optimized(*tensors)
