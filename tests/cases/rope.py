import numpy as np

from harness import FLOATS, LAYOUTS, Case, Tolerance, integers, normal, uniform

LONGEST = 200
TURN = Tolerance(LONGEST + 4, scale="max", why="the frequency and the angle are each rounded, and angles reach LONGEST")


def rope(x, positions, base=10000, interleaved=False, frequencies=None):
    pairs = x.shape[-1] // 2
    if x.ndim == 4 and positions.ndim == 2:
        positions = positions[:, None]
    angles = positions[..., None] * (base ** (-np.arange(pairs) / pairs) if frequencies is None else frequencies)
    first, second = (x[..., ::2], x[..., 1::2]) if interleaved else (x[..., :pairs], x[..., pairs:])
    turned = (first + 1j * second) * np.exp(1j * angles)
    return np.stack([turned.real, turned.imag], -1 if interleaved else -2).reshape(x.shape)


def case(x, positions, full=True, **kwargs):
    return Case("rope", [x, integers(positions, "int32", low=-LONGEST, high=LONGEST)], rope, kwargs, TURN, full=full)


def cases():
    for dtype in FLOATS:
        yield case(normal((3, 3, 5, 16), dtype), (3, 5), full=dtype != "bfloat16")
    yield case(normal((2, 7, 6)), (7,), full=False, base=500.0, interleaved=True)
    for layout in LAYOUTS[1:]:
        yield case(normal((2, 7, 3, 10), layout=layout), (2, 7, 1))
    yield case(normal((4, 8)), (), frequencies=uniform((4,)))
    yield case(normal((0, 8)), (0,))
