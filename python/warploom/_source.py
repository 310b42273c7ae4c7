"""What `warploom.kernel` reads in the Python that it traces, for its names and its messages."""

import ast
import functools
import inspect
import linecache
from collections.abc import Callable, Iterator
from typing import Any

_Jump = tuple[str, int]


def parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    """Of the first `count` positional arguments."""
    parameters = inspect.signature(function).parameters.values()
    named = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return named[:count] + [f"argument{i}" for i in range(len(named), count)]


def _jumps(node: ast.AST, in_loop: bool = False) -> Iterator[_Jump]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Return) or (isinstance(child, ast.Break | ast.Continue) and not in_loop):
            yield type(child).__name__.lower(), child.lineno
        elif not isinstance(child, ast.FunctionDef):
            yield from _jumps(child, in_loop or isinstance(child, ast.For | ast.While))


@functools.lru_cache(maxsize=16)
def _jumps_by_line(text: str) -> dict[int, _Jump | None]:
    try:
        nodes = ast.walk(ast.parse(text))
    except SyntaxError:  # such as a page of text, from which the code was taken
        return {}
    return {node.lineno: next(_jumps(node), None) for node in nodes if isinstance(node, ast.With)}


def jump_out_of_with(file: str, line: int) -> _Jump | None:
    """The first `return`, `break` or `continue` that leaves the `with` at this line, and its own line."""
    return _jumps_by_line("".join(linecache.getlines(file))).get(line)
