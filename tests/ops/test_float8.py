"""float8 against PyTorch's, and the products of 8-bit operands."""

import contextlib

import numpy as np
import pytest

import warploom as wl

torch = pytest.importorskip("torch")

both = pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])


def every_value(dtype):
    return torch.arange(256, dtype=torch.uint8).view(getattr(torch, dtype))


def assert_same(got, want):
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(want[got == 0]))


@both
def test_casts_round_as_pytorch_s(device, dtype):
    values = every_value(dtype).float().numpy()
    assert_same(wl.asarray(every_value(dtype), device=device).numpy(), values)
    finite = np.unique(values[np.isfinite(values)])
    ties = (finite[1:] + finite[:-1]) / 2
    x = np.concatenate(
        [values, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), np.float32([1e-30, 460, 6e4, -62e3])]
    )
    # Releases of PyTorch differ in what lies past the greatest e4m3fn, which has no infinity.
    bounded = x.clip(-448, 448) if dtype == "float8_e4m3fn" else x
    want = torch.from_numpy(bounded).to(getattr(torch, dtype)).float().numpy()
    assert_same(wl.asarray(x).astype(dtype).numpy(), want)
    assert_same(wl.fuse(lambda x: x.astype(dtype).astype("float32"))(x).numpy(), want)
    assert_same(np.float32([wl.full((), float(value), dtype, "cpu").item() for value in x[::7]]), want[::7])


@both
def test_exchange_limits_and_files(tmp_path, dtype):
    x = wl.from_dlpack(every_value(dtype))
    assert x.dtype == dtype and torch.from_dlpack(x).dtype == getattr(torch, dtype)
    ours, theirs = wl.finfo(dtype), torch.finfo(getattr(torch, dtype))
    assert (ours.max, ours.eps, ours.smallest_normal) == (theirs.max, theirs.eps, theirs.smallest_normal)
    assert wl.asarray([1.0625 + 1e-12, 1.125 + 1e-12], dtype, "cpu").tolist() == (
        [1.125, 1.125] if "e4" in dtype else [1, 1.25]
    )
    assert [wl.promote_types(dtype, other) for other in ("int64", "float16", "complex64")] == [
        dtype,
        "float16",
        "complex64",
    ]
    wl.save_dict(tmp_path / "x.safetensors", {"x": x})
    assert wl.load_dict(tmp_path / "x.safetensors", "cpu")["x"].dtype == wl.bfloat16
    kept = wl.load_dict(tmp_path / "x.safetensors", "cpu", keep_dtypes=True)["x"]
    assert kept.dtype == dtype and torch.from_dlpack(kept).view(torch.uint8).tolist() == list(range(256))
    wl.save(tmp_path / "x.npy", x)
    assert_same(np.load(tmp_path / "x.npy"), x.numpy())


@both
@pytest.mark.parametrize("rows", [1, 70])
def test_products(device, dtype, rows):
    a, b = (wl.random.normal(shape, seed=1).astype(dtype) for shape in [(rows, 200), (50, 200)])
    want, scale = a.numpy().astype(float) @ b.numpy().T, abs(a.numpy()) @ abs(b.numpy().T)
    # Hopper keeps 14 bits within each 128 terms.
    bound = 2.0**-11 if device.info.capabilities.warpgroup_mma else 2.0**-20
    assert (abs(wl.gemm(a, b.T, alpha=0.5, out_dtype="float32").numpy() - want / 2) <= bound * scale).all()
    assert (a @ b.T).dtype == wl.bfloat16


def test_a_derivative_passes_through_the_rounding():
    rounded = wl.fuse(lambda x: 3 * x.astype("float8_e5m2").astype("float32"))
    assert rounded.vjp(wl.ones(2), wl.asarray([0.3, 7.7]))[0].tolist() == [3, 3]


def test_an_op_of_one_array_refuses_float8_or_agrees_with_float32():
    x = wl.random.uniform((8, 8), seed=2, low=0.25, high=1, device="cpu").astype("float8_e4m3fn")
    agreed = set()
    for name in wl.registry.names():
        op = wl.registry.get(name)
        if [p.kind for p in op.parameters if p.required] not in (["array"], ["operand"]) or name.startswith(
            ("random", "empty")
        ):
            continue
        with contextlib.suppress(wl.Unsupported, wl.InvalidArgument):
            got = op(x)
            want = op(x.astype("float32"))
            for ours, wide in zip(*(y if isinstance(y, tuple) else [y] for y in (got, want))):
                np.testing.assert_allclose(
                    ours.numpy(), wide.astype(ours.dtype).numpy(), rtol=1e-5, atol=1e-6, err_msg=name
                )
            agreed.add(name)
    assert {"abs", "copy", "exp"} <= agreed and "softmax" not in agreed
