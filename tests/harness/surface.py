"""Describes what programs can rely on in this build: Python's names, the command's flags, and the plans to force.

`python -m harness.surface FOLDER`, run from tests/, stores that for a release.
"""

import ast
import importlib
import inspect
import json
import re
import sys
from pathlib import Path

import warploom as wl

from .programs import BUILD, run

MODULES = ("warploom", "warploom.optim", "warploom.torch")
PLAN_TARGETS = ("cuda:sm_90a", "cuda:sm_80", "wgsl")
# Beside each op's own example: problems that reach other variants, or other choices within one.
PLAN_PROBLEMS = [
    ("matmul", {"dtype": "float64"}),
    ("matmul", {"dtype": "float32", "precision": "tf32"}),
    ("matmul", {"dtype": "bfloat16", "shapes": ["4096x4096", "4096x4"]}),
    ("conv2d", {"dtype": "float16", "shapes": ["8x3x224x224", "64x3x7x7"], "stride": 2}),
    ("conv2d", {"dtype": "float16", "shapes": ["8x64x56x56", "64x1x3x3"], "groups": 64}),
    ("search.knn", {"dtype": "float16", "shapes": ["1024x128", "1000000x128"]}),
    ("search.knn", {"dtype": "float32", "shapes": ["4x128", "1000000x128"]}),
    ("softmax", {"shapes": ["64x131072"]}),
    ("sum", {"shapes": ["4096x4096"], "axis": 0}),
    ("fft.fft", {"dtype": "complex64", "shapes": ["4x1048576"]}),
]


def _nanobind_signatures(function):
    for text, _, defaults in function.__nb_signature__:
        code = re.sub(r"\\=?(\d+)", r"DEFAULT_\1", text.splitlines()[-1])
        parameters = ast.parse(f"{code}: ...").body[0].args
        for parameter in ast.walk(parameters):
            if isinstance(parameter, ast.arg):
                parameter.annotation = None
        values = {f"DEFAULT_{index}": value for index, value in enumerate(defaults or ())}
        yield inspect.signature(eval(f"lambda {ast.unparse(parameters)}: None", values))


def signatures(value):
    """Each overload's parameters, as {name: "KIND" or "KIND = default"}."""
    if hasattr(value, "__nb_signature__"):
        found = list(_nanobind_signatures(value))
    elif inspect.isclass(value) or not callable(value):
        return []
    else:
        try:
            found = [inspect.signature(value)]
        except ValueError:
            return []

    def describe(parameter):
        default = re.sub(r" at 0x\w+", "", repr(parameter.default))
        return parameter.kind.name.lower() + ("" if parameter.default is parameter.empty else f" = {default}")

    return [{name: describe(parameter) for name, parameter in each.parameters.items()} for each in found]


def _is_ours(value):
    return (value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", "")).startswith("warploom")


def _members(owner):
    if inspect.ismodule(owner):
        # What a module written in Python imports for its own use is not its interface.
        written = owner.__name__ in MODULES[1:]
        own = lambda value: not written or getattr(value, "__module__", None) == owner.__name__
        return {name: value for name, value in vars(owner).items() if name[0] != "_" and own(value)}
    names = {name for base in owner.__mro__ if _is_ours(base) for name in vars(base)}
    special = lambda name: name.startswith("__") and callable(getattr(owner, name)) and name != "__class__"
    return {name: getattr(owner, name) for name in names if name[0] != "_" or special(name)}


def python_names():
    """{dotted name: its signatures}"""
    names = {}

    def visit(path, owner):
        for name, value in sorted(_members(owner).items()):
            names[f"{path}.{name}"] = signatures(value)
            is_scope = inspect.ismodule(value) or inspect.isclass(value)
            if is_scope and _is_ours(value) and f"{path}.{name}" not in MODULES:
                visit(f"{path}.{name}", value)

    for module in MODULES:
        visit(module, importlib.import_module(module))
    return names


def command_flags():
    """{command: its flags}, with "" for the program's own."""

    def flags(*command):
        lines = re.findall(r"(?m)^  (-\S+)", run(BUILD / "bin/warploom", *command, "--help").stdout)
        return sorted(flag for line in lines for flag in line.split(","))

    listed = run(BUILD / "bin/warploom", "--help").stdout.partition("Subcommands:")[2]
    return {"": flags()} | {name: flags(name) for name in re.findall(r"(?m)^  (\w+) ", listed)}


def offered_choices(op, problem, forced):
    """{name: candidates} for the choices that the op makes on this problem."""
    with wl.forced_plan(forced):
        choices = wl.registry.get(op).specialize(**problem).plan().choices
    return {choice.name: choice.candidates for choice in reversed(choices)}


def plans():
    """Rows of an op, a problem, the variant forced, and the choices then offered. No two offer the same."""
    examples = [(op, {"dtype": dtype}) for op in wl.registry.names() for dtype in ("float32", "float16")]
    rows, seen = [], []

    def visit(op, problem, forced):
        try:
            offered = offered_choices(op, problem, forced)
        except wl.Unsupported:  # another of the op's launches refuses that variant
            return
        if not offered or (problem["target"], offered) in seen:
            return
        seen.append((problem["target"], offered))
        rows.append({"op": op, "problem": problem, "forced": forced, "offered": offered})
        for name, candidates in offered.items():
            for variant in candidates if name not in forced and not candidates[0].lstrip("-").isdigit() else ():
                visit(op, problem, forced | {name: variant})

    for target in PLAN_TARGETS:
        for op, problem in examples + PLAN_PROBLEMS:
            if wl.registry.get(op).can_specialize(**problem, target=target):
                visit(op, problem | {"target": target}, {})
    return rows


def store(folder):
    for name, rows in {"python": python_names(), "command": command_flags(), "plans": plans()}.items():
        lines = map(json.dumps, rows.items() if isinstance(rows, dict) else rows)
        (folder / f"{name}.jsonl").write_text("".join(f"{line}\n" for line in lines))


if __name__ == "__main__":
    store(Path(sys.argv[1]))
