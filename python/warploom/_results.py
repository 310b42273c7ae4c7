"""The named tuples in which ops return several results. Stored pickles name `restore`."""

import collections
import functools
from typing import Any


@functools.cache
def result_class(name: str, fields: tuple[str, ...]) -> Any:
    made: Any = collections.namedtuple(name, fields)  # type: ignore[misc]
    # No module has the class under its name, so a pickle describes it.
    setattr(made, "__reduce__", lambda self: (restore, (name, fields, tuple(self))))  # noqa: B010
    return made


def restore(name: str, fields: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return result_class(name, fields)(*values)
