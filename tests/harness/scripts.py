"""Running Python in a process of its own, for tests that need cold caches, a fork or an exit."""

import os
import sys

from .programs import ROOT, run


def run_script(script, *arguments, status=0, **environment):
    """The script has `sys`, `wl` and `workloads`. If it crashes or hangs, it shows every thread's stack and fails."""
    start = """
import faulthandler, sys
import warploom as wl
from harness import workloads
faulthandler.enable()
faulthandler.dump_traceback_later(500, exit=True)
"""
    path = os.pathsep.join([str(ROOT / "tests"), os.environ.get("PYTHONPATH", "")])
    return run(sys.executable, "-c", start + script, *arguments, status=status, PYTHONPATH=path, **environment)
