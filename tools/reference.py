"""Prints docs/reference.md from the table of ops:  python tools/reference.py > docs/reference.md"""

import itertools
import re

import warploom as wl

INTRODUCTION = """\
# Reference of the ops

Every op in the [registry](registry.md), as Python spells it. C++ has the same names, with a struct of options in place
of the keywords. Arrays, devices, files, optimizers, ODE solvers and search indices are described on
[their own pages](../README.md#manual), and by `help` in Python. `tools/reference.py` writes this page.
"""


def module_of(name: str) -> str:
    return f"wl.{name}".rpartition(".")[0]


def entry(name: str) -> str:
    op = wl.registry.get(name)
    parameters, _, results = op.signature.partition(" -> ")
    summary = re.sub(r"([*<])", r"\\\1", op.summary)
    return f"- **`{name.rpartition('.')[2]}`**`({parameters})`{f' → {results}' if results else ''}<br>{summary}"


def main() -> None:
    names = [name for name in wl.registry.names() if wl.registry.get(name).is_function]
    print(INTRODUCTION, end="")
    for module, members in itertools.groupby(sorted(names, key=lambda name: (module_of(name), name)), module_of):
        print(f"\n## {module}\n", *map(entry, members), sep="\n")


if __name__ == "__main__":
    main()
