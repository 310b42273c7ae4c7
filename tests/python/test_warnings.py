"""Warnings go through Python's own filters."""

import os
import subprocess
import sys

# The variable is read inside the first op, while the GIL is released.
SCRIPT = """
import warnings
import warploom as wl
x = wl.empty(4, device="cpu")
warnings.simplefilter("error")
try:
    wl.fill(x, 1)
except wl.WarploomWarning as warning:
    print(warning)
print(wl.sum(x).item())
"""


def test_an_error_filter_raises_a_warning_from_inside_an_op():
    environment = os.environ | {"WARPLOOM_LOG": "loud"}
    result = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True)
    assert result.stdout.splitlines() == ["ignoring WARPLOOM_LOG=loud: it must be 1 or 0, or on or off", "4.0"]
    assert result.stderr == ""
