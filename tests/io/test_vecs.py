"""The .fvecs, .ivecs and .bvecs files of nearest-neighbour data sets."""

import numpy as np
import pytest

import warploom as wl
from harness.programs import BUILD, ROOT, run


def vecs(rows, length_dtype="<i4"):
    lengths = np.full((len(rows), 1), rows.shape[1], length_dtype)
    return np.hstack([lengths.view("u1"), rows.view("u1")]).tobytes()


@pytest.mark.parametrize(("name", "dtype"), [("a.fvecs", "f4"), ("a.ivecs", "i4"), ("A.BVECS", "u1")])
@pytest.mark.parametrize("shape", [(1, 1), (5, 128), (3, 123), (2, 2_200_001), (700_001, 3)], ids=str)
def test_rows_load(tmp_path, name, dtype, shape):
    rows = np.random.default_rng(0).integers(0, 256, shape).astype(dtype)
    (tmp_path / name).write_bytes(vecs(rows))
    np.testing.assert_array_equal(wl.load(tmp_path / name, "cpu").numpy(), rows, strict=True)


def test_sift():
    folder = ROOT.parent / "shared/data/formats/jvector"
    if not folder.exists():
        pytest.skip("needs the sample files")
    for name, length in [("siftsmall_query.fvecs", 128), ("siftsmall_groundtruth.ivecs", 100)]:
        expected = np.fromfile(folder / name, "i4").reshape(-1, length + 1)[:, 1:]
        np.testing.assert_array_equal(wl.load(folder / name, "cpu").numpy().view("i4"), expected)


ROWS = np.ones((3, 2), "f4")
REFUSED = {
    "is empty": b"",
    "cut off in row 2": vecs(ROWS)[:-1],
    "has 5 elements in row 3, but 2 in the first": vecs(ROWS) + vecs(np.ones((1, 5), "f4")),
    "not little-endian": vecs(ROWS, ">i4"),
    "claims rows of -1": b"\xff" * 8,
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals_name_the_cause(tmp_path, cause):
    (tmp_path / "a.fvecs").write_bytes(REFUSED[cause])
    with pytest.raises(wl.FileError, match=f"load: .*a.fvecs .*{cause}"):
        wl.load(tmp_path / "a.fvecs", "cpu")


def test_load_dict_points_to_load(tmp_path):
    (tmp_path / "a.fvecs").write_bytes(vecs(np.ones((1, 128), "f4")))
    with pytest.raises(wl.FileError, match="read it with load$"):
        wl.load_dict(tmp_path / "a.fvecs")


def test_the_command_searches_one(tmp_path):
    (tmp_path / "a.fvecs").write_bytes(vecs(np.float32([[0, 0], [5, 5], [1, 0]])))
    line = "run knn a.fvecs a.fvecs -p k=2 -o scores.npy -o rows.npy -d cpu"
    run(BUILD / "bin/warploom", *line.split(), cwd=tmp_path)
    assert np.load(tmp_path / "rows.npy").tolist() == [[0, 2], [1, 2], [2, 0]]
