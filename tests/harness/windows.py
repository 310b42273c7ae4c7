"""NumPy references for convolution and pooling, which visit one tap at a time."""

import numpy as np


def _per_axis(value, axes):
    return tuple(np.broadcast_to(value, axes))


def result_shape(shape, size, stride=1, padding=0, dilation=1, ceil_mode=False):
    """The spatial lengths of the result, for an input with a batch axis."""
    axes = len(shape) - 2
    lengths = []
    for length, k, s, p, d in zip(shape[2:], *(_per_axis(v, axes) for v in (size, stride, padding, dilation))):
        count = (length + 2 * p - (k - 1) * d - 1 + (s - 1) * ceil_mode) // s + 1
        lengths.append(int(count - (ceil_mode and (count - 1) * s >= length + p)))
    return tuple(lengths)


class Windows:
    """An input padded far enough for every window, and the slice of it that each tap meets."""

    def __init__(self, shape, size, stride=1, padding=0, dilation=1, ceil_mode=False):
        axes = len(shape) - 2
        self.result = result_shape(shape, size, stride, padding, dilation, ceil_mode)
        size, stride, padding, dilation = (_per_axis(v, axes) for v in (size, stride, padding, dilation))
        self.widths = [(0, 0), (0, 0), *((p, p + s) for p, s in zip(padding, stride))]
        self.image = (..., *(slice(p, p + length) for p, length in zip(padding, shape[2:])))
        self.with_padding = (..., *(slice(2 * p + length) for p, length in zip(padding, shape[2:])))
        self.taps = {
            tap: (
                ...,
                *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in zip(tap, dilation, stride, self.result)),
            )
            for tap in np.ndindex(*size)
        }

    def pad(self, x, value=0.0):
        return np.pad(x, self.widths, constant_values=value)


def _grouped(x, groups):
    return x.reshape(len(x), groups, x.shape[1] // groups, int(np.prod(x.shape[2:])))


def _filters(w, tap, groups):
    return w[(..., *tap)].reshape(groups, len(w) // groups, w.shape[1])


def conv(x, w, bias=None, groups=1, precision=None, **options):
    windows = Windows(x.shape, w.shape[2:], **options)
    padded = windows.pad(x)
    y = sum(_filters(w, tap, groups) @ _grouped(padded[at], groups) for tap, at in windows.taps.items())
    y = y.reshape(len(x), len(w), *windows.result)
    return y if bias is None else y + bias.reshape(-1, *[1] * len(windows.result))


def conv_backward_input(grad, w, input_shape, groups=1, precision=None, **options):
    windows = Windows(input_shape, w.shape[2:], **options)
    padded = windows.pad(np.zeros(input_shape))
    for tap, at in windows.taps.items():
        padded[at] += (_filters(w, tap, groups).swapaxes(1, 2) @ _grouped(grad, groups)).reshape(padded[at].shape)
    return padded[windows.image]


def conv_transpose(x, w, bias, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    axes = x.ndim - 2
    stride, padding, extra, dilation = (
        np.array(_per_axis(v, axes)) for v in (stride, padding, output_padding, dilation)
    )
    whole = (np.array(x.shape[2:]) - 1) * stride + (np.array(w.shape[2:]) - 1) * dilation + 1
    y = conv_backward_input(x, w, (len(x), len(bias), *whole), groups, stride=stride, dilation=dilation)
    y = np.pad(y, [(0, 0), (0, 0), *((0, n) for n in extra)])
    return y[(..., *(slice(p, n - p) for p, n in zip(padding, y.shape[2:])))] + bias.reshape(-1, *[1] * axes)


def conv_backward_weight(grad, x, weight_shape, groups=1, precision=None, **options):
    windows = Windows(x.shape, weight_shape[2:], **options)
    padded, w = windows.pad(x), np.zeros(weight_shape)
    for tap, at in windows.taps.items():
        products = _grouped(grad, groups) @ _grouped(padded[at], groups).swapaxes(2, 3)
        w[(..., *tap)] = products.sum(0).reshape(weight_shape[:2])
    return w


def _pool_windows(x, kernel_size, stride=None, **options):
    return Windows(x.shape, kernel_size, kernel_size if stride is None else stride, **options)


def max_pool(x, kernel_size, **options):
    windows = _pool_windows(x, kernel_size, **options)
    padded = windows.pad(x, -np.inf)
    return np.max([padded[at] for at in windows.taps.values()], 0)


def max_pool_backward(grad, x, kernel_size, **options):
    windows = _pool_windows(x, kernel_size, **options)
    padded, x_grad = windows.pad(x, -np.inf), windows.pad(np.zeros(x.shape))
    winners = np.argmax([padded[at] for at in windows.taps.values()], 0)
    for number, at in enumerate(windows.taps.values()):
        x_grad[at] += grad * (winners == number)
    return x_grad[windows.image]


def _counts(windows, x, count_include_pad):
    counted = windows.pad(np.zeros(x.shape))
    counted[windows.with_padding if count_include_pad else windows.image] = 1
    return sum(counted[at] for at in windows.taps.values())


def avg_pool(x, kernel_size, count_include_pad=True, **options):
    windows = _pool_windows(x, kernel_size, **options)
    padded = windows.pad(x)
    return sum(padded[at] for at in windows.taps.values()) / _counts(windows, x, count_include_pad)


def avg_pool_backward(grad, x, kernel_size, count_include_pad=True, **options):
    windows = _pool_windows(x, kernel_size, **options)
    x_grad, shares = windows.pad(np.zeros(x.shape)), grad / _counts(windows, x, count_include_pad)
    for at in windows.taps.values():
        x_grad[at] += shares
    return x_grad[windows.image]


def of_magnitudes(reference):
    """The same sums with every term positive: the scale of their rounding errors."""
    return lambda *args, **options: reference(*(abs(x) if isinstance(x, np.ndarray) else x for x in args), **options)
