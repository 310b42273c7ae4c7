import re
import sys
from pathlib import Path

import pytest

from harness.programs import ROOT, run


@pytest.mark.full
@pytest.mark.gpu
def test_the_network_learns_fashion_mnist(device):
    if not Path("/usr/share/datasets/fashion-mnist").is_dir():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    output = run(sys.executable, ROOT / "examples/fashion_mnist/convnet.py", "--device", device).stdout
    assert float(re.search(r"test accuracy: (\S+)%", output)[1]) >= 88
