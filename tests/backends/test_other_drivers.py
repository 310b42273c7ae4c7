"""OpenCL and WebGPU drivers that we lack, played by the software ones with other limits or in disguise."""

import itertools
import os
from pathlib import Path

import numpy as np
import pytest

import warploom as wl
from harness import browser, workloads
from harness.devices import default_device, missing_compiler, missing_device
from harness.programs import ROOT, call_apart, shared_library

HERE = Path(__file__).parent


@pytest.fixture
def pocl():
    found = [str(device) for device in wl.devices() if device.info.driver.startswith("Portable Computing Language")]
    return found[0] if found else pytest.skip("needs PoCL")


def check_families(names, threads):
    info = wl.default_device().info
    assert (info.max_workgroup_size, info.subgroup_width) == (threads, 0)
    assert wl.ones(1000).numpy().tolist() == [1] * 1000
    for name in names:
        workloads.run(name, np.random.default_rng(0), lambda: 40)
    x = np.random.default_rng(0).permutation(5000).astype("float32")
    assert wl.topk(wl.asarray(x), 1500).values.tolist() == list(range(4999, 3499, -1))


@pytest.mark.parametrize("name", workloads.FAMILIES)
def test_a_limit_on_threads_that_is_no_power_of_two(name):
    lengths = itertools.cycle([21, 13] if name == "conv" else [130, 97])
    with default_device(wl.Device("cpu:small")):
        workloads.run(name, np.random.default_rng(0), lambda: next(lengths))


def test_opencl_with_128_threads_a_workgroup(pocl):
    names = ["elementwise", "manipulation", "topk"]
    call_apart(check_families, names, 128, WARPLOOM_DEVICE=pocl, POCL_MAX_WORK_GROUP_SIZE="128")


def test_opencl_on_an_nvidia_card_with_another_compiler_and_few_registers(pocl, tmp_path):
    if not Path("/usr/include/CL/cl.h").exists():
        pytest.skip("needs OpenCL's headers")
    shared_library(
        HERE / "disguised_opencl.cpp", tmp_path / "libOpenCL.so.1", "-Wl,--no-as-needed", "-l:libOpenCL.so.1"
    )
    call_apart(check_families, ["reduce", "softmax"], 256, WARPLOOM_DEVICE=pocl, WARPLOOM_DRIVER_PATH=str(tmp_path))


@pytest.fixture
def wgpu_native():
    folders = os.environ.get("WARPLOOM_DRIVER_PATH", "").split(":")
    found = [path for folder in folders if (path := Path(folder, "libwgpu_native.so")).exists()]
    if not found or missing_device("webgpu"):
        pytest.skip("needs webgpu, with wgpu-native in WARPLOOM_DRIVER_PATH")
    return found[0]


@pytest.fixture
def disguised_wgpu(wgpu_native, tmp_path):
    flags = ["-I", ROOT / "src", "-Wl,--no-as-needed", wgpu_native]
    return shared_library(HERE / "disguised_wgpu.cpp", tmp_path / "libwgpu_native.so", *flags).parent


def expect_adapter(system, most_buffers):
    info = wl.Device("webgpu").info
    assert info.driver.startswith(f"wgpu on {system}")
    assert most_buffers in (None, info.max_buffers)


def test_wgpu_on_metal_leaves_two_buffer_slots_free(disguised_wgpu):
    call_apart(expect_adapter, "Metal", 29, WARPLOOM_DRIVER_PATH=str(disguised_wgpu), DISGUISE_VERSION="27")


def test_another_version_of_wgpu_is_passed_over(disguised_wgpu, wgpu_native):
    folders = f"{disguised_wgpu}:{wgpu_native.parent}"
    call_apart(expect_adapter, "Vulkan", None, WARPLOOM_DRIVER_PATH=folders, DISGUISE_VERSION="29")


def expect_absence(reason):
    assert reason in wl.absent_backends()["webgpu"]


def test_another_version_of_wgpu_alone_is_named(tmp_path):
    # Whatever name is asked for, this library is all that the machine has.
    (tmp_path / "only.cpp").write_text("""
#include <dlfcn.h>
#include <cstring>
extern "C" unsigned wgpuGetVersion() { return 29 << 24; }
extern "C" void* dlopen(const char* name, int flags) noexcept {
  const auto real = reinterpret_cast<decltype(&dlopen)>(dlsym(RTLD_NEXT, "dlopen"));
  return real(name != nullptr && std::strstr(name, "libwgpu_native") ? nullptr : name, flags);
}""")
    only = shared_library(tmp_path / "only.cpp", tmp_path / "only.so")
    call_apart(expect_absence, "is version 29. Install wgpu-native 27", LD_PRELOAD=str(only))


def test_chromium_refuses_what_wgpu_lets_pass():
    """So the case table's passing there means something."""
    if reason := missing_compiler("wgsl"):
        pytest.skip(reason)
    kernel = "var<workgroup> x: array<f32, {}>; @compute @workgroup_size(8) fn main() {{ {} }}".format
    assert browser.complaints(kernel(4096, "x[0] = 1.0f;")) == ""
    assert "cannot be represented" in browser.complaints(kernel(1, "x[0] = 3.4028235e+38f;"))
    assert "uniform control flow" in browser.complaints(kernel(1, "if (x[0] > 0) { workgroupBarrier(); }"))
    with pytest.raises(AssertionError, match="16400 bytes of workgroup memory"):
        browser.check(kernel(4097, "x[0] = 1.0f;"))
