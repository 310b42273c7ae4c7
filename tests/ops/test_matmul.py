import numpy as np
import pytest

import warploom as wl
from cases.matmul import GEMM, SUM, gemm
from harness import (
    COMPLEX,
    FLOATS,
    Case,
    Tolerance,
    assert_close,
    normal,
    random_layout,
    run_case,
    skip_unless,
    uniform,
)
from harness.devices import default_device, missing_compiler
from harness.matrix_kernels import matrix_kernels

VARIANTS = ("blas", "thin", "hopper", "mma", "portable")


def each_variant(call):
    """The result of `call`, as a NumPy array, under every variant that accepts it."""
    results = {}
    for variant in VARIANTS:
        try:
            with wl.forced_plan({"matmul": variant}):
                results[variant] = call().numpy()
        except wl.Unsupported:
            assert variant != "portable"
    return results.items()


def relative_error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def test_beta_zero_does_not_read_c(device):
    a, b, c = wl.ones((33, 5)), wl.ones((5, 17)), wl.full((33, 17), np.nan)
    for variant, result in each_variant(lambda: wl.gemm(a, b, c, beta=0)):
        assert (result == 5).all(), variant
    assert (wl.gemm(a, b, c, beta=0, out=c).numpy() == 5).all()
    y = wl.full(33, np.nan)
    assert (wl.gemv(a, wl.ones(5), y, beta=0, out=y).numpy() == 5).all()


def test_float32_is_not_rounded_to_tf32(device):
    identity = wl.asarray(np.eye(128, dtype=np.float32))
    values = normal((128, 128)).stored()
    values[0] = 4097
    a = wl.asarray(values)
    for variant, result in each_variant(lambda: a @ identity):
        assert (result == values).all(), variant


@pytest.mark.parametrize("dtype", ["float32", pytest.param("bfloat16", marks=pytest.mark.full)])
def test_identity_beside_every_threshold(device, dtype):
    shapes = [(1, 9), (8, 8), (8, 65), (9, 7), (9, 9), (65, 1), (65, 65)]
    if device.info.is_gpu:
        shapes += [(64, 64), (65, 63), (127, 1024), (128, 1024), (129, 256), (464, 464), (465, 465), (257, 2049)]
    for m, k in shapes:
        values = (np.add.outer(np.arange(m), 2 * np.arange(k)) % 7).astype(np.float32)
        result = wl.asarray(values).astype(dtype) @ wl.asarray(np.eye(k, dtype=np.float32)).astype(dtype)
        assert (result.numpy() == values).all(), (m, k)


def test_more_batches_than_a_grid_axis_holds(device):
    a, b = normal((70000, 2, 2), seed=1), normal((70000, 2, 2), seed=2)
    run_case(Case("matmul", [a, b], np.matmul, tolerance=SUM), device)


def test_long_dot_product_keeps_counting(device):
    ones = wl.broadcast_to(wl.ones(1), (20_000_000,))
    assert wl.dot(ones, ones).item() == 2e7


def test_half_operands_are_summed_in_float32(device):
    a, b = wl.full((9, 3000), 250, dtype=wl.float16), wl.ones((3000, 9), dtype=wl.float16)
    for variant, result in each_variant(lambda: wl.gemm(a, b, alpha=1 / 4096, out_dtype=wl.float32)):
        assert (result == 250 * 3000 / 4096).all(), variant


@pytest.mark.full
def test_k_longer_than_a_driver_lets_a_loop_run(device):
    a, b = wl.broadcast_to(wl.ones(1), (9, 600_000)), wl.broadcast_to(wl.ones(1), (600_000, 9))
    with wl.forced_plan({"matmul": "portable"}):
        assert ((a @ b).numpy() == 600_000).all()


def test_out_may_overlap_any_input(device):
    values = normal((24, 24)).stored()
    wide = values.astype(np.float64)
    x = wl.asarray(values, copy=True)
    np.testing.assert_allclose(wl.matmul(x, x, out=x).numpy(), wide @ wide, atol=1e-4)
    for view, want in [(lambda c: c, wide), (lambda c: c.T, wide.T)]:
        a, c = wl.asarray(values, copy=True), wl.asarray(values, copy=True)
        np.testing.assert_allclose(wl.gemm(a, a, view(c), out=c).numpy(), wide @ wide + want, atol=1e-4)


@pytest.mark.parametrize("layout", ["transposed", "strided", "padded"])
def test_out_with_any_strides(device, layout):
    a, b = normal((40, 24), "float16", seed=1), normal((24, 56), "float16", seed=2)
    out = normal((40, 56), "float16", layout=layout).guarded(device)
    wl.matmul(a.on(device), b.on(device), out=out.array)
    assert_close(out.array, a.wide() @ b.wide(), Tolerance(6, scale=abs(a.wide()) @ abs(b.wide()), why=SUM.why))
    out.assert_guards_unchanged("out")


def test_infinity_and_nan_land_where_plain_arithmetic_puts_them(device):
    a, b = uniform((130, 70), low=0.5, seed=1).stored(), uniform((70, 140), low=0.5, seed=2).stored()
    a[3, 5], a[20, 69], a[100, 0], a[129, 7] = np.inf, -np.inf, np.nan, 3.4e38
    b[5, 9], b[7, :], b[69, 139] = 0, 0.5, np.inf
    a[50, 11], b[11, 60] = 1.2345e30, 1.2345e30
    with np.errstate(all="ignore"):
        want = (a.astype(np.float64)[:, :, None] * b).sum(1).astype(np.float32)
    for variant, result in each_variant(lambda: wl.asarray(a) @ wl.asarray(b)):
        np.testing.assert_allclose(result, want, rtol=1e-5, err_msg=variant)


@pytest.mark.gpu
@pytest.mark.parametrize(("size", "k"), [(100, 500), (256, 256), (300, 1000), (1536, 64), (1536, 4096), (1536, 65536)])
@pytest.mark.parametrize("data", ["normal", "positive", "tiny", "huge", "mixed"])
def test_float32_is_as_accurate_as_cublas(device, data, size, k):
    torch = pytest.importorskip("torch")
    skip_unless(device, "warpgroup_mma")
    torch.manual_seed(k)
    torch.backends.cuda.matmul.allow_tf32 = False
    a, b = torch.randn(size, k, device="cuda"), torch.randn(k, size, device="cuda")
    if data == "positive":
        a, b = a.abs(), b.abs()
    elif data == "mixed":
        spread = 10 ** (60 * torch.rand(k, device="cuda") - 30)
        a, b = a * spread, b / spread[:, None]
    elif data != "normal":
        a = a * (1e-30 if data == "tiny" else 1e30)
    want = (a.double() @ b.double()).cpu().numpy()
    ours = (wl.asarray(a) @ wl.asarray(b)).numpy()
    assert relative_error(ours, want) <= 2 * relative_error((a @ b).cpu().numpy(), want)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
def test_large_ragged_products_are_exact_every_time(device, dtype):
    """Many tiles for each workgroup, with edges on every axis, show a stage that is refilled too early."""
    skip_unless(device, "warp_mma")
    a, b = (np.random.default_rng(rows).integers(-1, 2, (rows, 4099)).astype(np.float32) for rows in (4095, 4097))
    left, right, want = (wl.asarray(x).astype(dtype) for x in (a, b, a @ b.T))
    assert [wl.sum(left @ right.T != want).item() for _ in range(50)] == [0] * 50


def test_split_sums_repeat_bit_for_bit(device):
    a, b = normal((20, 4000), seed=1).on(device), normal((4000, 20), seed=2).on(device)
    with wl.forced_plan({"matmul": "portable", "matmul.parts": 4}):
        assert (a @ b).numpy().tobytes() == (a @ b).numpy().tobytes()


def random_gemm(seed, longest):
    rng = np.random.default_rng(seed)
    lengths = [length for length in (1, 2, 3, 8, 9, 16, 31, 40, 64, 65, 128, 200, 257, 512, 776) if length <= longest]
    m, n, k = rng.choice(lengths, 3).tolist()
    dtype = str(rng.choice(FLOATS + COMPLEX))
    batch = rng.integers(1, 4, rng.integers(0, 3)).tolist()

    def operand(*shape):
        leading = [length if rng.random() < 0.7 else 1 for length in batch]
        swapped = (*range(len(batch)), len(batch) + 1, len(batch))
        layout = random_layout(rng, ("contiguous", "contiguous", swapped, swapped, "offset", "padded", "reversed"))
        return normal((*leading, *shape), dtype, layout=layout)

    kwargs = {}
    if rng.random() < 0.4:
        kwargs |= {"c": normal((m, n), dtype, layout=random_layout(rng)), "alpha": 0.5, "beta": -1.5}
    if rng.random() < 0.4:
        kwargs |= {"bias": normal(n if rng.random() < 0.5 else (m, 1), dtype)}
    if rng.random() < 0.3 and dtype in FLOATS:
        kwargs |= {"activation": str(rng.choice(["relu", "swish"]))}
    return Case("gemm", [operand(m, k), operand(k, n)], gemm, kwargs, GEMM)


@pytest.mark.parametrize("seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(8, 120))])
def test_random_shapes_and_options(device, seed):
    run_case(random_gemm(seed, 776 if device.info.is_gpu else 65), device)


@pytest.mark.gpu
@pytest.mark.full
def test_arrays_past_2_to_the_31(device):
    skip_unless(device, lambda info: min(info.max_buffer_bytes, info.memory_bytes // 3) > 5 << 30)
    rows, columns = (1 << 16) + 8, 1 << 15
    tall = wl.ones((rows, 16), dtype=wl.float16)
    tall[-1] = 2
    large = tall @ wl.ones((16, columns), dtype=wl.float16)
    assert large[-2:, -1].numpy().tolist() == [16, 32]
    for width in (1, 16):
        sums = wl.gemm(large, wl.ones((columns, width), dtype=wl.float16), out_dtype=wl.float32)
        assert sums[-2:, -1].numpy().tolist() == [16 * columns, 32 * columns]
    flat = wl.reshape(large, (-1,))
    scale = wl.broadcast_to(wl.full(1, 2.0**-24, dtype=wl.float16), flat.shape)
    assert wl.dot(flat, scale).item() == np.float16(16 * columns * (rows + 1) * 2.0**-24)


@pytest.mark.parametrize("name", ["cuda:sm_75", "cuda:sm_86", "cuda:sm_120"])
def test_other_cards_use_their_tensor_cores_and_spill_nothing(name):
    if reason := missing_compiler(name):
        pytest.skip(reason)
    target = wl.offline_device(name)
    sources = matrix_kernels(target)
    assert sorted(sources) == ["conv_mma", "knn_filter_mma", "matmul_mma"]
    for kernel, source in sources.items():
        assert "mma.sync" in source and " 0 bytes spill stores" in wl.compile_offline(target, source), kernel


def test_hopper_kernels_neither_spill_nor_serialise():
    target = wl.offline_device("cuda:sm_90a")
    if reason := missing_compiler("cuda:sm_90a"):
        pytest.skip(reason)
    for dtype in (wl.bfloat16, wl.float32):
        x = wl.empty((4096, 4096), dtype=dtype, device=target)
        launch = wl.observe_plan(lambda x=x: x @ x.T).launches[-1]
        assert launch.kernel == "matmul_hopper"
        log = wl.compile_offline(target, launch.source)
        assert " 0 bytes spill stores" in log
        assert "Performance Loss" not in log


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wl.matmul(wl.ones((2, 3)), wl.ones((4, 5))), r"matmul: a is \[2, 3\] and b is \[4, 5\]; a's columns"),
        (lambda: wl.matmul(wl.ones(()), wl.ones(3)), r"matmul: a is \[\] and b is \[3\]; both need at least one axis"),
        (lambda: wl.matmul(wl.ones((2, 3, 3)), wl.ones((4, 3, 3))), r"matmul: .*\[2\].*\[4\]"),
        (lambda: wl.matmul(wl.ones(3), wl.ones(3), precision="low"), r'precision is "low"; it must be "highest" or'),
        (lambda: wl.matmul(*[wl.ones(3, dtype=wl.bool)] * 2), "matmul: both operands are bool"),
        (lambda: wl.matmul(wl.ones((2, 3)), wl.ones((3, 4)), out=wl.ones((4, 2))), r"matmul: .*\[4, 2\]"),
        (lambda: wl.gemm(wl.ones(3), wl.ones((3, 3))), "gemm: .* both need at least two axes"),
        (lambda: wl.gemm(wl.ones((2, 3)), wl.ones((3, 4)), bias=wl.ones(2)), r"bias is \[2\], .* result's \[2, 4\]"),
        (lambda: wl.gemm(wl.ones((2, 2)), wl.ones((2, 2)), alpha=1j), "imaginary parts 1 and 0, but .* float32"),
        (lambda: wl.gemm(wl.ones((2, 2)), wl.ones((2, 2)), out_dtype=wl.int32), "float32 cannot be stored as int32"),
        (lambda: wl.gemm(*[wl.ones((2, 2), dtype=wl.complex64)] * 2, activation="relu"), "activation is relu, but"),
        (lambda: wl.gemm(*[wl.ones((2, 2), dtype=wl.int32)] * 2), "int32 and int32; one must be floating or complex"),
        (lambda: wl.gemv(wl.ones((2, 3)), wl.ones(2)), r"gemv: a is \[2, 3\] and x is \[2\]"),
        (lambda: wl.gemv(wl.ones((2, 3)), wl.ones(3), wl.ones(3)), r"gemv: y is \[3\], .* result's \[2\]"),
        (lambda: wl.dot(wl.ones((2, 2)), wl.ones((2, 2))), "dot: .* must be vectors of one length"),
        (lambda: wl.vecdot(wl.ones((2, 3)), wl.ones((2, 1))), "vecdot: .* equally long on axis -1"),
    ],
)
def test_errors_give_the_values(call, message):
    with default_device(wl.Device("cpu")), pytest.raises(wl.InvalidArgument, match=message):
        call()
