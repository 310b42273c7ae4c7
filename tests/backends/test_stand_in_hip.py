"""The hip host code, against a stand-in runtime built on the real header. Kernels compile, but do not run."""

import ctypes
import os
import sys
from pathlib import Path

import pytest

import warploom as wl
from harness.devices import missing_compiler
from harness.programs import BUILD, call_apart, run, shared_library

SCRIPT = """
import ctypes, os, sys
import numpy as np, pytest, warploom as wl

info = wl.Device("hip:1").info
assert (info.name, info.architecture, info.subgroup_width, info.compute_units) == ("Stand-in", "gfx90a", 64, 104)
host = np.arange(3 << 20, dtype=np.float32)
x = wl.asarray(host, device="hip:1")
with pytest.raises(wl.OutOfMemory, match="HIP could not allocate"):
    wl.empty(1 << 30, device="hip:1")
assert np.array_equal(x.numpy(), host)

y = x + x
print("result", hex(y.data_ptr()), flush=True)
callers = ctypes.c_int(-1)
ctypes.CDLL(sys.argv[1]).hipGetDevice(ctypes.byref(callers))
assert callers.value == 0

with wl.stream(0x101):
    x + x

os.environ["STAND_IN_LOST"] = "1"
with pytest.raises(wl.DeviceError, match="HIP could not launch a kernel: the stand-in failed"):
    x + x
"""


def build_runtime(folder, major):
    if reason := missing_compiler("hip:gfx90a"):
        pytest.skip(reason)
    header = Path("/usr/include/hip/hip_runtime_api.h")
    if not header.exists() or "R0600" in header.read_text():
        pytest.skip("needs the headers of ROCm 5, which have the unversioned device properties")
    name = f"libamdhip64.so.{major}"
    flags = ["-D__HIP_PLATFORM_AMD__", f"-DMAJOR={major}", f"-Wl,-soname,{name}"]
    return shared_library(Path(__file__).with_name("stand_in_hip.cpp"), folder / name, *flags)


def test_transfers_launches_streams_and_failures(tmp_path):
    runtime = build_runtime(tmp_path, 6)
    folders = f"{tmp_path}:{os.environ.get('WARPLOOM_DRIVER_PATH', '')}"
    lines = run(
        sys.executable, "-c", SCRIPT, runtime, WARPLOOM_DRIVER_PATH=folders, WARPLOOM_DEVICE="hip"
    ).stdout.splitlines()
    (address,) = (line.split()[1] for line in lines if line.startswith("result"))
    assert f"add_kernel on 1 in stream 0, writing {address}" in lines
    assert any(line.startswith("add_kernel on 1 in stream 0x101") for line in lines)


def test_check_fails_a_driver_that_runs_nothing(tmp_path):
    folders = f"{build_runtime(tmp_path, 6).parent}:{os.environ.get('WARPLOOM_DRIVER_PATH', '')}"
    command = BUILD / "bin/warploom", "check", "negative", "zeros", "--device", "hip:0"
    assert "2 of 2 ops failed" in run(*command, status=1, WARPLOOM_DRIVER_PATH=folders, WARPLOOM_POISON="0").stderr


def load_first(runtime):
    ctypes.CDLL(runtime)
    assert wl.Device("hip").info.driver.startswith("HIP 7")


def test_the_runtime_that_is_already_loaded_is_the_one_used(tmp_path):
    """As PyTorch's own is, from a folder that nothing else searches."""
    (tmp_path / "installed").mkdir()
    folders = f"{build_runtime(tmp_path / 'installed', 6).parent}:{os.environ.get('WARPLOOM_DRIVER_PATH', '')}"
    call_apart(load_first, str(build_runtime(tmp_path, 7)), WARPLOOM_DRIVER_PATH=folders)
