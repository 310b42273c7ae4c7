import importlib.util
import re
import sys
from pathlib import Path

import pytest

from harness.programs import ROOT, run


@pytest.mark.full
def test_the_loss_curve_is_pytorchs():
    if importlib.util.find_spec("torch") is None or not Path("/usr/share/datasets/fashion-mnist").is_dir():
        pytest.skip("needs PyTorch and Debian's dataset-fashion-mnist")
    output = run(sys.executable, ROOT / "examples/fashion_mnist/train.py", "--steps", 200, WARPLOOM_CHECK="0").stdout
    assert float(re.search(r"difference in loss: (\S+)", output)[1]) < 1e-4
    assert float(re.search(r"accuracy +\S+ +(\S+)", output)[1]) > 0.8
