"""Parameters for the array API standard's methods: `inspect.signature` cannot read those of a compiled method."""

import functools
from collections.abc import Callable
from typing import Any

from ._core import Array


def _describe(name: str, like: Callable[..., None]) -> None:
    compiled = getattr(Array, name)

    @functools.wraps(compiled, updated=())
    def method(*arguments: Any, **keywords: Any) -> Any:
        return compiled(*arguments, **keywords)

    method.__wrapped__ = like  # where `inspect` looks for the parameters
    setattr(Array, name, method)


def describe_methods() -> None:
    _describe("__array_namespace__", lambda self, *, api_version=None: None)
    _describe("__dlpack__", lambda self, *, stream=None, max_version=None, dl_device=None, copy=None: None)
    _describe("to_device", lambda self, device, *, stream=None: None)
