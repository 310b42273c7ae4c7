import io
import os
import pickle

import numpy as np
import pytest

import warploom as wl
from harness import DTYPES, LAYOUTS, normal

NUMPY_DTYPES = [dtype for dtype in DTYPES if dtype not in ("bfloat16", "uint16", "uint64")]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "x.npy"


def npy(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, np.asanyarray(array), version)
    return stream.getvalue()


def with_header(text, data=b""):
    return b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text.encode() + data


def of_shape(shape):
    return with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}\n", bytes(16))


def rewrite(path, content):
    path.unlink(missing_ok=True)  # ext4 makes a write after a truncation wait for the disk
    path.write_bytes(content)


def assert_same(x, expected):
    np.testing.assert_array_equal(x.numpy(), expected.astype(expected.dtype.newbyteorder("=")), strict=True)


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_loads_every_version_byte_order_and_memory_order(path, dtype):
    values = normal((2, 3, 5), dtype).stored()
    for version in [(1, 0), (2, 0), (3, 0)]:
        for byte_order in "<>":
            for memory_order in "CF":
                path.write_bytes(npy(values.astype(values.dtype.newbyteorder(byte_order), memory_order), version))
                assert_same(wl.load(path, "cpu"), values)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1,) * 8, (7, 3)])
def test_files_differ_from_numpys_only_in_padding(path, device, shape):
    values = normal(shape).stored()
    wl.save(path, wl.asarray(values))
    assert np.load(path).shape == shape
    assert path.read_bytes().replace(b" ", b"")[10:] == npy(values).replace(b" ", b"")[10:]
    assert_same(wl.load(path), values)


@pytest.mark.parametrize("dtype", DTYPES)
def test_numpy_reads_what_is_saved(path, dtype):
    for layout in LAYOUTS if dtype in ("bfloat16", "int16") else ["contiguous"]:
        x = normal((3, 4, 5), dtype, layout=layout)
        wl.save(path, x.on("cpu"))
        np.testing.assert_array_equal(np.load(path), x.stored(), strict=True)


def test_an_array_of_several_pieces(path):
    values = np.arange(5_000_003).astype(">u2")
    np.save(path, values)
    x = wl.load(path, "cpu")
    wl.save(path, x)
    np.testing.assert_array_equal(np.load(path), values.astype(np.int32), strict=True)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (npy(np.array([0, 65535], "u2")), np.array([0, 65535], "i4")),
        (npy(np.array([0, 2**63 - 1], ">u8")), np.array([0, 2**63 - 1], "i8")),
        (npy(np.array([0, 2, 255], "u1").view(bool)), np.array([False, True, True])),
        (npy(np.int8([1, 2])) + npy(np.int8([3])), np.int8([1, 2])),
        (
            with_header("{u'descr': u'|i1', u'fortran_order': False, u'shape': (1L, 2L), }\n", b"\1\2"),
            np.int8([[1, 2]]),
        ),
        (with_header('{"shape":(2,),"fortran_order":False,"descr":"u1"}', b"\1\2"), np.uint8([1, 2])),
    ],
    ids=["uint16", "uint64", "bool from any byte", "first of two arrays", "Python 2", "another writer"],
)
def test_unusual_files(path, content, expected):
    path.write_bytes(content)
    loaded = wl.load(path, "cpu").numpy()
    assert (loaded.dtype, loaded.shape, loaded.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())


def npz():
    stream = io.BytesIO()
    np.savez(stream, x=[1])
    return stream.getvalue()


REFUSED = {
    "is empty": b"",
    "pickled Python objects": npy(np.array([{}], object)),
    "a Python pickle": pickle.dumps([1.0, 2.0]),
    "zip archive": npz(),
    "load_dict": (2).to_bytes(8, "little") + b"{}",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
    "a .safetensors file": b"PK" + bytes(6) + b"{}".ljust(0x4B50),
    "pickle, which is never loaded": pickle.dumps(np.zeros(2), 0),
    "text, not a .npy file": b"1,2,3\n4,5,6\n",
    "damaged, or not a .npy file": np.arange(9.0).tobytes(),
    "failed download": b"<!DOCTYPE html>",
    "handled as text": npy(np.zeros(3)).decode(errors="replace").encode(),
    "text, not numbers": npy(["a"]),
    "dates": npy(np.zeros(1, "M8[s]")),
    "named fields": npy(np.zeros(1, [("a", "f4")])),
    "raw bytes": npy(np.zeros(1, "V2")),
    "as NumPy saves bfloat16": with_header("{'descr': '<V2', 'fortran_order': False, 'shape': ()}", bytes(2)),
    "and float8": with_header("{'descr': '<f1', 'fortran_order': False, 'shape': ()}", bytes(1)),
    "long doubles": with_header("{'descr': '<f16', 'fortran_order': False, 'shape': ()}", bytes(16)),
    "9223372036854775808, which is too large": npy(np.array([2**63], "u8")),
    "more than 8 axes": npy(np.zeros((1,) * 9)),
    "version 4.0": b"\x93NUMPY\x04\x00" + bytes(100),
    "claims a header of 4294967295": b"\x93NUMPY\x02\x00\xff\xff\xff\xff",
    "line endings": npy(np.zeros(3)).replace(b"\n", b"\r\n"),
    "needs 4000000000000 bytes of data, and it has 16": of_shape((10**6, 10**6)),
    "overflows": of_shape((2**62, 4)),
    "expected a length": of_shape((-1,)),
    "needs descr, fortran_order and shape": with_header("{'descr': '<f4'}"),
    "unknown or repeated": with_header("{'shape': (), 'shape': (1,)}"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals_name_the_file_and_the_cause(path, cause):
    path.write_bytes(REFUSED[cause])
    with pytest.raises(wl.FileError, match=f"load: .*x.npy .*{cause}"):
        wl.load(path, "cpu")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_table_in_any_encoding_is_called_text(path, encoding):
    path.write_text("größe;gewicht\n1,5;60\n", encoding)
    with pytest.raises(wl.FileError, match=r"is text, not a \.npy file; .* numpy\.loadtxt"):
        wl.load(path, "cpu")


def test_a_cut_off_file_is_refused_without_allocating(path):
    whole = npy(np.ones((5, 7), "f4"))
    wl.reset_peak_memory("cpu")
    before = wl.memory_stats("cpu").peak_in_use
    for length in range(len(whole)):
        rewrite(path, whole[:length])
        with pytest.raises(wl.FileError):
            wl.load(path, "cpu")
    assert wl.memory_stats("cpu").peak_in_use == before


def test_files_made_through_a_memory_map(path):
    mapped = np.lib.format.open_memmap(path, "w+", ">i2", (2, 3), fortran_order=True)
    mapped[1] = [1, 2, 300]
    mapped.flush()
    assert wl.load(path, "cpu").tolist() == [[0, 0, 0], [1, 2, 300]]


def test_paths_that_cannot_be_used(tmp_path):
    with pytest.raises(wl.FileError, match="No such file"):
        wl.load(tmp_path / "absent.npy")
    with pytest.raises(wl.FileError, match="is a folder"):
        wl.load(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(wl.FileError, match="is a pipe"):
        wl.load(tmp_path / "pipe")


def test_any_file_name(tmp_path):
    for name in [
        "größe 1.npy",
        "no extension",
        "n" * 251 + ".npy",
        "$(a) `b`;\n'\"\\{}.npy",
        b"latin-\xe9.npy".decode(errors="surrogateescape"),
    ]:
        wl.save(tmp_path / name, np.int32([4]))
        assert wl.load(str(tmp_path / name), "cpu").tolist() == [4]


@pytest.mark.parametrize("dtype", ["uint16", "uint64"])
def test_unsigned_dtypes_can_be_kept(tmp_path, dtype):
    values = np.array([0, np.iinfo(dtype).max], dtype)
    np.save(tmp_path / "a.npy", values.astype(values.dtype.newbyteorder(">")))
    np.savez(tmp_path / "a.npz", x=values)
    x = wl.load(tmp_path / "a.npy", "cpu", keep_dtypes=True)
    wl.save_dict(tmp_path / "a.safetensors", {"x": x})
    (tmp_path / "a.json").write_text('{"weight_map": {"x": "a.safetensors"}}')
    for name in ("a.npz", "a.safetensors", "a.json"):
        assert_same(wl.load_dict(tmp_path / name, "cpu", keep_dtypes=True)["x"], values)
