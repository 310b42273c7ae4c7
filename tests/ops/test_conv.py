import numpy as np
import pytest

import warploom as wl
from cases.conv import LAST, PASSES, case
from harness import normal, random_layout, run_case, skip_unless, uniform, windows

VARIANTS = (
    "rows",
    "merged",
    "rolling",
    "direct",
    "pointwise",
    "strips",
    "halo",
    "bundled",
    "hopper",
    "mma",
    "portable",
)


def each_variant(call):
    """The result of `call`, as a NumPy array, under every variant that accepts it."""
    results = {}
    for variant in VARIANTS:
        try:
            with wl.forced_plan({"conv": variant}):
                results[variant] = call().numpy()
        except wl.Unsupported:
            assert variant != "portable"
        except wl.InvalidArgument:
            assert variant in ("rows", "halo", "bundled")  # These are for one pass only.
    return results.items()


def random_convolution(rng):
    axes, groups = int(rng.integers(1, 3)), int(rng.choice([1, 1, 2, 3, 8]))
    channels, filters = (groups * int(rng.choice([1, 1, 2, 5, 16, 24, 64])) for _ in range(2))
    size, stride, padding, dilation = (
        tuple(int(n) for n in rng.choice(among, axes))
        for among in ([1, 2, 3, 3, 5], [1, 1, 2, 3], [0, 1, 4], [1, 1, 2])
    )
    lengths = [max((k - 1) * d + 1 - 2 * p, 1) + int(rng.integers(14)) for k, d, p in zip(size, dilation, padding)]
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return (int(rng.integers(1, 4)), channels, *lengths), filters, size, options


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(3, 40))])
def test_agrees_with_pytorch(device, seed):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(seed)
    shape, filters, size, options = random_convolution(rng)
    dtype, layout = str(rng.choice(["float32", "float32", "bfloat16", "float16"])), random_layout(rng)
    name = f"conv{len(size)}d"
    references = (
        getattr(torch.nn.functional, name),
        lambda grad, w, shape, **options: getattr(torch.nn.grad, name + "_input")(shape, w, grad, **options),
        lambda grad, x, shape, **options: getattr(torch.nn.grad, name + "_weight")(x, shape, grad, **options),
    )
    for suffix, theirs in zip(PASSES, references):
        chosen = case(suffix, shape, filters, size, dtype, LAST if seed % 3 == 1 else layout, **options)
        chosen.reference = lambda *args, theirs=theirs, **options: theirs(
            *(torch.tensor(x) if isinstance(x, np.ndarray) else x for x in args), **options
        ).numpy()
        run_case(chosen, device)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(100, 125))
def test_every_variant_is_exact_on_small_integers(device, seed):
    rng = np.random.default_rng(seed)
    shape, filters, size, options = random_convolution(rng)
    dtype, name = ("float32", "float16")[seed % 2], f"conv{len(size)}d"
    w_shape = (filters, shape[1] // options["groups"], *size)
    x, w = rng.integers(-1, 2, shape), rng.integers(-1, 2, w_shape)
    grad = rng.integers(-1, 2, windows.conv(x, w, **options).shape)

    def ours(array):
        if seed % 4 < 2 or not isinstance(array, np.ndarray):
            return wl.asarray(array, dtype) if isinstance(array, np.ndarray) else array
        return wl.moveaxis(wl.asarray(np.moveaxis(array, 1, -1).copy(), dtype), -1, 1)

    for suffix, args in zip(PASSES, [(x, w), (grad, w, shape), (grad, x, w_shape)]):
        want, op = getattr(windows, "conv" + suffix)(*args, **options), getattr(wl, name + suffix)
        for variant, got in each_variant(lambda op=op, args=args: op(*map(ours, args), **options)):
            np.testing.assert_array_equal(got, want, err_msg=f"{variant} {name}{suffix} {shape} {w_shape} {options}")


@pytest.mark.full
@pytest.mark.parametrize("seed", range(12))
def test_transposed_agrees_with_pytorch(device, seed):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(seed)
    shape, filters, size, options = random_convolution(rng)
    shape = (*shape[:2], *(length + 8 for length in shape[2:]))
    options["output_padding"] = [int(rng.integers(max(pair))) for pair in zip(options["stride"], options["dilation"])]
    args = [normal(each).stored() for each in (shape, (shape[1], filters // options["groups"], *size), filters)]
    name = f"conv_transpose{len(size)}d"
    want = getattr(torch.nn.functional, name)(*(torch.tensor(x).double() for x in args), **options)
    np.testing.assert_allclose(getattr(wl, name)(*args, **options).numpy(), want.numpy(), atol=1e-4)


def test_float32_does_not_run_as_tf32(device):
    w = np.zeros((32, 32, 3, 3), np.float32)
    w[range(32), range(32), 1, 1] = 1
    for variant, y in each_variant(lambda: wl.conv2d(wl.full((1, 32, 4, 4), 4097.0), wl.asarray(w), padding=1)):
        assert (y == 4097).all(), variant


@pytest.mark.parametrize("channels", [3, pytest.param(40, marks=pytest.mark.full)])
def test_infinity_reaches_only_the_windows_that_hold_it(device, channels):
    x, w, grad = (uniform(shape).stored() + 1 for shape in [(2, channels, 9, 9), (16, channels, 3, 3), (2, 16, 7, 7)])
    x[1, 2, 0, 8], x[0, 1, 5, 5] = np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        wants = windows.conv(x, w), windows.conv_backward_weight(grad, x, w.shape)
    x, w, grad = map(wl.asarray, (x, w, grad))
    for call, want in zip((lambda: wl.conv2d(x, w), lambda: wl.conv2d_backward_weight(grad, x, w.shape)), wants):
        for variant, got in each_variant(call):
            np.testing.assert_allclose(got, want, rtol=1e-5, err_msg=variant)


@pytest.mark.full
def test_infinity_stays_in_its_group(device):
    x = np.ones((2, 32, 6, 6), np.float16)
    x[1, 9, 0, 0] = np.inf
    want = np.full((2, 32, 4, 4), 72.0)
    want[1, 8:16, 0, 0] = np.inf
    x, w = wl.asarray(x), wl.ones((32, 8, 3, 3), dtype=wl.float16)
    for variant, got in each_variant(lambda: wl.conv2d(x, w, groups=4)):
        np.testing.assert_array_equal(got, want, err_msg=variant)


@pytest.mark.parametrize(("size", "dilation"), [((2, 4), 1), ((3, 2), 3)])
def test_padding_by_name(device, size, dilation):
    x, w, grad = (normal(shape).stored() for shape in [(2, 3, 6, 7), (4, 3, *size), (2, 4, 6, 7)])
    totals = [(taps - 1) * dilation for taps in size]
    padded = np.pad(x, [(0, 0), (0, 0), *((total // 2, total - total // 2) for total in totals)])
    top, left = (total // 2 for total in totals)
    wants = (
        windows.conv(padded, w, dilation=dilation),
        windows.conv_backward_input(grad, w, padded.shape, dilation=dilation)[..., top : top + 6, left : left + 7],
        windows.conv_backward_weight(grad, padded, w.shape, dilation=dilation),
    )
    for suffix, args, want in zip(PASSES, [(x, w), (grad, w, x.shape), (grad, x, w.shape)], wants):
        got = getattr(wl, "conv2d" + suffix)(*args, padding="same", dilation=dilation)
        np.testing.assert_allclose(got.numpy(), want, atol=2e-5)
    assert wl.conv1d(x[0], w[..., 0, :].repeat(2, 1), padding="valid").shape == (3, 4, 8 - size[1])


def test_a_narrow_dtype_is_summed_in_float32(device):
    x = wl.full((3, 1, 100), 250.0, dtype=wl.float16)
    grad = wl.full((3, 1, 100), 1 / 256, dtype=wl.float16)
    assert wl.conv1d_backward_weight(grad, x, (1, 1, 1)).item() == np.float16(300 * 250 / 256)


def test_a_result_follows_its_input_in_memory_order_and_batch(device):
    x, w = normal((2, 8, 5, 6), layout=LAST).on(device), normal((4, 8, 3, 3)).on(device)
    y = wl.conv2d(x, w)
    assert y.strides == (48, 1, 16, 4)
    assert wl.conv2d(wl.copy(x), w).strides == (48, 12, 4, 1)
    np.testing.assert_allclose(wl.conv2d(x[1], w).numpy(), y.numpy()[1], atol=1e-5)


def test_out_may_be_the_input(device):
    x = wl.asarray([[[1.0, 2, 3, 4]]])
    assert wl.conv1d(x, wl.ones((1, 1, 3)), padding=1, out=x).numpy().tolist() == [[[3, 6, 9, 7]]]


@pytest.mark.full
def test_many_images_and_long_sums(device):
    x = wl.ones((70_000, 2, 2, 2))
    assert (wl.conv2d(x, wl.ones((3, 2, 2, 2))).numpy() == 8).all()
    x = wl.ones((2, 1, 300_002))
    for variant, w in each_variant(lambda: wl.conv1d_backward_weight(x[..., 2:], x, (1, 1, 3))):
        assert (w == 6e5).all(), variant


@pytest.mark.full
@pytest.mark.gpu
def test_a_signal_past_2_to_the_31(device):
    skip_unless(device, lambda info: info.max_buffer_bytes > 1 << 33 and info.memory_bytes > 1 << 35)
    x = wl.ones((1, 1, (1 << 31) + 1000), dtype=wl.bfloat16)
    x[..., -1] = 5
    y = wl.conv1d(x, wl.ones((1, 1, 3), dtype=wl.bfloat16), padding=1)
    assert y[0, 0, -3:].numpy().tolist() == [3, 7, 6]
    assert wl.min(y[..., 1:-2]).item() == wl.max(y[..., :-2]).item() == 3
    assert wl.max_pool1d(x, 2)[0, 0, -2:].numpy().tolist() == [1, 5]


@pytest.mark.full
@pytest.mark.parametrize(
    ("shape", "filters", "size", "dtype"),
    [
        ((32, 64, 28, 28), 64, 5, "float32"),
        ((16, 3, 96, 96), 32, 7, "float32"),
        ((32, 33, 28, 28), 40, 3, "float16"),
        ((8, 8, 14, 14), 256, 13, "float16"),
    ],
)
def test_scratch_is_at_most_twice_the_operands(device, shape, filters, size, dtype):
    shape = shape if device.info.is_gpu else (1, shape[1], 14, 14)
    x, w = wl.ones(shape, dtype=dtype), wl.ones((filters, shape[1], size, size), dtype=dtype)
    y = wl.conv2d(x, w)
    for call in (
        lambda: wl.conv2d(x, w, out=y),
        lambda: wl.conv2d_backward_input(y, w, x.shape, out=x),
        lambda: wl.conv2d_backward_weight(y, x, w.shape, out=w),
    ):
        wl.reset_peak_memory()
        before = wl.memory_stats().in_use
        call()
        assert wl.memory_stats().peak_in_use - before <= 2 * (x.nbytes + w.nbytes + y.nbytes)


@pytest.mark.parametrize(
    ("x", "w", "options", "message"),
    [
        ((5, 5), (1, 1, 3, 3), {}, r"conv2d: x must be \[batch, channels, height, width\].*got \[5, 5\]"),
        ((1, 4, 5, 5), (2, 4, 3), {}, r"w must be \[filters, channels / groups, height, width\]; got \[2, 4, 3\]"),
        ((1, 4, 5, 5), (2, 3, 3, 3), {}, r"x is \[1, 4, 5, 5\] and w is \[2, 3, 3, 3\].* must have 4 channels, not 3"),
        ((1, 6, 5, 5), (4, 2, 3, 3), {"groups": 3}, "groups must divide the 6 channels and the 4 filters; got 3"),
        ((1, 6, 5, 5), (4, 2, 3, 3), {"groups": 0}, "groups must divide .* got 0"),
        ((1, 1, 5, 5), (1, 1, 3, 4), {"dilation": 2}, r"window of \[3, 4\] with dilation \[2, 2\].* input of \[5, 5\]"),
        ((1, 1, 5, 5), (1, 1, 3, 3), {"stride": (1, 0)}, r"stride must be from 1 .* got \[1, 0\]"),
        ((1, 1, 5, 5), (1, 1, 3, 3), {"padding": -1}, r"padding must be from 0 .* got \[-1, -1\]"),
        ((1, 1, 5, 5), (1, 1, 3, 3), {"padding": (1, 1, 1)}, "padding must be one number or two; got 3"),
        ((1, 1, 5, 5), (1, 1, 3, 3), {"padding": "full"}, 'padding must be numbers, "same" or "valid"; got "full"'),
        ((1, 1, 5, 5), (1, 1, 3, 3), {"padding": "same", "stride": 2}, r'"same" needs a stride of 1; got \[2, 2\]'),
    ],
)
def test_bad_shapes_are_named(x, w, options, message):
    with pytest.raises(wl.InvalidArgument, match=message):
        wl.conv2d(wl.empty(x, device="cpu"), wl.empty(w, device="cpu"), **options)


def test_other_bad_arguments_are_named():
    x, w = wl.empty((2, 3, 10), device="cpu"), wl.empty((4, 3, 3), device="cpu")
    with pytest.raises(wl.InvalidArgument, match=r"conv1d: bias must be \[4\].*got \[10\]"):
        wl.conv1d(x, w, x[0, 0])
    with pytest.raises(wl.InvalidArgument, match=r"conv1d_backward_input: grad must .* \[2, 4, 8\]; got \[2, 3, 10\]"):
        wl.conv1d_backward_input(x, w, x.shape)
    with pytest.raises(wl.InvalidArgument, match=r"conv_transpose1d: w must be \[3 channels, .* got \[4, 3, 3\]"):
        wl.conv_transpose1d(x, w)
    with pytest.raises(wl.InvalidArgument, match=r"output_padding must be .* got \[2\], with stride \[2\]"):
        wl.conv_transpose1d(x, w[:3], stride=2, output_padding=2)
    with pytest.raises(wl.InvalidArgument, match=r"padding \[6\] leaves nothing of the result"):
        wl.conv_transpose1d(x, w[:3], padding=6)
    with pytest.raises(wl.Unsupported, match="conv1d: needs a real floating dtype; got int32"):
        wl.conv1d(x.astype(wl.int32), w.astype(wl.int32))
