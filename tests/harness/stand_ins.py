"""Running things under tools/stand-in, whose HIP and Metal drivers run kernels on the host."""

import platform
import sys
import textwrap

import pytest

from .programs import ROOT, run

PRELUDE = "import ctypes, os, sys, numpy as np, pytest, warploom as wl\n"
FOLDER = ROOT / "build/stand-ins"


def under(target, *command, **keywords):
    """As `run`, with the stand-in for a target such as "metal" or "hip:gfx942"."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        pytest.skip("the stand-ins need Linux on x86-64")
    return run(ROOT / "tools/stand-in", target, *command, **keywords)


def script_under(target, script, **keywords):
    return under(target, sys.executable, "-c", PRELUDE + textwrap.dedent(script), **keywords)


def pytest_under(target, *arguments, **keywords):
    options = "-q", "-p", "no:cacheprovider", "--device", target.split(":")[0]
    return under(target, sys.executable, "-m", "pytest", *options, *arguments, **keywords)
