import os
import pty
import subprocess

import numpy as np
import pytest

from harness.programs import BUILD, run

COMMAND = [BUILD / "bin/warploom", "run", "knn", "--device", "cpu"]


@pytest.fixture
def folder(tmp_path):
    np.save(tmp_path / "q.npy", np.float32([[1, 0], [0, 2]]))
    np.save(tmp_path / "base.npy", np.float16([[3, 0], [0, 1], [1, 0]]))
    np.save(tmp_path / "mask.npy", [True, False])
    return tmp_path


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_base_of_several_pieces(tmp_path, order):
    rng = np.random.default_rng(0)
    base = rng.integers(-9, 9, (9000, 512)).astype("float32", order=order)
    queries, mask = base[[3, 8191, 8192, 8999]] + 1, rng.random((4, 9000)) < 0.8
    for name, x in {"q": queries, "base": base, "mask": mask}.items():
        np.save(tmp_path / f"{name}.npy", x)
    line = "q.npy base.npy -p k=20 -p metric=dot -p mask=mask.npy -o scores.npy -o indices.npy"
    run(*COMMAND, *line.split(), cwd=tmp_path)
    scores = np.where(mask, queries @ base.T, -np.inf)
    want = np.argsort(-scores, kind="stable")[:, :20]
    np.testing.assert_array_equal(np.load(tmp_path / "indices.npy"), want)
    np.testing.assert_array_equal(np.load(tmp_path / "scores.npy"), np.take_along_axis(scores, want, 1))


def test_progress_shows_on_a_terminal(folder):
    ours, theirs = pty.openpty()
    done = subprocess.run(
        [*COMMAND, "q.npy", "base.npy", "-p", "k=2"], cwd=folder, stdout=subprocess.PIPE, stderr=theirs
    )
    shown = os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert b"[[2, 1],\n [1, 2]]" in done.stdout
    assert b"0 of 3 rows (0%)" in shown


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("q.npy base.npy", 2, "k is missing"),
        ("q.npy -p k=1", 2, "base is missing"),
        ("q.npy base.npy -p k=4", 1, "k must be from 0 to the number of rows in the base, 3; got 4"),
        ("q.npy mask.npy -p k=1", 1, "mask.npy has the shape [2]"),
        ("q.npy base.npy -p k=1 -p mask=mask.npy", 1, "mask must cover the base's 3 rows"),
        ("q.npy absent.npy -p k=1", 1, "absent.npy cannot be opened"),
    ],
)
def test_errors(folder, line, status, message):
    assert message in run(*COMMAND, *line.split(), cwd=folder, status=status).stderr
