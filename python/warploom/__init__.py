"""Warploom: GPU compute kernels, written once, for CUDA, HIP, OpenCL, WebGPU and the CPU."""

import importlib as _importlib
import importlib.util as _importlib_util
import types as _types

from ._core import *  # noqa: F403
from ._core import __version__ as __version__


def __getattr__(name: str) -> _types.ModuleType:
    """Submodules written in Python are imported on first use: `warploom.torch` needs PyTorch."""
    if not name.isidentifier() or name.startswith("_") or _importlib_util.find_spec(f"{__name__}.{name}") is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _importlib.import_module(f"{__name__}.{name}")
