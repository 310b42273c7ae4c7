"""What tests/cases/quant.py leaves out: rounding, memory, and refusals. tests/io/test_gguf.py has GGUF's formats."""

import pickle

import numpy as np
import pytest
import safetensors.numpy

import warploom as wl
from harness.devices import default_device
from harness.programs import ROOT

W = np.random.default_rng(0).standard_normal((24, 200), np.float32)


@pytest.mark.parametrize(("format", "steps"), [("int4", 15), ("int8", 254)])
def test_each_weight_is_within_half_a_step(device, format, steps):
    q = wl.quant.quantize(W, format, 64)
    assert (q.format, q.shape, q.group_size, q.dtype, q.device) == (format, W.shape, 64, wl.float32, device)
    error = abs(wl.quant.dequantize(q).numpy() - W)
    for first in range(0, 200, 64):
        group = W[:, first : first + 64]
        span = np.ptp(group, axis=1) if format == "int4" else 2 * abs(group).max(1)
        assert (error[:, first : first + 64].max(1) <= span / steps * 0.5001).all()


@pytest.mark.parametrize(("format", "steps"), [("int4", 7.5), ("int8", 127)])
def test_tiny_float16_weights_are_not_clipped(format, steps):
    w = (W * np.geomspace(1e-6, 1e-3, len(W))[:, None]).astype(np.float16)
    error = abs(wl.quant.dequantize(wl.quant.quantize(w, format, 200), wl.float32).numpy() - w)
    assert (error.max(1) <= (abs(w).max(1).astype(float) / steps + 2**-24) * 0.51).all()


@pytest.mark.parametrize("format", ["int4", "int8", "q4_0", "q8_0"])
def test_zeros_stay_and_nan_spoils_only_its_row(format):
    w = W[:3].copy()
    w[0], w[1, 5] = 0, np.nan
    y = wl.quant.matmul(wl.ones(200, device="cpu"), wl.quant.quantize(wl.asarray(w, device="cpu"), format)).numpy()
    assert y[0] == 0 and np.isnan(y[1]) and np.isfinite(y[2])


def test_moving_capturing_and_an_epilogue(device):
    q = wl.quant.quantize(wl.asarray(W, device="cpu"), "int4").to(device)
    x = wl.zeros((2, 200))
    step = wl.capture(lambda: wl.quant.matmul(x, q, epilogue=lambda total, by: total * by, extra=(3.0,)))
    x[...] = W[:2]
    np.testing.assert_allclose(step().numpy(), 3 * W[:2] @ wl.quant.dequantize(q).numpy().T, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("rows", [1, 40])
def test_a_product_never_holds_the_widened_weights(rows):
    with default_device(wl.Device("cpu")):
        q, x = wl.quant.quantize(wl.ones((1024, 256)), "int4"), wl.ones((rows, 256))
        assert q.nbytes == 1024 * (128 + 2 * 2 * 4)
        wl.reset_peak_memory()
        y = wl.quant.matmul(x, q)
        stats = wl.memory_stats()
        assert stats.peak_in_use - stats.in_use <= 2 * (q.nbytes + x.nbytes)
        assert (y.numpy() == 256).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda q: wl.quant.quantize(W, "int3"), 'the format is "int3"; it must be'),
        (lambda q: wl.quant.quantize(W, "q4_k"), "can only be read"),
        (lambda q: wl.quant.quantize(W[0], "int4"), r"must be a matrix, \[out, in\], but are \[200\]"),
        (lambda q: wl.quant.quantize(W, "int4", 48), "group_size must be a power of two from 32"),
        (lambda q: wl.quant.quantize(W.astype(np.int32), "int8"), "w must be float16, bfloat16 or float32"),
        (lambda q: wl.quant.matmul(W.T, q), r"x is \[200, 24\] and q is \[24, 200\]"),
        (lambda q: wl.quant.matmul(W, q, bias=W), "quant.matmul: bias is"),
        (lambda q: wl.quant.take(q, [24]).numpy(), "out of range"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(wl.Error, match=message):
        call(wl.quant.quantize(W, "int4"))


def assert_same(got, want):
    assert all(getattr(got, name) == getattr(want, name) for name in ("format", "shape", "group_size", "dtype"))
    np.testing.assert_array_equal(*(wl.quant.dequantize(q, wl.float32).numpy() for q in (got, want)))


def test_saving_and_pickling(device, tmp_path):
    w = wl.asarray(W, dtype="bfloat16")
    weights = {format: wl.quant.quantize(w, format, 64) for format in ("int4", "int8", "q4_0")}
    weights |= {"whole rows": wl.quant.quantize(w, "int4", 256), "empty": wl.quant.quantize(w[:0, :0], "int4")}
    wl.save_dict(tmp_path / "file", weights | {"plain": W}, {"note": "kept"})
    for place in (device, "cpu"):
        loaded = wl.load_dict(tmp_path / "file", place)
        assert loaded.keys() == {*weights, "plain"} and (loaded["plain"].numpy() == W).all()
        for name, q in weights.items():
            assert loaded[name].device == place
            assert_same(loaded[name], q)
    assert_same(pickle.loads(pickle.dumps(weights["int4"])), weights["int4"])

    wl.save_dict(tmp_path / "file", {"int4": W}, wl.load_metadata(tmp_path / "file"))
    assert wl.load_metadata(tmp_path / "file") == {"note": "kept"}
    with pytest.raises(wl.InvalidArgument, match="needs the name 'w.codes'"):
        wl.save_dict(tmp_path / "file", {"w": weights["int4"], "w.codes": W})


STORED = ROOT / "tests/io/stored/0.2/quantized.safetensors"


def test_what_release_0_2_stored():
    for q in (wl.load_dict(STORED, "cpu")["w"], pickle.loads(STORED.with_suffix(".pickle").read_bytes())):
        assert (q.format, q.group_size, q.dtype) == ("int4", 32, wl.float16)
        assert wl.quant.dequantize(q).tolist() == (np.arange(96).reshape(2, 48) % 16 * [[1], [-0.5]]).tolist()


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ("2 int4 float16 32 2 48", "version 2 is newer"),
        ("1 int4", "it is described as '1 int4'"),
        ("1 int3 float16 32 2 48", "its format is 'int3'"),
        ("1 int4 int32 32 2 48", "no weights are"),
        ("1 int4 float16 0 2 48", "no weights are"),
        ("1 int4 float16 32 x 48", "negative length"),
        ("1 int4 float16 32 1000000000000 48", "too few"),
        ("1 int4 float16 32 2 96", r"its scales must be float16 \[2, 3\]"),
    ],
)
def test_a_description_that_does_not_fit_is_refused(tmp_path, description, message):
    safetensors.numpy.save_file(
        safetensors.numpy.load_file(STORED), tmp_path / "f", {"warploom.quantized.w": description}
    )
    with pytest.raises(wl.FileError, match=f"cannot read the quantized array 'w': .*{message}"):
        wl.load_dict(tmp_path / "f")
