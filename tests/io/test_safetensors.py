"""load_dict and save_dict, with the format's own library on the other side."""

import json

import numpy as np
import pytest

import warploom as wl

DTYPES = ["bool", "int8", "uint8", "int16", "int32", "uint32", "int64", "float16", "float32", "float64"]
ARRAYS = {dtype: np.arange(6).reshape(2, 3).astype(dtype) for dtype in DTYPES} | {
    "scalar": np.array(2.5, np.float32),
    "empty": np.zeros((0, 4), np.float32),
    'größe "quoted"': np.ones(1, np.int8),
}


def assert_same(got):
    assert got.keys() == ARRAYS.keys()
    for name, want in ARRAYS.items():
        np.testing.assert_array_equal(got[name], want, strict=True)


def test_others_read_our_files(device, tmp_path):
    safetensors = pytest.importorskip("safetensors.numpy")
    wl.save_dict(tmp_path / "a", {name: wl.asarray(x) for name, x in ARRAYS.items()})
    assert_same(safetensors.load_file(tmp_path / "a"))


def test_we_read_others_files(device, tmp_path):
    safetensors = pytest.importorskip("safetensors.numpy")
    safetensors.save_file(ARRAYS, tmp_path / "a", metadata={"format": "np"})
    loaded = wl.load_dict(tmp_path / "a")
    assert all(x.device == device for x in loaded.values())
    assert_same({name: x.numpy() for name, x in loaded.items()})


@pytest.mark.parametrize("dtype", ["bfloat16", "complex64"])
def test_views_and_other_dtypes(tmp_path, dtype):
    x = wl.asarray(ARRAYS["float32"]).astype(dtype).T[::-1]
    wl.save_dict(tmp_path / "a", {"x": x})
    loaded = wl.load_dict(tmp_path / "a", device="cpu")["x"]
    assert loaded.dtype == x.dtype
    np.testing.assert_array_equal(loaded.numpy(), x.numpy())


def test_a_refused_save_leaves_the_earlier_file(tmp_path):
    wl.save_dict(tmp_path / "a", {})
    with pytest.raises(wl.Unsupported, match="'z' is complex128"):
        wl.save_dict(tmp_path / "a", {"z": np.zeros(2, np.complex128)})
    with pytest.raises(wl.InvalidArgument, match="reserves the name __metadata__"):
        wl.save_dict(tmp_path / "a", {"__metadata__": np.zeros(2)})
    assert wl.load_dict(tmp_path / "a") == {}


def entry(**changes):
    return {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | changes


@pytest.mark.parametrize(
    "header, message",
    [
        ([], "damaged header"),
        ({"x": 3}, "damaged header"),
        ({"x": entry(shape=[-2])}, "not a whole number"),
        ({"x": entry(shape=[2**62, 2**62])}, "header"),
        ({"x": entry(shape=[1] * 8 + [2])}, "header"),
        ({"x": entry(shape=[3])}, "takes 12 bytes, but it has 8"),
        ({"x": entry(dtype="F8_E4M3")}, "'x' has the dtype F8_E4M3"),
        ({"x": entry(shape=[4], data_offsets=[0, 16])}, "take 16 bytes, but it holds 8"),
        ({"x": entry(), "y": entry()}, "overlap or leave a gap"),
    ],
)
def test_malformed_files(tmp_path, header, message):
    text = json.dumps(header).encode()
    (tmp_path / "a").write_bytes(len(text).to_bytes(8, "little") + text + bytes(8))
    with pytest.raises(wl.FileError, match=message):
        wl.load_dict(tmp_path / "a")


def test_missing_files(tmp_path):
    with pytest.raises(wl.FileError, match="cannot be opened"):
        wl.load_dict(tmp_path / "absent")
    with pytest.raises(wl.FileError, match="not a regular file"):
        wl.load_dict(tmp_path)
