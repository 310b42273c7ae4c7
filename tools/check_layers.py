"""Checks that each folder of src/ includes only itself and those before it, and that public headers stay public."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = ["core", "ir", "lang", "print", "runtime", "backends", "blocks", "io", "dist", "ops", "api", "c", "cli"]
INCLUDE = re.compile(r'\s*#\s*include\s*"([^"]+)"')
HOST_HEADER = re.compile(r"\s*#\s*include\s*<(sys/.*|unistd|dlfcn|fcntl|pthread|sched|windows|io)\.h>")


def fault(own: str, included: str) -> str | None:
    """What is wrong with a file in the layer `own` (or "include") including that path."""
    other = included.split("/")[0]
    if other == "..":
        return "includes are named from src/ or include/"
    if other not in LAYERS or other == own:
        return None
    if own == "include":
        return "a public header includes only public headers"
    if LAYERS.index(other) > LAYERS.index(own):
        return f"{own} comes before {other}"
    if other == "backends" and own != "api":
        return "only api names a back end; ask for a capability"
    return None


def faults(root: Path) -> Iterator[str]:
    for path in sorted([*root.glob("src/**/*.[ch]pp"), *root.glob("include/**/*.hpp")]):
        name = path.relative_to(root)
        own = name.parts[1] if name.parts[0] == "src" else "include"
        if own not in [*LAYERS, "include"]:
            yield f"{name}: src/{own} has no place in LAYERS"
            continue
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
            if (match := INCLUDE.match(line)) and (problem := fault(own, match[1])):
                yield f"{name}:{number}: {match[1]}: {problem}"
            if HOST_HEADER.match(line) and not name.is_relative_to("src/core/host"):
                yield f"{name}:{number}: only src/core/host includes the operating system's headers"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(__file__).resolve().parents[1])) or None)
