import json
import subprocess

import numpy as np
import pytest

from harness.programs import BUILD


@pytest.fixture
def index(tmp_path):
    """Runs the command beside an index of the numbers 0, 1 and 2, which came from an .fvecs file."""

    def run(line, status=0):
        command = [BUILD / "bin/warploom", "index", *line.split(), "--device", "cpu"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    (tmp_path / "base.fvecs").write_bytes(b"".join(np.int32(1).tobytes() + np.float32(i).tobytes() for i in range(3)))
    for name, x in {"more": np.float32([[7], [9]]), "ids": [70, 90], "gone": [1, 90], "q": np.float32([[8]])}.items():
        np.save(tmp_path / name, x)
    assert run("build i base.fvecs --metric sqeuclidean") == "i: 3 rows of 1 float32, by sqeuclidean\n"
    return run


def test_an_index_is_built_changed_and_searched(index, tmp_path):
    index("add i more.npy --ids ids.npy")
    index("remove i gone.npy")
    assert json.loads(index("info i --json")).items() >= {"rows": 3, "added": 5}.items()
    index("search i q.npy -k 4 --pad -o s.npy -o found.npy")
    assert np.load(tmp_path / "s.npy").tolist() == [[1, 36, 64, np.inf]]
    assert np.load(tmp_path / "found.npy").tolist() == [[70, 2, 0, -1]]
    index("search i q.npy --radius 40 -o offsets.npy -o s.npy -o found.npy")
    assert [np.load(tmp_path / name).tolist() for name in ("offsets.npy", "found.npy")] == [[0, 2], [70, 2]]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("remove i gone.npy", 1, "the id 90 is not in the index"),
        ("add i ids.npy", 1, "rows must be"),
        ("build more.npy more.npy", 2, "would replace its own rows"),
        ("build ids.npy more.npy --ids ids.npy", 2, "would replace its own ids"),
        ("search i q.npy -k 1 -o s.npy -o ./i", 2, "a result would replace the index"),
        ("search i q.npy -k 1 -o s.npy", 2, "one -o for each result: 2 (scores, ids)"),
        ("search more.npy q.npy", 1, "more.npy"),
        ("search i", 2, "QUERIES is required"),
    ],
)
def test_a_mistake_leaves_the_files(index, tmp_path, line, status, message):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in index(line, status)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
