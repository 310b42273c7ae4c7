"""Warploom: GPU compute kernels, written once, for CUDA, HIP, Metal, Vulkan, OpenCL, WebGPU and the CPU."""

import importlib as _importlib
import os as _os
import typing as _typing
from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from . import _hints, _signatures
from ._core import *  # noqa: F403
from ._core import __version__ as __version__
from ._inspection import __array_namespace_info__ as __array_namespace_info__

newaxis = None


def _finish_imports() -> None:
    """These are imported on first use. A forked child would wait forever for one that another thread had begun."""
    for name in ("_results", "_source", "array_api", "optim"):
        _importlib.import_module(f"{__name__}.{name}")


if hasattr(_os, "register_at_fork"):
    _os.register_at_fork(before=_finish_imports)

if _typing.TYPE_CHECKING:
    from . import array_api as array_api
    from . import optim as optim
else:  # where a type checker saw this, it would accept any name

    def __getattr__(name):
        """Submodules written in Python are imported on first use: `warploom.torch` needs PyTorch."""
        if name in ("array_api", "optim", "torch"):
            return _importlib.import_module(f"{__name__}.{name}")
        _hints.missing_function(name)

    random.__getattr__ = _hints.missing_random_function  # noqa: F405
    linalg.__getattr__ = _hints.missing_linalg_function  # noqa: F405
    Array.__getattr__ = _hints.missing_method  # noqa: F405
    _signatures.describe_methods()
