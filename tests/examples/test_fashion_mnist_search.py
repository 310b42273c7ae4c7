import sys
from pathlib import Path

import pytest

from harness.programs import ROOT, run

pytestmark = pytest.mark.skipif(
    not Path("/usr/share/datasets/fashion-mnist").is_dir(), reason="needs Debian's dataset-fashion-mnist"
)


def search(device, *options):
    return run(sys.executable, ROOT / "examples/fashion_mnist/search.py", "--device", device, *options).stdout


def test_a_slice_has_the_neighbours_of_a_brute_force(device):
    assert "brute force for 48 of 48" in search(device, "--rows", 3000, "--queries", 48)


@pytest.mark.gpu
@pytest.mark.full
def test_every_image_has_the_neighbours_of_a_brute_force(device):
    assert "brute force for 10000 of 10000" in search(device)
