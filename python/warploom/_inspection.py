"""The array API standard's questions about a library."""

from typing import Any

from . import _core
from ._core import Device, DType

_STANDARD_DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64 complex128"


class Info:
    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 8}

    def default_device(self) -> Device:
        return _core.default_device()

    def devices(self) -> list[Device]:
        return _core.devices()

    def default_dtypes(self, *, device: Device | None = None) -> dict[str, DType]:
        real = _core.default_dtype()
        return {
            "real floating": real,
            "complex floating": _core.promote_types(real, _core.complex64),
            "integral": _core.int64,
            "indexing": _core.int64,
        }

    def dtypes(self, *, device: Device | None = None, kind: str | tuple[str, ...] | None = None) -> dict[str, DType]:
        """Those of the standard in which the device can compute."""
        has_float64 = (_core.Device(str(device)) if device else _core.default_device()).info.capabilities.float64
        names = [name for name in _STANDARD_DTYPES.split() if has_float64 or name not in ("float64", "complex128")]
        return {name: getattr(_core, name) for name in names if kind is None or _core.isdtype(name, kind)}


def __array_namespace_info__() -> Info:
    """What devices, dtypes and capabilities there are."""
    return Info()
