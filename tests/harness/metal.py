"""Checks Metal source with Clang's C++14 front end, since Apple's compiler runs only on its own systems.

This finds errors of syntax, names, types, overloads and address spaces. It cannot show that Apple's compiler agrees.
"""

import functools
import re
import shutil
import subprocess
from pathlib import Path

ATTRIBUTES = {
    "buffer",
    "max_total_threads_per_threadgroup",
    "thread_index_in_threadgroup",
    "threadgroup_position_in_grid",
    "threadgroups_per_grid",
}
BUFFER_SLOTS = 31


@functools.cache
def clang():
    """Clang 19 or later, or None. Older ones refuse the stand-in header's types."""
    for path in filter(None, map(shutil.which, ("clang++-19", "clang++"))):
        if int(subprocess.check_output([path, "-dumpversion"]).split(b".")[0]) >= 19:
            return path
    return None


def check(source):
    assert set(re.findall(r"\[\[(\w+)", source)) <= ATTRIBUTES, "an attribute is not Metal's"
    slots = [int(slot) for slot in re.findall(r"\[\[buffer\((\d+)\)", source)]
    assert slots == list(range(len(slots))) and len(slots) <= BUFFER_SLOTS, f"the buffers are numbered {slots}"
    assert "#pragma METAL fp math_mode(safe)\n" in source, "fast math is left on"
    code = re.sub(r"//.*", "", source)
    assert not re.search(r"\bdouble\d?\b|\blong long\b|\b\d+\.\d+(e[-+]?\d+)?(?![\w.])", code), "Metal has no such type"
    # C++ allows an address space on a static variable, but not on an automatic one.
    source = re.sub(r"(?m)^  threadgroup ", "  static threadgroup ", source)
    flags = ["-std=c++14", "-w", "-fsyntax-only", "-nostdinc", "-fsigned-char", "-fno-lax-vector-conversions"]
    command = [clang(), *flags, "-I", Path(__file__).parent / "metal_include", "-x", "c++", "-"]
    result = subprocess.run(command, input=source, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
