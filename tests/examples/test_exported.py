"""Exported source runs from its text alone, in a process that never loads the library."""

import sys

import numpy as np
import pytest
import scipy.special

import warploom as wl
from harness.programs import ROOT, run

PROBLEMS = {
    "softmax": ([(30, 1000)], lambda x: scipy.special.softmax(x, axis=-1)),
    "sum": ([(300, 5001)], np.sum),  # two launches, with scratch between them
    "matmul": ([(130, 70), (70, 90)], np.matmul),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_exported_source_runs_alone(name, device, tmp_path):
    backend = wl.Device(device).backend
    if backend not in ("cuda", "opencl"):
        pytest.skip("the example runs CUDA and OpenCL")
    if backend == "cuda":
        pytest.importorskip("cupy")
    shapes, reference = PROBLEMS[name]
    inputs = [np.random.default_rng(seed).uniform(0, 1, shape).astype(np.float32) for seed, shape in enumerate(shapes)]
    target = "cuda:sm_75" if backend == "cuda" else "opencl"
    (tmp_path / "kernels.txt").write_text(wl.registry.get(name).specialize(shapes=shapes).source(target))
    for i, x in enumerate(inputs):
        np.save(tmp_path / f"{i}.npy", x)
    files = [f"{i}.npy" for i in range(len(inputs))]
    run(sys.executable, ROOT / "examples/exported/run.py", "kernels.txt", *files, "-o", "out.npy", cwd=tmp_path)
    expected = reference(*(x.astype(np.float64) for x in inputs))
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected, rtol=2e-6)  # sums of positive float32 terms
