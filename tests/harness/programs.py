"""Running the programs that the build made."""

import os
import subprocess
import sys
from pathlib import Path

import warploom as wl

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(wl.__file__).parents[2]


def run(*command, cwd=ROOT, status=0, **environment):
    """Runs a command, checks its exit status, and returns it with its output as text."""
    result = subprocess.run(
        list(map(str, command)), cwd=cwd, env=os.environ | environment, capture_output=True, text=True, errors="replace"
    )
    assert result.returncode == status, f"exit status {result.returncode}\n{result.stdout}{result.stderr}"
    return result


def call_apart(function, *arguments, **environment):
    """Calls a test module's function in a new process, for what the library reads only once. Arguments are literals."""
    path = Path(function.__code__.co_filename)
    script = f"import runpy; runpy.run_path({str(path)!r})[{function.__name__!r}](*{arguments!r})"
    folders = os.pathsep.join([str(ROOT / "tests"), str(Path(wl.__file__).parents[1])])
    return run(sys.executable, "-c", script, **environment, PYTHONPATH=folders)


def shared_library(source, path, *flags):
    """Builds one C++ file as a library at `path`."""
    run("c++", "-std=c++20", "-shared", "-fPIC", "-w", source, *flags, "-o", path)
    return path
