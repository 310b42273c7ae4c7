"""NVTX ranges, seen through a stand-in for the library that a profiler would be listening to."""

import sys

from harness.programs import run

STAND_IN = r"""
#include <cstdio>
extern "C" int nvtxRangePushA(const char* name) { return std::fprintf(stderr, "(%s", name); }
extern "C" int nvtxRangePop() { return std::fputs(")", stderr); }
"""
SCRIPT = """
import contextlib, warploom as wl
x = wl.ones(3)
with contextlib.suppress(wl.InvalidArgument):
    wl.softmax(x, 5)
x + x
"""


def test_ops_are_ranges_under_a_profiler_alone(tmp_path):
    (tmp_path / "nvtx.cpp").write_text(STAND_IN)
    run("c++", "-shared", "-fPIC", "nvtx.cpp", "-o", "libnvtx3interop.so.1", cwd=tmp_path)

    def ranges(profiler):
        environment = {"WARPLOOM_DRIVER_PATH": str(tmp_path), "NVTX_INJECTION64_PATH": profiler}
        return run(sys.executable, "-c", SCRIPT, WARPLOOM_DEVICE="cpu", **environment).stderr

    assert ranges("profiler.so") == "(ones(fill))(softmax)(add)"
    assert ranges("") == ""
