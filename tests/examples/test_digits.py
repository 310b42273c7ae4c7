import re

import pytest

from harness.mpi import mpirun
from harness.programs import BUILD, ROOT, run


def test_digits_reaches_96_percent(device, request):
    if not (device.info.is_gpu or device == "cpu" or request.config.getoption("full")):
        pytest.skip("takes long on simulators and software drivers; runs with --full")
    output = run(BUILD / "bin/digits", WARPLOOM_DEVICE=str(device), WARPLOOM_CHECK="0").stdout
    right, total = map(int, re.search(r"\((\d+) of (\d+)\)", output).groups())
    assert output.startswith(f"device: {device} ")
    assert total == 360 and right / total >= 0.96


def test_four_ranks_match_one_process():
    command, environment = (
        (BUILD / "bin/digits", ROOT / "examples/digits"),
        {"WARPLOOM_DEVICE": "cpu", "WARPLOOM_CHECK": "0"},
    )
    job = mpirun(4, *command, **environment)
    assert job.returncode == 0, job.stderr
    assert "parameters on 4 ranks: identical" in job.stdout
    together, alone = (
        [float(loss) for loss in re.findall(r"loss (\S+)", text)]
        for text in (job.stdout, run(*command, **environment).stdout)
    )
    # The sums run in another order, and training carries their roundings on.
    assert len(alone) == 4 and together == pytest.approx(alone, rel=1e-3)
