import numpy as np
import pytest

import warploom as wl
from cases.fft import signal_reference
from harness import LAYOUTS, normal, skip_unless

BOUNDS = {"complex64": 1e-6, "complex128": 1e-14}


def relative_error(got, want):
    assert got.shape == want.shape
    return np.linalg.norm(got.numpy() - want) / np.linalg.norm(want)


def noise(rng, shape, dtype):
    values = rng.standard_normal(shape)
    return (values + 1j * rng.standard_normal(shape) if "complex" in dtype else values).astype(dtype)


def compiles_slowly(device):
    return device.backend != "cpu"


def check_impulses(lengths):
    for n in lengths:
        x = np.zeros(n, np.complex64)
        x[1 % n] = 1
        error = np.abs(wl.fft.fft(wl.asarray(x)).numpy() - np.exp(-2j * np.pi * np.arange(n) / n)).max()
        assert error < 2e-6, f"length {n}"


def test_impulse_at_sampled_lengths(device):
    rng = np.random.default_rng(7)
    count = 3 if compiles_slowly(device) else 24
    check_impulses([*rng.integers(1, 513, count).tolist(), *rng.integers(513, 20_000, count // 8).tolist()])


@pytest.mark.full
@pytest.mark.parametrize("part", range(16))
def test_impulse_at_every_length_to_512_and_a_sample_to_100000(device, part):
    check_impulses([*range(1 + part, 513, 16), *np.random.default_rng(part).integers(513, 100_001, 2).tolist()])


def check_accuracy(n, dtype):
    rng = np.random.default_rng(n)
    x = noise(rng, n, dtype)
    wide = x.astype(np.complex128)
    assert relative_error(wl.fft.fft(wl.asarray(x)), np.fft.fft(wide)) < BOUNDS[dtype]
    assert relative_error(wl.fft.rfft(wl.asarray(x.real.copy())), np.fft.rfft(wide.real)) < BOUNDS[dtype]
    assert relative_error(wl.fft.irfft(wl.asarray(x), n), np.fft.irfft(wide, n)) < BOUNDS[dtype]


@pytest.mark.parametrize("dtype", BOUNDS)
def test_accuracy(device, dtype):
    skip_unless(device, *["float64"] * (dtype == "complex128"))
    for n in (1000,) if compiles_slowly(device) else (1000, 1009, 2018, 44100):
        check_accuracy(n, dtype)


@pytest.mark.full
@pytest.mark.gpu
@pytest.mark.parametrize("dtype", BOUNDS)
@pytest.mark.parametrize("n", [2**14, 2**18, 3**13, 10**6, 1_000_003, 1009 * 1013, 2**22, 2**24 - 3, 2**24])
def test_accuracy_of_long_transforms(device, n, dtype):
    skip_unless(device, *["float64"] * (dtype == "complex128"))
    check_accuracy(n, dtype)


@pytest.mark.full
@pytest.mark.gpu
@pytest.mark.parametrize("n", [1024, 65536])
def test_results_past_two_to_the_31_reals(device, n):
    skip_unless(device, lambda info: min(info.memory_bytes // 4, info.max_buffer_bytes) > 9 << 30)
    x = noise(np.random.default_rng(n), n, "complex64")
    y = wl.fft.fft(wl.broadcast_to(wl.asarray(x), (2**30 // n + 3, n)))
    assert relative_error(y[-1], np.fft.fft(x.astype(np.complex128))) < 1e-6
    del y
    wl.empty_cache()


def random_plan(rng, device):
    """Small tiles and primes, so that short lengths take every way that long ones can."""
    points = [4, 8, 16, 32] if device.info.is_gpu or device.backend == "cpu" else [4]
    options = {"tile_kib": [1, 4, 64], "max_prime": [7, 13], "thread_points": points, "derive_twiddles": [0, 1]}
    return {f"fft.{name}": int(rng.choice(values)) for name, values in options.items()}


def seeds(device, few, many, request):
    count = many if request.config.getoption("full") else few
    return range(count // 10 if compiles_slowly(device) else count)


def test_random_transforms_agree_with_numpy(device, request):
    for seed in seeds(device, 20, 300, request):
        rng = np.random.default_rng(seed)
        name = rng.choice(["fft", "ifft", "rfft", "irfft"])
        shape = rng.integers(1, 4, rng.integers(1, 4)).tolist()
        axis = int(rng.integers(len(shape)))
        shape[axis] = int(rng.choice([rng.integers(2, 70), rng.integers(2, 1500), np.prod(rng.integers(1, 11, 4)) + 1]))
        shape[axis] -= int(shape[axis] > 2 and rng.integers(2))
        dtype = "float32" if name == "rfft" else rng.choice(["float32", "complex64"], p=[0.2, 0.8])
        x = normal(shape, str(dtype), layout=str(rng.choice(LAYOUTS)))
        n = rng.choice([None, None, int(rng.integers(1, 2 * shape[axis]))])
        norm = str(rng.choice(["backward", "ortho", "forward"]))
        with wl.forced_plan(plan := random_plan(rng, device)):
            got = getattr(wl.fft, name)(x.on(device), n, axis, norm)
        error = relative_error(got, getattr(np.fft, name)(x.wide(), n, axis, norm))
        assert error < 1e-6, f"seed {seed}: {name} of {x}, n={n}, axis={axis}, {plan}"


def test_random_planes_agree_with_numpy(device, request):
    for seed in seeds(device, 20, 200, request):
        rng = np.random.default_rng(seed)
        name = rng.choice(["fft2", "ifft2", "fftn", "rfft2", "irfftn"])
        shape = [int(rng.integers(1, 4)), *np.prod(rng.integers(1, 7, (2, 3)), axis=1) + (seed % 7 == 0)]
        shape[-1] = max(shape[-1], 2) if seed % 3 else 128
        dtype = "float32" if name == "rfft2" or seed % 5 == 0 else "complex64"
        x = normal(shape, dtype, layout=str(rng.choice(LAYOUTS)) if seed % 2 else "contiguous")
        with wl.forced_plan(plan := random_plan(rng, device) | {"fft.tile_kib": int(rng.choice([4, 16, 64]))}):
            got = getattr(wl.fft, name)(x.on(device), norm=None)
        error = relative_error(got, getattr(np.fft, name)(x.wide()))
        assert error < 1e-6, f"seed {seed}: {name} of {x}, {plan}"


@pytest.mark.gpu
@pytest.mark.parametrize(("lag", "patience"), [(0, 8192), (13, 8192), (13, 0)])
@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("fft", (37, 32768)),
        ("ifft", (21, 44100)),
        ("fft2", (9, 257, 167)),
        ("irfft", (23, 32769)),
        ("rfft", (23, 65536)),
        ("fft2", (31, 225, 130)),
        ("rfft2", (45, 200, 200)),
        ("irfft2", (45, 200, 101)),
        ("fftn", (3, 70, 64, 64)),
    ],
)
def test_passes_in_one_kernel(device, name, shape, lag, patience):
    skip_unless(device, lambda info: info.capabilities.inline_ptx)
    host = noise(np.random.default_rng(0), shape, "float32" if name.startswith("r") else "complex64")
    options = {"axes": (1, 2, 3)} if name == "fftn" else {}
    x, want = wl.asarray(host), getattr(np.fft, name)(host + np.float64(0), **options)
    with wl.forced_plan({"fft.chain": 1, "fft.chain_lag_mib": lag, "fft.chain_patience": patience}):
        plan = wl.observe_plan(lambda: getattr(wl.fft, name)(x, **options))
        assert plan.launches[-1].kernel == "fft_chain"
        for _ in range(3):
            assert relative_error(getattr(wl.fft, name)(x, **options), want) < 1e-6


def test_random_convolutions_agree_with_sums(device, request):
    for seed in seeds(device, 10, 150, request):
        rng = np.random.default_rng(seed)
        name, mode = rng.choice(["convolve", "correlate"]), str(rng.choice(["full", "same", "valid"]))
        x, h = (noise(rng, (2, int(2 ** rng.uniform(0, 11))), rng.choice(["float32", "complex64"])) for _ in range(2))
        want = signal_reference(name)(x + np.float64(0), h, mode)
        axis = int(rng.integers(2))
        with wl.forced_plan(plan := random_plan(rng, device)):
            got = getattr(wl.fft, name)(*(wl.asarray(np.moveaxis(a, 1, axis).copy()) for a in (x, h)), mode, axis)
        error = np.abs(np.moveaxis(got.numpy(), axis, 1) - want).max() / np.linalg.norm(x) / np.linalg.norm(h)
        assert error < 1e-6, f"seed {seed}: {name} of {x.shape} {x.dtype}, {h.shape} {h.dtype}, {mode}, {axis}, {plan}"


def test_irfft2_leaves_its_input_alone(device):
    host = noise(np.random.default_rng(0), (2, 24, 25), "complex64")
    x = wl.asarray(host, copy=True)
    first = wl.fft.irfft2(x).numpy()
    assert np.array_equal(wl.fft.irfft2(x).numpy(), first)
    assert np.array_equal(x.numpy(), host)


def test_out_may_be_the_input(device):
    host = noise(np.random.default_rng(0), (7, 64), "complex64")
    x = wl.asarray(host, copy=True)
    wl.fft.fft(x, out=x)
    assert relative_error(x, np.fft.fft(host.astype(np.complex128))) < 1e-6


@pytest.mark.parametrize("n", [48, 45])
def test_a_nan_stays_in_its_own_row(device, n):
    host = np.ones((7, n), np.float32)
    host[3, 5] = np.nan
    assert np.isnan(wl.fft.rfft(wl.asarray(host)).numpy()).any(axis=1).tolist() == [row == 3 for row in range(7)]


def test_padding_nothing_gives_zeros(device):
    assert wl.fft.fft(wl.empty((2, 0)), 3).numpy().tolist() == [[0, 0, 0]] * 2


def test_convolve_sums_short_filters_and_transforms_long_ones():
    def variant(taps):
        x, h = (wl.empty(n, device=wl.offline_device("cuda:sm_90a")) for n in (2**20, taps))
        choices = wl.observe_plan(lambda: wl.fft.convolve(x, h)).choices
        return next(choice.value for choice in choices if choice.name == "convolve")

    assert [variant(taps) for taps in (5, 500, 50_000)] == ["short", "blocks", "whole"]


@pytest.mark.full
def test_the_cache_of_tables_is_bounded():
    """Each of these lengths has a table of its own, and all of them take the same kernels."""
    x = wl.empty(1000, dtype="complex64", device="cpu")

    def held_after(inputs):
        with wl.forced_plan({"fft.tile_kib": 4}):
            for count in inputs:
                wl.fft.fft(x[:count], 1031)
        return wl.memory_stats("cpu").in_use

    before, filled = held_after([]), held_after(range(1000, 400, -1))
    assert held_after(range(400, 100, -1)) <= filled < before + 512 * 32768


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: wl.fft.fft(x, 0), r"fft: the length along axis 1 of \[2, 4\] would be 0; it must be at least 1"),
        (lambda x: wl.fft.ifft(x[:, :0]), r"ifft: the length along axis 1 of \[2, 0\] would be 0"),
        (lambda x: wl.fft.irfft(x[:, :1]), r"irfft: the length along axis 1 of \[2, 1\] would be 0"),
        (lambda x: wl.fft.rfft(x, axis=2), r"rfft: .*axis.* 2"),
        (lambda x: wl.fft.fft2(x[0]), r"fft2: .*axis.* -2"),
        (lambda x: wl.fft.fftn(x, axes=(1, -1)), r"fftn: .*twice|fftn: .*repeat"),
        (lambda x: wl.fft.fftn(x, (4,), (0, 1)), r"fftn: s is \[4\] and axes is \[0, 1\]"),
        (lambda x: wl.fft.fft(x, norm="unit"), r'fft: norm is "unit"; it must be "backward", "ortho" or "forward"'),
        (lambda x: wl.fft.rfft(x.astype("complex64")), r"rfft: x is complex64; it must be real"),
        (lambda x: wl.fft.fftfreq(0), r"fftfreq: n is 0"),
        (lambda x: wl.fft.rfftfreq(4, 0.0), r"rfftfreq: d is 0"),
        (lambda x: wl.fft.convolve(x, x, "wrap"), r'convolve: mode is "wrap"'),
        (lambda x: wl.fft.convolve(x, x[:, :0]), r"convolve: .*at least 1 along axis 1"),
        (lambda x: wl.fft.correlate(x, x.T), r"correlate: x is \[2, 4\] and h is \[4, 2\]; they must broadcast"),
    ],
)
def test_errors(call, message):
    with pytest.raises(wl.InvalidArgument, match=message):
        call(wl.asarray(np.ones((2, 4), np.float32), device="cpu"))
