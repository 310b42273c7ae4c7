"""Which devices a test run uses."""

import contextlib
import functools

import numpy as np

import warploom as wl

from . import browser, vulkan

# The cpu device with a GPU's limits, so that plans shaped for GPUs are interpreted and checked.
SIMULATORS = ("cpu:wide32", "cpu:wide64", "cpu:narrow")
# These differ from the first two only in their matrix units, so they get only the cases that use those.
MATRIX_SIMULATORS = ("cpu:turing", "cpu:ampere", "cpu:cdna3", "cpu:rdna3", "cpu:opaque")
TARGETS = ("cuda:sm_90a", "cuda:sm_80", "cuda:sm_75", "hip:gfx90a", "hip:gfx942", "hip:gfx1100")
TARGETS += ("vulkan:typical", "vulkan:baseline", "wgsl")


def _only_what_was_named(config):
    return config.getoption("device") or config.getoption("target")


def chosen_devices(config):
    if _only_what_was_named(config):
        return config.getoption("device")
    present = ["cpu" if device == wl.Device("cpu") else str(device) for device in wl.devices()]
    return list(dict.fromkeys([*present, *SIMULATORS]))


def chosen_targets(config):
    """Offline targets: by default, those whose compiler is here while no device of their back end is."""
    if _only_what_was_named(config):
        return config.getoption("target")
    # A Vulkan driver does not check what it is given, so spirv-val is needed even beside one.
    present = {device.backend for device in wl.devices()} - {"vulkan"}
    return [target for target in TARGETS if target.split(":")[0] not in present and missing_compiler(target) is None]


def is_stand_in(info):
    """Whether it is one of tools/stand-in's, which the library takes for a GPU."""
    return info.name.startswith("Stand-in")


def is_real_gpu(info):
    return info.is_gpu and not is_stand_in(info)


def has_matrix_units(info):
    return bool(info.matrix_units)


def missing_device(name):
    """Why there is no such device, or None if there is."""
    try:
        wl.Device(name)
    except wl.Error as error:
        return str(error)
    return None


@functools.cache
def missing_compiler(target):
    """Why kernels cannot be compiled for a target here, or None if they can."""
    if target.startswith("vulkan"):
        return vulkan.MISSING
    if target == "wgsl":
        return None if browser.chromium() else "there is no chromium"
    try:
        wl.compile_offline(wl.offline_device(target), 'extern "C" __global__ void probe() {}')
    except (wl.Unsupported, wl.InvalidArgument) as error:
        return str(error)
    return None


@functools.cache
def _flushes_subnormals(device, dtype):
    # Only these may, so nothing else is asked.
    allowed = {"float32": ("webgpu", "opencl", "vulkan", "metal"), "float64": ("webgpu", "vulkan")}.get(dtype, ())
    if device.backend not in allowed or device.info.offline:
        return False
    if dtype == "float64" and not device.info.capabilities.float64:
        return False
    # Each instruction may choose for itself.
    return not (wl.asarray([np.finfo(dtype).tiny], dtype=dtype, device=device) * 0.5 > 0).item()


def flushes_subnormals(dtype="float32"):
    """Whether the default device's arithmetic in this real dtype takes subnormal numbers for zero."""
    return _flushes_subnormals(wl.default_device(), str(dtype))


def flushes_matrix_operands():
    """Whether the default device's matrix units take 16-bit subnormals for zero, as AMD says of the MI200 series."""
    return wl.default_device().info.architecture.startswith("gfx90a")


@contextlib.contextmanager
def default_device(device):
    previous = wl.default_device()
    wl.set_default_device(device)
    try:
        yield device
    finally:
        wl.set_default_device(previous)
