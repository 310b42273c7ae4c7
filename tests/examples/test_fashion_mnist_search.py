import runpy
import sys
from pathlib import Path

import pytest

import warploom as wl
from harness.programs import ROOT, run

DATA = Path("/usr/share/datasets/fashion-mnist")
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="needs Debian's dataset-fashion-mnist")


def search(device, *options):
    return run(sys.executable, ROOT / "examples/fashion_mnist/search.py", "--device", device, *options).stdout


def test_a_slice_has_the_neighbours_of_a_brute_force(device):
    assert "brute force for 48 of 48" in search(device, "--rows", 3000, "--queries", 48)


@pytest.mark.gpu
@pytest.mark.full
def test_every_image_has_the_neighbours_of_a_brute_force(device):
    assert "brute force for 10000 of 10000" in search(device)


@pytest.mark.parametrize("count", [1500, pytest.param(60000, marks=[pytest.mark.gpu, pytest.mark.full])])
def test_kmeans_reaches_the_inertia_of_scikit_learn(device, count):
    cluster = pytest.importorskip("sklearn.cluster")
    if device != wl.Device("cpu") and not device.info.is_gpu:
        pytest.skip("too slow on a stand-in")
    load = runpy.run_path(str(ROOT / "examples/fashion_mnist/search.py"))["load"]
    images = load(DATA, "train", count)[0].astype("float32")
    theirs = cluster.KMeans(10, init=images[:10], n_init=1, max_iter=25).fit(images).inertia_
    assert wl.search.kmeans(images, 10, init=images[:10]).inertia == pytest.approx(theirs, rel=1e-3)
