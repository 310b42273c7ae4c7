"""Parameters of which each rank holds a part: the DTensors that FSDP2 makes."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

from ._core import Array, Unsupported


def is_sharded(x: Any) -> bool:
    module = sys.modules.get("torch.distributed.tensor")  # slow to import, and no DTensor exists without it
    return module is not None and isinstance(x, module.DTensor)


def local(x: Any) -> Any:
    """This rank's part, in the same memory. Anything but a DTensor is returned as it is."""
    return x._local_tensor.detach() if is_sharded(x) else x


def local_like(param: Any, x: Any) -> Any:
    """This rank's part of x, a tensor of the parameter's whole shape, in the way that the parameter is sharded."""
    if not is_sharded(param) or not isinstance(x, torch.Tensor):
        return x
    if not is_sharded(x):
        x = param.from_local(x, param.device_mesh, run_check=False)
    return local(x if x.placements == param.placements else x.redistribute(placements=param.placements))


def sharded_like(param: Any, part: torch.Tensor) -> Any:
    if not is_sharded(param):
        return part
    return param.from_local(
        part, param.device_mesh, param.placements, run_check=False, shape=param.shape, stride=param.stride()
    )


def _groups(param: Any) -> tuple[Any, ...]:
    """The process groups whose ranks hold different parts of it."""
    placements = param.placements if is_sharded(param) else ()
    return tuple(param.device_mesh.get_group(axis) for axis, way in enumerate(placements) if not way.is_replicate())


def norm_joiner(name: str, params: Sequence[torch.Tensor]) -> Callable[[Array], None] | None:
    """A function that replaces 2-norms of this rank's parts by those of the whole. None if nothing is in parts."""
    kinds = {_groups(param) for param in params}
    if not any(kinds):
        return None
    if name == "Muon":
        raise Unsupported("Muon: needs whole matrices, but a parameter is sharded")

    def join(norms: Array) -> None:
        if len(kinds) > 1:
            raise Unsupported(f"{name}.step: norms need all of an optimizer's parameters sharded over the same ranks")
        tensor = from_dlpack(norms)
        squares = tensor.double().square()
        for group in next(iter(kinds)):
            torch.distributed.all_reduce(squares, group=group)
        tensor.copy_(squares.sqrt())

    return join
