"""Running the programs that the build made."""

import os
import subprocess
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
