"""What runs without --full. Compiling dominates the time, so the slower a compiler, the fewer kernels it gets."""

import math
import os

import warploom as wl

from .case import is_taken
from .devices import MATRIX_SIMULATORS, TARGETS, is_stand_in
from .inputs import map_inputs

# A simulator that gets the case table alone, to show every op with few threads in a workgroup.
SMALL_WORKGROUPS = "cpu:small"
AMD_TARGETS = [target for target in TARGETS if target.startswith("hip")]
VULKAN_TARGETS = [target for target in TARGETS if target.startswith("vulkan")]


def is_software(backend, name):
    return name.startswith(backend) and name not in TARGETS and not wl.Device(name).info.is_gpu


def is_worth_its_time(name, folder):
    """Whether the tests in a folder run on a device that nobody has asked for. The case table shows it every op."""
    if is_software("vulkan", name):
        return folder in ("backends", "stress")
    return not (is_software("opencl", name) and folder == "ops")


def lavapipe_share(device):
    """Three runs divide the cases: one with the system's driver, and two under the validation layers."""
    return 0 if "VK_INSTANCE_LAYERS" not in os.environ else 1 if device.info.capabilities.pointers else 2


def variant(case):
    """The op, and the variants that the case forces."""
    return case.name, *(value for value in case.plan.values() if isinstance(value, str))


def walk(case):
    """What decides how a case's kernels walk memory: its inputs' layouts, and whether they fill more than a tile."""
    found = []
    map_inputs(lambda x: found.append((x.layout, math.prod(x.shape) > 4096)), (case.args, case.kwargs))
    return frozenset(layout for layout, _ in found), any(is_large for _, is_large in found)


def on_matrix_units(table):
    return [(family, case) for family, case in table if {"mma", "flash"} & set(case.plan.values())]


def for_stand_in(table, info):
    """For each op and forced variant, the first case that the device takes; on matrix units, one for each dtype."""
    listed = {str(unit.operand_dtype) for unit in info.matrix_units}
    twin = wl.offline_device(f"{info.backend}:{info.architecture}")
    firsts = {}
    for family, case in table:
        key = variant(case), frozenset(listed & set(case.dtypes) if on_matrix_units([(family, case)]) else ())
        if key in firsts or not info.capabilities.float64 and {"float64", "complex128"} & set(case.dtypes):
            continue
        if not (case.plan and case.offline) or is_taken(case, twin):
            firsts[key] = family, case
    return list(firsts.values())


def sample(table, place):
    """The (family, case) pairs for a device or an offline target."""
    if place in MATRIX_SIMULATORS:
        # Each gets the cases that cover every op, and its share of the rest. Ampere's alone has every dtype.
        turn, count = MATRIX_SIMULATORS.index(place), len(MATRIX_SIMULATORS)
        dealt = lambda n, case: (
            place == "cpu:ampere" if {"float64", "complex128"} & set(case.dtypes) else n % count == turn
        )
        return [row for n, row in enumerate(on_matrix_units(table)) if not row[1].full or dealt(n, row[1])]
    table = [(family, case) for family, case in table if not case.slow and (place in ("cpu", "wgsl") or not case.full)]
    for targets in (AMD_TARGETS, VULKAN_TARGETS):
        if place in targets:
            return table[targets.index(place) :: len(targets)]
    if place not in TARGETS and is_stand_in(info := wl.Device(place).info):
        return for_stand_in(table, info)
    if place != SMALL_WORKGROUPS and not is_software(("opencl", "vulkan"), place):
        return table
    firsts = {}
    for family, case in table:
        firsts.setdefault((variant(case), place.startswith("opencl") and walk(case)), (family, case))
    chosen = list(firsts.values())
    if not place.startswith("vulkan"):
        return chosen
    device = wl.Device(place)
    chosen = chosen[lavapipe_share(device) :: 3]
    listed = {str(unit.operand_dtype) for unit in device.info.matrix_units}
    return chosen + [row for row in on_matrix_units(table) if listed & set(row[1].dtypes) and row not in chosen]
