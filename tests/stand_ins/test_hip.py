"""The hip host code, on the stand-in; and what AMD's own compiler makes of the kernels for its matrix units."""

import ctypes
import os
import re
from pathlib import Path

import pytest

import warploom as wl
from harness.devices import missing_compiler
from harness.matrix_kernels import matrix_kernels
from harness.programs import call_apart, shared_library
from harness.stand_ins import FOLDER, script_under


def test_transfers_launches_streams_and_failures():
    script = f"""
        info = wl.Device("hip:1").info
        assert (info.architecture, info.subgroup_width, info.compute_units) == ("gfx90a", 64, 104)
        host = np.arange(3 << 20, dtype=np.float32)
        x = wl.asarray(host, device="hip:1")
        with pytest.raises(wl.OutOfMemory, match="HIP could not allocate"):
            wl.empty(1 << 31, device="hip:1")
        assert np.array_equal(x.numpy(), host)

        x = x[:1000]
        y = x + x
        assert np.array_equal(y.numpy(), 2 * host[:1000])
        print("result", hex(y.data_ptr()), flush=True)
        callers = ctypes.c_int(-1)
        ctypes.CDLL("{FOLDER}/libstand_in.so").hipGetDevice(ctypes.byref(callers))
        assert callers.value == 0

        with wl.stream(0x101):
            x + x

        os.environ["STAND_IN_FAULT"] = "lost"
        with pytest.raises(wl.DeviceError, match="HIP could not launch a kernel: the stand-in failed"):
            x + x
    """
    lines = script_under("hip:gfx90a", script, STAND_IN_DEVICES="2", STAND_IN_LOG="1").stdout.splitlines()
    (address,) = (line.split()[1] for line in lines if line.startswith("result"))
    assert f"add_kernel on 1 in stream 0, writing {address}" in lines
    assert any(line.startswith("add_kernel on 1 in stream 0x101") for line in lines)


def test_the_runtime_that_is_already_loaded_is_the_one_used(tmp_path):
    """As PyTorch's own is, from a folder that nothing else searches."""
    script_under("hip:gfx90a", "")
    (tmp_path / "seven.cpp").write_text('extern "C" int hipRuntimeGetVersion(int* x) { return *x = 70000000, 0; }')
    rest = "-Wl,--no-as-needed", FOLDER / "libstand_in.so", "-Wl,-soname,libamdhip64.so.7"
    runtime = shared_library(tmp_path / "seven.cpp", tmp_path / "libamdhip64.so.7", *rest)
    script = f"ctypes.CDLL('{runtime}'); assert wl.Device('hip').info.driver.startswith('HIP 7')"
    script_under("hip:gfx90a", script)


@pytest.mark.parametrize(
    ("target", "width"),
    [
        ("gfx90a:xnack-", 64),
        ("gfx942:sramecc+:xnack-", 64),
        ("gfx9-generic", 64),
        ("gfx1030", 32),
        ("gfx11-generic", 32),
    ],
)
def test_an_offline_target_has_its_familys_waves(target, width):
    assert wl.offline_device(f"hip:{target}").info.subgroup_width == width


def compile_with_hiprtc(architecture, folder):
    """With the library's options, and -save-temps, which leaves the assembly in the current folder."""
    os.chdir(folder)
    sources = matrix_kernels(wl.offline_device(f"hip:{architecture}"))
    # As one file, since hipRTC spends much of its time starting.
    source = "".join(f"namespace {name} {{\n{text}}}\n" for name, text in sources.items())

    assert missing_compiler("hip:gfx90a") is None
    rtc = ctypes.CDLL(re.search(r"/\S+/libhiprtc\.so\S*", Path("/proc/self/maps").read_text())[0])
    options = [f"--offload-arch={architecture}".encode(), b"-O3", b"-w", b"-fno-strict-aliasing", b"-save-temps"]
    program = ctypes.c_void_p()
    assert rtc.hiprtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.hip", 0, None, None) == 0
    assert rtc.hiprtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options)) == 0


@pytest.mark.parametrize(
    "architecture", ["gfx942", "gfx1100", *(pytest.param(x, marks=pytest.mark.full) for x in ("gfx90a", "gfx1201"))]
)
def test_hiprtc_uses_the_matrix_units_and_spills_nothing(architecture, tmp_path):
    if reason := missing_compiler("hip:gfx90a"):
        pytest.skip(reason)
    call_apart(compile_with_hiprtc, architecture, str(tmp_path))
    (listing,) = (path.read_text() for path in tmp_path.rglob("*.s"))
    bodies = dict(re.findall(r"(?ms)^(\w+)_kernel:(.*?)\.end_amdhsa_kernel", listing))
    assert sorted(bodies) == ["conv_mma", "knn_filter_mma", "matmul_mma"]
    instruction = "v_mfma_f32_16x16x16" if architecture.startswith("gfx9") else "v_wmma_f32_16x16x16_f16"
    assert all(instruction in body for body in bodies.values())
    assert re.findall(r"\.(?:[sv]gpr_spill_count|private_segment_fixed_size): +(\d+)", listing) == ["0"] * 9
