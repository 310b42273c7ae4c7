"""Transforms beside cuFFT, through torch.fft and called directly, and beside VkFFT."""

from collections.abc import Callable, Iterator
from typing import Any

import scipy.fft
import torch

import warploom as wl
from bench import Machine, Race, Row, checked

POWERS_OF_TWO = [2**bits for bits in range(3, 25)]
SMOOTH = [12, 60, 100, 243, 360, 625, 768, 1000, 1331, 1536, 2187, 2401, 3000, 5040, 6561, 10_000, 15_625, 100_000]
SMOOTH += [3**12, 1_000_000]
PRIME = [17, 61, 127, 257, 509, 1009, 2039, 4099, 7919, 10_007, 65_537, 1_000_003]
AUDIO = [400, 441, 480, 882, 960, 1920, 4410, 4800, 16_000, 22_050, 44_100, 48_000, 96_000]
LENGTHS = sorted(POWERS_OF_TWO + SMOOTH + PRIME + AUDIO)
POINTS = 2**25
WHOLE_SIGNAL = "weak spot: the peer transforms the whole signal, where we work in blocks"


def cufft_alone(name: str, tensor: torch.Tensor, want: torch.Tensor) -> Callable[[], Any]:
    """An inverse without what PyTorch adds to cuFFT: a pass that scales, and for irfft a copy of the input."""
    import cupy
    from cupy.cuda import cufft

    source, result = cupy.from_dlpack(tensor.clone()), cupy.from_dlpack(want.new_empty(want.shape))
    batch, length = want.shape
    plan = cufft.Plan1d(length, cufft.CUFFT_C2R if name == "irfft" else cufft.CUFFT_C2C, batch)

    def call() -> Any:
        plan.fft(source, result, cufft.CUFFT_INVERSE)
        return result

    return checked(call, want * length)


def vkfft(name: str, tensor: torch.Tensor, want: torch.Tensor, axis: int | None) -> Callable[[], Any]:
    import cupy
    from pyvkfft.cuda import VkFFTApp

    source, result = cupy.from_dlpack(tensor.clone()), cupy.from_dlpack(want.new_empty(want.shape))
    signal = result if name == "irfft" else source
    count = {"2": 2, "n": tensor.ndim}.get(name[-1], 1)
    axes = {"ndim": count} if axis is None else {"axes": (axis,)}
    plan = VkFFTApp(signal.shape, signal.dtype, inplace=False, r2c="rfft" in name, **axes)
    run = plan.ifft if name.startswith("i") else plan.fft
    return checked(lambda: run(source, result), want)


def transform(machine: Machine, name: str, shape: tuple[int, ...], dtype: torch.dtype, axis: int | None = None) -> Race:
    tensor = machine.randn(shape, dtype)
    if name == "irfft":
        tensor[:, [0, -1]] = tensor[:, [0, -1]].real.to(dtype)  # cuFFT does not ignore these imaginary parts
    x = machine.share(tensor)
    ours, theirs = getattr(wl.fft, name), getattr(torch.fft, name)
    rest: tuple[Any, ...] = () if axis is None else (None, axis)
    moved = x.nbytes + ours(x, *rest).nbytes
    challengers = {"VkFFT": lambda: vkfft(name, tensor, theirs(tensor, *rest), axis)}
    if name.startswith("i"):
        challengers["cuFFT, unscaled"] = lambda: cufft_alone(name, tensor, theirs(tensor))
    return Race(lambda: ours(x, *rest), {"cuFFT": lambda: theirs(tensor, *rest)}, bytes=moved, challengers=challengers)


def on_cpu(machine: Machine, name: str, shape: tuple[int, ...], dtype: torch.dtype) -> Race:
    tensor = machine.randn(shape, dtype)
    x, threads = machine.share(tensor), machine.device.info.compute_units
    ours, theirs = getattr(wl.fft, name), getattr(scipy.fft, name)
    return Race(lambda: ours(x), {"SciPy": lambda: theirs(tensor.numpy(), workers=threads)})


def convolution(machine: Machine, rows: int, length: int, taps: int) -> Race:
    signal, weights = machine.randn((rows, length)), machine.randn(taps)
    x, h = machine.share(signal), machine.share(weights)
    full = length + taps - 1
    n = min(size << (-(-full // size) - 1).bit_length() for size in (2, 3, 5, 9))

    def by_cufft() -> torch.Tensor:
        terms: torch.Tensor = torch.fft.irfft(torch.fft.rfft(signal, n) * torch.fft.rfft(weights, n), n)
        return terms[:, :full]

    return Race(lambda: wl.fft.convolve(x, h), {"cuFFT": by_cufft}, bytes=4 * rows * (length + full))


def row(name: str, shape: tuple[int, ...], dtype: torch.dtype, axis: int | None = None, **targets: Any) -> Row:
    title = f"{name} {str(dtype).removeprefix('torch.')} {'x'.join(map(str, shape))}"
    return Row(title if axis is None else f"{title} axis {axis}", transform, (name, shape, dtype, axis), **targets)


def rows() -> Iterator[Row]:
    yield row("fft", (65536, 1024), torch.complex64, floor=0.97, goal=1.01)
    yield row("fft", (4, 2**24), torch.complex64, floor=0.85, goal=1.25)
    yield row("fft2", (4, 4096, 4096), torch.complex64, floor=0.85, goal=1.2)
    yield row("fft", (65536, 1009), torch.complex64, floor=1.1, goal=2.5)
    yield row("ifft", (65537, 1024), torch.complex64)
    yield row("fft", (1024, 65536), torch.complex64, axis=0)
    yield row("fft2", (8, 2160, 3840), torch.complex64)
    yield row("fft2", (256, 512, 512), torch.complex64)
    yield row("fft2", (8192, 64, 64), torch.complex64)
    yield row("fft2", (1, 1024, 1024), torch.complex64)
    yield row("fftn", (256, 512, 512), torch.complex64)
    for shape in ((32768, 1024), (32768, 1009), (2, 2**24)):
        yield row("fft", shape, torch.complex128)
    for batch, n in ((65536, 1024), (131072, 400), (65536, 1001), (1024, 48_000), (4, 2**24)):
        yield row("rfft", (batch, n), torch.float32)
        yield row("irfft", (batch, n // 2 + 1), torch.complex64)
    yield row("rfft2", (4, 4096, 4096), torch.float32)
    for name, shape in [("fft", (1024, 1024)), ("fft", (1024, 1000)), ("fft", (2, 2**20)), ("fft2", (1024, 1024))]:
        title, problem = f"{name} complex64 {shape[0]}x{shape[1]}, beside SciPy", (name, shape, torch.complex64)
        yield Row(title, on_cpu, problem, floor=0.7, goal=1.1, backends=("cpu",))
    yield Row("rfft float32 2048x1024, beside SciPy", on_cpu, ("rfft", (2048, 1024), torch.float32), backends=("cpu",))
    for taps in (9, 31, 33, 255, 4097, 65_537):
        yield Row(f"fft.convolve float32 64x1048576, {taps} taps", convolution, (64, 2**20, taps), note=WHOLE_SIGNAL)
    for n in LENGTHS:
        yield Row(f"fft length {n}", transform, ("fft", (max(1, POINTS // n), n), torch.complex64))
