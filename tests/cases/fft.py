import numpy as np
import scipy.fft

import warploom as wl
from harness import Case, Tolerance, integers, normal, uniform

TRANSFORM = Tolerance(4, scale="max", why="a rounding or two in each of log n stages, which add like noise")
SUM = Tolerance(8, scale="max", why="up to three transforms, or a running sum of a few dozen products")
# Tiles of 128 points, so that short lengths take the ways of long ones.
SMALL_TILES = {"fft.tile_kib": 1}
SMALL_PRIMES = {"fft.max_prime": 7}


def transform(name, x, plan=None, full=False, **kwargs):
    dtype = None if x.dtype[0] in "fc" and x.dtype != "float16" else "float32" if "irfft" in name else "complex64"
    reference = getattr(np.fft, name)
    return Case(f"fft.{name}", [x], reference, kwargs, TRANSFORM, dtype=dtype, plan=plan or {}, full=full)


def signal_reference(name):
    """scipy.signal's convolve or correlate along one axis. NumPy's differ from them in mode "same"."""

    def one_row(x, h, mode):
        if mode == "same":
            return getattr(np, name)(x, h, "full")[(len(h) - 1) // 2 :][: len(x)]
        return getattr(np, name)(x, h, mode)

    def reference(x, h, mode="full", axis=-1):
        x, h = np.moveaxis(x, axis, -1), h if h.ndim == 1 else np.moveaxis(h, axis, -1)
        rows = np.vectorize(lambda a, b: one_row(a, b, mode), signature="(n),(k)->(m)")(x, h)
        return np.moveaxis(rows, -1, axis)

    return reference


def filtering(name, x, h, variant, plan=None, full=False, dtype=None, **kwargs):
    plan = {"convolve": variant} | (plan or {})
    return Case(f"fft.{name}", [x, h], signal_reference(name), kwargs, SUM, dtype=dtype, plan=plan, full=full)


def one_axis():
    for n in (1, 5, 64, 360):
        yield transform("fft", normal((7, n), "complex64"))
    yield transform("ifft", normal((7, 64), "complex64"), norm="ortho")
    yield transform("fft", normal((3, 101), "complex64"), SMALL_PRIMES)  # Rader
    yield transform("ifft", normal((3, 46), "complex64"), SMALL_PRIMES)  # Bluestein
    yield transform("fft", normal((3, 48), "complex128"), norm="forward")
    yield transform("fft", normal((24, 37), "complex64"), axis=0)
    yield transform("fft", normal((5, 20), "float16"), n=24)
    yield transform("fft", integers((5, 30), "int16", low=-99, high=99), n=24, full=True)
    yield transform("fft", normal((0, 8), "complex64"))
    for n in (48, 45):
        yield transform("rfft", normal((7, n), "float32"))
        yield transform("irfft", normal((7, n // 2 + 1), "complex64"), n=n)
    yield transform("rfft", normal((7, 48), "float32", layout="offset"))
    for layout in ("offset", "padded", "strided", "reversed", "transposed", "broadcast"):
        yield transform("fft", normal((3, 5, 40), "complex64", layout=layout), full=True)
        yield transform("rfft", normal((3, 40, 5), "float32", layout=layout), axis=1, full=True)
        yield transform("irfft", normal((3, 5, 21), "complex128", layout=layout), full=True)


def several_passes():
    yield transform("fft", normal((2, 512), "complex64"), SMALL_TILES)
    yield transform("rfft", normal((2, 600), "float32"), SMALL_TILES)
    yield transform("irfft", normal((2, 301), "complex64"), SMALL_TILES)
    yield transform("fft", normal((2, 167), "complex64"), SMALL_TILES)  # Bluestein through memory
    yield transform("ifft", normal((4200, 3), "complex64"), SMALL_TILES, axis=0, full=True)
    yield transform("fft", normal((1, 2**17), "complex64"), full=True)


def several_axes():
    yield transform("fft2", normal((2, 24, 64), "complex64"))
    yield transform("ifft2", normal((2, 24, 64), "complex64"))
    yield transform("ifft2", normal((2, 24, 64), "complex64"), {"fft.planes": 0})
    yield transform("fftn", normal((3, 12, 32), "complex128", layout="padded"), {"fft.planes": 1}, full=True)
    yield transform("rfft2", normal((2, 24, 48), "float32"))
    yield transform("irfft2", normal((2, 24, 25), "complex64"))
    yield transform("fftn", normal((5, 24, 5), "complex64"))
    yield transform("ifftn", normal((5, 24, 5), "complex64"), norm="ortho")
    yield transform("rfftn", normal((24, 48), "float32"))
    yield transform("irfftn", normal((24, 25), "complex64"))
    for name in ("fftn", "rfftn", "irfftn"):
        yield transform(name, normal((6, 3, 9), "float32"), s=(12, 4), axes=(2, 0), full=True)
    for name in ("fftshift", "ifftshift"):
        yield Case(f"fft.{name}", [normal((5, 1, 6), "float32")], getattr(np.fft, name))
        yield Case(f"fft.{name}", [normal((5, 7), "complex64")], getattr(np.fft, name), {"axes": 1}, full=True)
    for name in ("fftfreq", "rfftfreq"):
        for n in (1, 8, 301):
            spacing = Tolerance(1, why="the spacing is rounded, and then its multiple")
            yield Case(f"fft.{name}", [n], getattr(np.fft, name), {"d": 0.3}, spacing, dtype="float32")


def filters():
    for variant in ("short", "direct", "blocks", "whole"):
        yield filtering("convolve", normal((3, 1300), "float32"), normal(9, "float32"), variant, mode="same")
        x, h = normal((2, 1, 70), "complex64"), normal((3, 12), "complex64")
        yield filtering("correlate", x, h, variant, full=variant != "blocks")
        x, h = normal((6, 2), "float64"), normal((50, 2), "float64")
        yield filtering("correlate", x, h, variant, mode="valid", axis=0, full=True)
    yield filtering("convolve", normal((2, 400), "float32"), normal((2, 190), "float32"), "whole", SMALL_TILES)
    yield filtering("convolve", normal(300, "bfloat16"), normal(40, "bfloat16"), "blocks", full=True)
    yield filtering(
        "convolve",
        integers(90, "int32", low=-99, high=99),
        integers(40, "int32", low=-99, high=99),
        "direct",
        dtype="int32",
    )


def centred(window, n_fft):
    spare = n_fft - len(window)
    return np.pad(window, (spare // 2, spare - spare // 2))


def stft(x, n_fft, hop_length, window, center=True):
    x = np.pad(x, [(0, 0), (n_fft // 2,) * 2], "reflect") if center else x
    frames = np.lib.stride_tricks.sliding_window_view(x, n_fft, -1)[:, ::hop_length]
    return np.fft.rfft(frames * centred(window, n_fft)).mT


def there_and_back(x, n_fft, hop_length, window):
    return wl.fft.istft(
        wl.fft.stft(x, n_fft, hop_length, window=window), n_fft, hop_length, window=window, length=x.shape[-1]
    )


def derived():
    for norm in ("backward", "ortho", "forward"):
        full = norm != "ortho"
        yield transform("hfft", normal((3, 9), "complex64"), norm=norm, full=full)
        yield transform("ihfft", normal((3, 16)), norm=norm, full=full)
        for name in ("dct", "idct"):
            for kind in (1, 2, 3, 4):
                keywords = {"type": kind, "norm": norm}
                yield Case(
                    f"fft.{name}", [normal((3, 8))], getattr(scipy.fft, name), keywords, SUM, full=full or kind != 2
                )
    for dtype, n in [("float64", 11), ("complex64", 5)]:
        yield Case("fft.dct", [normal((8, 3), dtype)], scipy.fft.dct, {"n": n, "axis": 0}, SUM, full=True)
    x, window = normal((2, 101)), uniform(13, low=0.5)
    for center in (True, False):
        yield Case("fft.stft", [x, 16, 5], stft, {"window": window, "center": center}, SUM, full=not center)
    yield Case(there_and_back, [x, 16, 5, window], lambda x, *_: x, tolerance=SUM, name="fft.istft")


def cases():
    for group in (derived, one_axis, several_passes, several_axes, filters):
        yield from group()
