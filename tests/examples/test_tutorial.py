import sys

import pytest

from harness.devices import MATRIX_SIMULATORS
from harness.programs import BUILD, ROOT, run

OUTPUTS = {
    "1_fuse": "2.625 4.625",
    "2_kernel": "0 8 16 111",
    "3_collective": "0.20 1.40 -1.00 1.00 0.20 1.40 -1.00 1.00",
    "4_tiles": "3 3 3 5",
    "5_register": "-2 Metal leaky_relu",
    "6_matrix_units": "2.718 0.000 2.718 9.488",
}


@pytest.mark.parametrize("step", OUTPUTS)
def test_each_step_prints_its_result(device, step):
    assert run(BUILD / f"bin/tutorial_{step}", WARPLOOM_DEVICE=str(device)).stdout.split() == OUTPUTS[step].split()


@pytest.mark.parametrize("device", MATRIX_SIMULATORS)
def test_the_last_step_runs_on_each_kind_of_matrix_unit(device):
    test_each_step_prints_its_result(device, "6_matrix_units")


PYTHON_OUTPUTS = {"1_stencil": "9 6 0 6 4 0 0 0 0 1", "2_histogram": "1000 0 50", "3_matmul": "2.5 0 2.5 13"}


@pytest.mark.parametrize(("step", "output"), PYTHON_OUTPUTS.items())
def test_each_python_step_prints_its_result(device, step, output):
    script = ROOT / f"examples/tutorial/{step}.py"
    assert run(sys.executable, script, WARPLOOM_DEVICE=str(device)).stdout.split() == output.split()
