"""load_dict and save_dict, with the format's own library on the other side."""

import json
import os
import pickle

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


def test_what_pytorch_writes(tmp_path):
    torch = pytest.importorskip("torch")
    safetensors = pytest.importorskip("safetensors.torch")
    every_byte = torch.arange(256, dtype=torch.uint8)
    formats = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu", "bfloat16"]
    tensors = {name: every_byte.clone().view(getattr(torch, name)) for name in formats if hasattr(torch, name)}
    safetensors.save_file(tensors, tmp_path / "a", metadata={"format": "pt"})
    loaded = wl.load_dict(tmp_path / "a", "cpu")
    for name, tensor in tensors.items():
        assert loaded[name].dtype == wl.bfloat16
        np.testing.assert_array_equal(loaded[name].numpy(), tensor.float().numpy(), err_msg=name)

    for as_zip, cause in [(True, "torch.save"), (False, "Python pickle")]:
        torch.save({"x": every_byte}, tmp_path / "a.pt", _use_new_zipfile_serialization=as_zip)
        for load in (wl.load, wl.load_dict):
            with pytest.raises(wl.FileError, match=cause):
                load(tmp_path / "a.pt")


def test_unsigned_integers_widen_as_in_npy_files(tmp_path):
    safetensors = pytest.importorskip("safetensors.numpy")
    long = np.arange(3_000_001).astype(np.uint16)  # more than one piece
    safetensors.save_file({"a": long, "b": np.uint64([2**63 - 1])}, tmp_path / "a")
    wl.save_dict(tmp_path / "a", wl.load_dict(tmp_path / "a", "cpu"))
    loaded = safetensors.load_file(tmp_path / "a")
    np.testing.assert_array_equal(loaded["a"], long.astype(np.int32), strict=True)
    np.testing.assert_array_equal(loaded["b"], np.int64([2**63 - 1]), strict=True)


def entry(**changes):
    return {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | changes


def with_header(header, data=bytes(8)):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    return len(text).to_bytes(8, "little") + text + data


def test_what_other_writers_may_write(tmp_path):
    header = {
        "__metadata__": None,
        "unaligned": entry(data_offsets=[3, 11], note={"shape": [[1.5]], "dtype": None}),
        "\U0001f600\n\0": entry(dtype="BOOL", shape=[3], data_offsets=[0, 3]),
        "": entry(shape=[0, 2**40], data_offsets=[3, 3]),
    }
    text = "\n" + json.dumps(header, indent=1) + "\n"
    (tmp_path / "a").write_bytes(with_header(text, bytes([0, 2, 255]) + np.float32([1, 2]).tobytes()))
    for _ in range(2):
        loaded = wl.load_dict(tmp_path / "a", "cpu")
        assert loaded["unaligned"].tolist() == [1, 2] and loaded[""].shape == (0, 2**40)
        assert loaded["\U0001f600\n\0"].numpy().tobytes() == bytes([0, 1, 1])
        wl.save_dict(tmp_path / "a", loaded)


REFUSED = {
    "is empty": b"",
    "Python pickle": pickle.dumps({"x": 1}),
    "read it with load$": b"\x93NUMPY\x01\x00" + bytes(100),
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
    "index of a model": b'{"metadata": {}, "weight_map": {}}',
    "not a .safetensors file": with_header([]),
    "the most is 100000000": (2**32 - 1).to_bytes(8, "little") + b"{}",
    "cut off inside its header": with_header({"x": entry()})[:30],
    "stops being JSON at its byte 6": with_header('{"x":}'),
    "'x' is not an object": with_header({"x": 3}),
    r"'\?\[2J' is not an object": with_header({"\x1b[2J": 3}),
    "'x' needs a dtype": with_header({"x": {"shape": []}}),
    "names 'x' twice": with_header(json.dumps({"x": entry(), "y": entry()}).replace('"y"', '"x"')),
    "the epoch of '__metadata__' is not a string": with_header({"__metadata__": {"epoch": 3}}),
    "the shape of 'x' has what is not a whole number": with_header({"x": entry(shape=[-2])}),
    "the data_offsets of 'x' has what": with_header({"x": entry(data_offsets=[0, 2**63])}),
    "nests more than 128 deep": with_header('{"x":{"note":' + "[" * 100_000),
    "overflows": with_header({"x": entry(shape=[2**62, 2**62])}),
    "at most 8 axes": with_header({"x": entry(shape=[1] * 8 + [2])}),
    "takes 12 bytes, but it has 8": with_header({"x": entry(shape=[3])}),
    "holds 'y' as F4, which Warploom lacks": with_header({"x": entry(), "y": entry(dtype="F4")}),
    "take 4000000000000 bytes, but it holds 8": with_header({"x": entry(shape=[10**12], data_offsets=[0, 4 * 10**12])}),
    "overlap or leave a gap": with_header({"x": entry(), "y": entry()}),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals_name_the_cause_and_allocate_nothing(tmp_path, cause):
    (tmp_path / "a.safetensors").write_bytes(REFUSED[cause])
    wl.reset_peak_memory("cpu")
    before = wl.memory_stats("cpu").peak_in_use
    with pytest.raises(wl.FileError, match=f"load_dict: .*a.safetensors .*{cause}"):
        wl.load_dict(tmp_path / "a.safetensors", "cpu")
    assert wl.memory_stats("cpu").peak_in_use == before


def test_missing_files(tmp_path):
    with pytest.raises(wl.FileError, match="cannot be opened"):
        wl.load_dict(tmp_path / "absent")
    with pytest.raises(wl.FileError, match="is a folder"):
        wl.load_dict(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(wl.FileError, match="is a pipe"):
        wl.load_dict(tmp_path / "pipe")


def test_metadata_is_kept(tmp_path):
    metadata = {"format": "pt", "größe": 'a\n"b"'}
    wl.save_dict(tmp_path / "a.safetensors", {"x": np.ones(1)}, metadata=metadata)
    with pytest.importorskip("safetensors").safe_open(tmp_path / "a.safetensors", "np") as file:
        assert file.metadata() == wl.load_metadata(tmp_path / "a.safetensors") == metadata
    with pytest.raises(TypeError):
        wl.save_dict(tmp_path / "a.safetensors", {}, metadata={"epoch": 3})
