"""NumPy's archives of arrays."""

import io
import struct
import zipfile

import numpy as np
import pytest

import warploom as wl
from harness.programs import ROOT

SAMPLES = ROOT.parent / "shared/data/formats"
ARRAYS = {
    "x": np.arange(6, dtype=">f4").reshape(2, 3),
    "größe/columns": np.asfortranarray(np.arange(6, dtype="i2").reshape(2, 3)),
    "scalar": np.array(True),
    "none": np.zeros((0, 4)),
    "several pieces": np.arange(2_200_000, dtype="i4") // 1000,
}


def assert_loads_as_numpy_does(path, device):
    loaded = wl.load_dict(path, device)
    with np.load(path) as expected:
        assert loaded.keys() == set(expected.files)
        for name, x in loaded.items():
            assert (x.device, x.dtype) == (device, expected[name].dtype.name)
            np.testing.assert_array_equal(x.numpy(), expected[name])


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("arrays", [ARRAYS, {}], ids=["several", "empty"])
def test_an_archive_loads_as_in_numpy(tmp_path, device, save, arrays):
    save(tmp_path / "a.npz", **arrays)
    assert_loads_as_numpy_does(tmp_path / "a.npz", device)


@pytest.mark.parametrize("name", ["candle/test.npz", "npyio/data_float64_corder.npz", "npyio/data_float64_forder.npz"])
def test_archives_from_other_writers(name):
    if not SAMPLES.exists():
        pytest.skip("needs the sample files")
    assert_loads_as_numpy_does(SAMPLES / name, wl.Device("cpu"))


def npy(x):
    stream = io.BytesIO()
    np.save(stream, x)
    return stream.getvalue()


def zipped(members, method=zipfile.ZIP_STORED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return stream.getvalue()


def claiming(archive, size):
    at = archive.rindex(b"PK\1\2") + 24
    return archive[:at] + struct.pack("<I", size) + archive[at + 4 :]


def test_what_a_file_manager_adds_is_passed_over(tmp_path):
    (tmp_path / "a.zip").write_bytes(zipped({"a/": b"", "a/x.npy": npy([1]), "__MACOSX/a/._x.npy": b"\0"}))
    assert {name: x.tolist() for name, x in wl.load_dict(tmp_path / "a.zip", "cpu").items()} == {"a/x": [1]}


GOOD = {"a.npy": npy(np.ones(100_000))}
REFUSED = {
    "'b.npy', which holds pickled Python objects": zipped(GOOD | {"b.npy": npy(np.array([{}]))}),
    "'notes.txt', which is text": zipped(GOOD | {"notes.txt": b"hello"}),
    "'b.npy', which is cut off: shape": zipped(GOOD | {"b.npy": npy(np.ones(9))[:-1]}),
    "two arrays named 'a'": zipped(GOOD | {"a": npy([1])}),
    "torch.save": zipped({"model/data.pkl": b"\x80\2"}),
    "zip it again with deflate": zipped(GOOD, zipfile.ZIP_BZIP2),
    "claims 4000000000 bytes": claiming(zipped(GOOD, zipfile.ZIP_DEFLATED), 4 * 10**9),
    "cut off or damaged": zipped(GOOD)[:-30],
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals_name_the_cause_and_allocate_nothing(tmp_path, cause):
    (tmp_path / "a.npz").write_bytes(REFUSED[cause])
    wl.reset_peak_memory("cpu")
    before = wl.memory_stats("cpu").peak_in_use
    with pytest.raises(wl.FileError, match=f"load_dict: .*a.npz .*{cause}"):
        wl.load_dict(tmp_path / "a.npz", "cpu")
    assert wl.memory_stats("cpu").peak_in_use == before


def test_a_changed_byte_is_noticed(tmp_path):
    archive = bytearray(zipped(GOOD))
    archive[5000] ^= 1
    (tmp_path / "a.npz").write_bytes(archive)
    with pytest.raises(wl.FileError, match="is damaged: CRC"):
        wl.load_dict(tmp_path / "a.npz", "cpu")
