"""What runs without --full. Compiling dominates the time, so the slower a compiler, the fewer kernels it gets."""

import math

import warploom as wl

from .devices import TARGETS
from .inputs import map_inputs

AMD_TARGETS = [target for target in TARGETS if target.startswith("hip")]


def is_software_opencl(name):
    return name.startswith("opencl") and not wl.Device(name).info.is_gpu


def variant(case):
    """The op, and the variants that the case forces."""
    return case.name, *(value for value in case.plan.values() if isinstance(value, str))


def walk(case):
    """What decides how a case's kernels walk memory: its inputs' layouts, and whether they fill more than a tile."""
    found = []
    map_inputs(lambda x: found.append((x.layout, math.prod(x.shape) > 4096)), (case.args, case.kwargs))
    return frozenset(layout for layout, _ in found), any(is_large for _, is_large in found)


def sample(table, place):
    """The (family, case) pairs for a device or an offline target."""
    table = [(family, case) for family, case in table if not case.slow and (place == "cpu" or not case.full)]
    if place in AMD_TARGETS:
        return table[AMD_TARGETS.index(place) :: len(AMD_TARGETS)]
    if not is_software_opencl(place):
        return table
    firsts = {}
    for family, case in table:
        firsts.setdefault((variant(case), walk(case)), (family, case))
    return list(firsts.values())
