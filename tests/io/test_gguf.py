"""GGUF files that the `gguf` package writes, against its own values."""

import json
import struct

import numpy as np
import pytest

import warploom as wl

gguf = pytest.importorskip("gguf")
Type = gguf.GGMLQuantizationType

W = np.random.default_rng(0).standard_normal((6, 512), np.float32)
# Where each block has its float16 factors.
FACTORS = {Type.Q4_0: [0], Type.Q8_0: [0], Type.Q4_K: [0, 2], Type.Q6_K: [208]}


def write(path, arrays, prepare=lambda writer: None, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    prepare(writer)
    for name, (data, kind) in arrays.items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def random_blocks(kind, *shape):
    random = np.random.default_rng(kind)
    blocks = random.integers(0, 256, (*shape, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    for at in FACTORS[kind]:
        blocks[..., at : at + 2] = (random.standard_normal((*shape, 1)) / 100).astype(np.float16).view(np.uint8)
    return blocks.reshape(*shape[:-1], -1)


@pytest.mark.parametrize("kind", FACTORS, ids=lambda kind: kind.name)
def test_blocks_have_the_package_s_values(tmp_path, device, kind):
    matrix, experts = random_blocks(kind, 21, 3), random_blocks(kind, 2, 3, 1)
    loaded = wl.load_dict(write(tmp_path / "a.gguf", {"w": (matrix, kind), "experts": (experts, kind)}))
    q, want = loaded["w"], gguf.dequantize(matrix, kind)
    assert (q.format, q.shape, q.device) == (kind.name.lower(), want.shape, device)
    np.testing.assert_array_equal(wl.quant.dequantize(q).numpy(), want)
    np.testing.assert_array_equal(wl.quant.dequantize(loaded["experts"]).numpy(), gguf.dequantize(experts, kind))
    x = np.random.default_rng(1).standard_normal((2, want.shape[1]), np.float32)
    assert (abs(wl.quant.matmul(x, q).numpy() - x.astype(float) @ want.T) <= 1e-6 * abs(x) @ abs(want.T)).all()


@pytest.mark.parametrize("kind", [Type.Q4_0, Type.Q8_0], ids=lambda kind: kind.name)
def test_quantize_rounds_as_the_package_does(kind):
    w = np.concatenate([W, np.round(W * 4), np.zeros_like(W[:1])])
    ours = wl.quant.dequantize(wl.quant.quantize(wl.asarray(w, device="cpu"), kind.name.lower()))
    np.testing.assert_array_equal(ours.numpy(), gguf.dequantize(gguf.quantize(w, kind), kind))


def test_plain_arrays_and_metadata(tmp_path):
    def describe(writer):
        writer.add_custom_alignment(256)
        writer.add_array("words", ["größe", '"'] * 20000)
        writer.add_float32("eps", 0.5)
        writer.add_uint64("large", 2**64 - 1)
        writer.add_bool("tied", True)

    plain = {dtype: (W[:3, :5] * 50).astype(dtype) for dtype in ("f2", "f4", "f8", "i1", "i2", "i4", "i8")}
    arrays = {name: (x, None) for name, x in plain.items()} | {"bf16": (gguf.quantize(W, Type.BF16), Type.BF16)}
    path = write(tmp_path / "a.gguf", arrays, describe)
    loaded = wl.load_dict(path, "cpu")
    for name, x in plain.items():
        np.testing.assert_array_equal(loaded[name].numpy(), x, strict=True)
    assert loaded["bf16"].tolist() == wl.asarray(W, "bfloat16").tolist()
    metadata = wl.load_metadata(path)
    assert json.loads(metadata.pop("words")) == ["größe", '"'] * 20000
    assert metadata == {
        "general.architecture": "llama",
        "general.alignment": "256",
        "eps": "0.5",
        "large": str(2**64 - 1),
        "tied": "true",
    }


def by_hand(*entries, version=3, count=None, data=4096):
    """Each entry is a name, the lengths from the innermost on, a type and an offset."""
    header = b"GGUF" + struct.pack("<IQQ", version, len(entries) if count is None else count, 0)
    for name, lengths, kind, offset in entries:
        header += struct.pack(
            f"<Q{len(name)}sI{len(lengths)}QIQ", len(name), name, len(lengths), *lengths, kind, offset
        )
    return header + bytes(-len(header) % 32 + data)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"GGUF\3\0", "is cut off inside its header"),
        (by_hand(version=1), "GGUF version 1"),
        (by_hand(version=3 << 24), "big-endian"),
        (by_hand(count=2**60), f"claims {2**60} arrays"),
        (by_hand((b"w", [256], Type.Q5_K, 0)), "holds 'w' as Q5_K, which Warploom does not read"),
        (by_hand((b"w", [256], 999, 0)), "the type numbered 999"),
        (by_hand((b"w", [40, 2], Type.Q4_0, 0)), "rows of 40, but Q4_0 has blocks of 32"),
        (by_hand((b"w", [256, 2**30], Type.Q4_K, 0)), "is cut off: 'w' ends at byte"),
        (by_hand((b"w", [2**40, 2**40], Type.F32, 0)), "more elements than any file has"),
        (by_hand((b"w", [8], Type.F32, 2**64 - 32)), "is cut off"),
        (by_hand((b"w", [8], Type.F32, 4)), "not a multiple of 32"),
        (by_hand((b"a", [64], Type.F32, 0), (b"b", [8], Type.F32, 32)), "'b' in the bytes of another array"),
        (by_hand((b"a", [8], Type.F32, 0), (b"a", [8], Type.F32, 32)), "holds 'a' twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_before_anything_is_allocated(tmp_path, contents, message):
    (tmp_path / "bad.gguf").write_bytes(contents)
    wl.reset_peak_memory("cpu")
    before = wl.memory_stats("cpu").peak_in_use
    with pytest.raises(wl.FileError, match=message):
        wl.load_dict(tmp_path / "bad.gguf", "cpu")
    assert wl.memory_stats("cpu").peak_in_use == before
