import re

import pytest

from harness.programs import BUILD, run


def test_digits_reaches_96_percent(device, request):
    if not (device.info.is_gpu or device == "cpu" or request.config.getoption("full")):
        pytest.skip("takes long on simulators and software drivers; runs with --full")
    output = run(BUILD / "bin/digits", WARPLOOM_DEVICE=str(device), WARPLOOM_CHECK="0").stdout
    right, total = map(int, re.search(r"\((\d+) of (\d+)\)", output).groups())
    assert output.startswith(f"device: {device} ")
    assert total == 360 and right / total >= 0.96
