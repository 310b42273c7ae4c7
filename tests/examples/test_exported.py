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
    source = wl.registry.get(name).specialize(shapes=shapes).source(target)
    if name == "sum":  # as an editor on Windows might leave it
        source = "\ufeff" + source.replace("\n", " \r\n")
    (tmp_path / "kernels.txt").write_bytes(source.encode())
    for i, x in enumerate(inputs):
        np.save(tmp_path / f"{i}.npy", x)
    files = [f"{i}.npy" for i in range(len(inputs))]
    run(sys.executable, ROOT / "examples/exported/run.py", "kernels.txt", *files, "-o", "out.npy", cwd=tmp_path)
    expected = reference(*(x.astype(np.float64) for x in inputs))
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected, rtol=2e-6)  # sums of positive float32 terms


@pytest.mark.parametrize(
    ("saved", "shape", "cause"),
    [
        (lambda source: b"", (3, 10), "lacks the comments"),
        (lambda source: source.encode("utf-16"), (3, 10), "'utf-8' codec"),
        (str.encode, (10,), "[(3, 10)], but the inputs have [(10,)]"),
    ],
    ids=["empty", "utf-16", "shape"],
)
def test_refusals_name_the_cause(saved, shape, cause, tmp_path):
    (tmp_path / "k.cl").write_bytes(saved(wl.registry.get("softmax").specialize(shapes=[(3, 10)]).source("opencl")))
    np.save(tmp_path / "x.npy", np.ones(shape, np.float32))
    script = ROOT / "examples/exported/run.py"
    assert cause in run(sys.executable, script, "k.cl", "x.npy", "-o", "y.npy", cwd=tmp_path, status=2).stderr
