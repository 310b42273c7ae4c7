"""Writes type stubs into a built package: nanobind's own for what it binds, and the registry's for the ops."""

import importlib.util
import inspect
import re
import sys
from pathlib import Path
from types import ModuleType

from nanobind.stubgen import StubGen

ARRAY = "warploom.Array"
ARRAY_LIKE = "typing.Any"  # also NumPy arrays, lists, DLPack tensors and traced values
KINDS = {
    "array": ARRAY_LIKE,
    "operand": ARRAY_LIKE,
    "arrays": f"collections.abc.Sequence[{ARRAY_LIKE}]",
    "number": "complex",
    "ints": "int | collections.abc.Sequence[int | collections.abc.Sequence[int]]",
    "dtype": "warploom.DType | str",
    "device": "warploom.Device | str",
}
UNARY_SLOTS = ("__neg__", "__pos__", "__abs__", "__invert__")
SPECIAL_SLOTS = {
    "__getitem__": f"(self, key: typing.Any, /) -> {ARRAY}",
    "__setitem__": "(self, key: typing.Any, value: typing.Any, /) -> None",
}


def load_core(path: Path) -> ModuleType:
    """The extension alone: the package's Python modules are their own stubs."""
    spec = importlib.util.spec_from_file_location("warploom._core", path)
    core = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(core)
    core.__name__ = "warploom"  # as its classes have it
    sys.modules["warploom"] = core
    return core


def result_type(op) -> str:
    if "-> *" in op.signature:
        return f"tuple[{ARRAY}, ...]"
    return f"_{op.name.rpartition('.')[2]}_result" if op.result_names else ARRAY


def op_signature(op, method: bool) -> str:
    parameters = []
    for parameter in op.parameters:
        if parameter.keyword_only and "*" not in parameters:
            parameters.append("*")
        text = f"{parameter.name}: {KINDS.get(parameter.kind, parameter.kind)}"
        if f"{parameter.name}: {parameter.kind} | str" in op.signature:
            text += " | str"
        if not parameter.required:
            text += " | None = None" if parameter.default is None else f" = {parameter.default!r}".replace("inf", "...")
        parameters.append(text)
    if op.name in ("conv1d", "conv2d"):
        parameters.append("activation: str | None = None")
    if op.name in ("gemm", "conv1d", "conv2d"):
        parameters += ["epilogue: typing.Callable[..., typing.Any] | None = None", "extra: typing.Any = ()"]
    if method:
        parameters[0] = "self"
    return f"({', '.join(parameters)}) -> {result_type(op)}"


class Stubs(StubGen):
    def put(self, value, name=None, parent=None):
        if inspect.ismodule(value) and parent is not None:
            self.write_ln(f"from . import {name} as {name}")
        elif name == "__version__":
            self.write_ln("__version__: str")
        elif inspect.ismethoddescriptor(value) and type(value).__name__ == "wrapper_descriptor":
            self.put_slot(name, parent)
        elif inspect.isbuiltin(function := getattr(value, "__func__", value)) and name != "__new__":
            self.put_op(function, name)
        else:
            super().put(value, name, parent)

    def put_slot(self, name: str, owner: type) -> None:
        if name not in ("__init__", "__delitem__"):
            other = "" if name in UNARY_SLOTS else ", other: typing.Any"
            signature = SPECIAL_SLOTS.get(name, f"(self{other}, /) -> {owner.__module__}.{owner.__qualname__}")
            self.write_ln(f"def {name}{self.simplify_types(signature)}: ...")

    def put_op(self, function, name: str) -> None:
        op = sys.modules["warploom"].registry.get(f"{function.__module__}.{function.__name__}".partition(".")[2])
        if op.result_names:
            self.write_ln(self.simplify_types(f"class {result_type(op)}(typing.NamedTuple):"))
            for result in op.result_names:
                self.write_ln(self.simplify_types(f"    {result}: {ARRAY}"))
        self.write_ln(f"def {name}{self.simplify_types(op_signature(op, method=self.depth > 0))}:")
        self.write(self.format_docstr(op.summary, self.depth + 1) + "\n")


def write_stub(module: ModuleType, path: Path) -> None:
    stubs = Stubs(module)
    stubs.put(module)
    # In annotations `bool` is Python's, not the dtype of that name.
    text = re.sub(r"(: |-> |\[)bool\b", r"\1builtins.bool", stubs.get())
    # mypy would object to these stubs themselves: an array's == gives an array, and the like.
    path.write_text("# mypy: ignore-errors\n" + text + "\nimport builtins\n", encoding="utf-8")


def main() -> None:
    extension = Path(sys.argv[1])
    package = extension.parent
    core = load_core(extension)
    for name, submodule in vars(core).items():
        if inspect.ismodule(submodule):
            write_stub(submodule, package / f"{name}.pyi")
    write_stub(core, package / "_core.pyi")


if __name__ == "__main__":
    main()
