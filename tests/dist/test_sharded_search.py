import os
import sys
from pathlib import Path

import pytest

import warploom as wl
from harness.mpi import mpirun


def test_a_sharded_index_answers_as_one_device_does(device, tmp_path):
    if device != wl.Device("cpu") and device.backend != "cuda":
        pytest.skip("other devices change nothing in how ranks talk")
    ranks = 3 if device.backend == "cpu" else 2
    program = Path(__file__).with_name("search_ranks.py")
    job = mpirun(ranks, sys.executable, program, device, tmp_path, PYTHONPATH=os.pathsep.join(sys.path))
    assert job.returncode == 0, job.stdout + job.stderr
    assert job.stdout.count("passed") == ranks
