"""The hip host code, against a stand-in runtime built on the real header. Kernels compile, but do not run."""

import os
import sys
from pathlib import Path

import pytest

from harness.devices import missing_compiler
from harness.programs import run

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

os.environ["STAND_IN_LOST"] = "1"
with pytest.raises(wl.DeviceError, match="HIP could not launch a kernel: the stand-in failed"):
    x + x
"""


def test_transfers_launches_and_failures(tmp_path):
    if reason := missing_compiler("hip:gfx90a"):
        pytest.skip(reason)
    header = Path("/usr/include/hip/hip_runtime_api.h")
    if not header.exists() or "R0600" in header.read_text():
        pytest.skip("needs the headers of ROCm 5, which have the unversioned device properties")
    runtime = tmp_path / "libamdhip64.so.6"
    source = Path(__file__).with_name("stand_in_hip.cpp")
    run("c++", "-std=c++17", "-shared", "-fPIC", "-w", "-D__HIP_PLATFORM_AMD__", source, "-o", runtime)
    folders = f"{tmp_path}:{os.environ.get('WARPLOOM_DRIVER_PATH', '')}"
    lines = run(sys.executable, "-c", SCRIPT, runtime, WARPLOOM_DRIVER_PATH=folders).stdout.splitlines()
    (address,) = (line.split()[1] for line in lines if line.startswith("result"))
    assert f"add_kernel on 1, writing {address}" in lines
