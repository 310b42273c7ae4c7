import numpy as np
import pytest

import warploom as wl
from harness import Tolerance, assert_close, integers, normal, random_layout


def test_a_window_over_the_edge_counts_only_what_it_holds(device):
    assert wl.avg_pool1d(wl.asarray([[2.0, 4, 6, 8, 10]]), 2, ceil_mode=True).numpy().tolist() == [[3, 7, 10]]


@pytest.mark.parametrize("variant", ["unrolled", "portable"])
def test_nan_and_minus_infinity(device, variant):
    x = wl.asarray([[-np.inf, -np.inf, 1, np.nan, np.nan, 2, -3]])
    with wl.forced_plan({"pool": variant}):
        np.testing.assert_array_equal(wl.max_pool1d(x, 3, 2, 1).numpy(), [[-np.inf, np.nan, np.nan, 2]])
        x_grad = wl.max_pool1d_backward(wl.asarray([[1.0, 2, 3, 4]]), x, 3, 2, 1)
    assert x_grad.numpy().tolist() == [[1, 0, 0, 2, 3, 4, 0]]


@pytest.mark.parametrize("dtype", ["bfloat16", pytest.param("float16", marks=pytest.mark.full)])
def test_nan_stays_in_its_channel(device, dtype):
    x = np.full((1, 2, 2, 8), -np.inf, np.float32)
    x[0, 0, 0, 2] = x[0, 1, 1, 5] = np.nan
    x[0, 1, 0, 2:7] = -3
    y = wl.max_pool2d(wl.moveaxis(wl.asarray(x, dtype), -1, 1), 3, 2, 1)
    np.testing.assert_array_equal(y.numpy().ravel(), x.max((0, 1, 2)))


def test_a_narrow_dtype_is_summed_in_float32(device):
    x = wl.full((1, 15, 20), 250.0, dtype=wl.float16)
    assert wl.avg_pool2d(x, (15, 20)).item() == 250
    assert (wl.avg_pool2d(x, (15, 20), 1, 1, count_include_pad=False).numpy() == 250).all()


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(4, 40))])
def test_agrees_with_pytorch(device, seed):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(seed)
    axes = int(rng.integers(1, 3))
    size, stride, dilation = (
        tuple(map(int, rng.choice(among, axes))) for among in ([1, 2, 3, 4, 9], [1, 2, 3, 5], [1, 2])
    )
    padding = tuple(int(rng.integers(k // 2 + 1)) for k in size)
    options = {"stride": stride, "padding": padding, "ceil_mode": bool(rng.integers(2))}
    options |= {"dilation": dilation} if seed % 2 else {"count_include_pad": bool(rng.integers(2))}
    name = f"{'max' if seed % 2 else 'avg'}_pool{axes}d"
    lengths = [k * d + int(rng.integers(16)) for k, d in zip(size, dilation)]
    # Small integers, so that there are ties.
    x = integers((2, int(rng.choice([1, 3, 8])), *lengths), "float32", high=5, layout=random_layout(rng))
    theirs = torch.tensor(x.wide(), requires_grad=True)
    y = getattr(torch.nn.functional, name)(theirs, size, **options)
    grad = normal(tuple(y.shape), layout=random_layout(rng))
    y.backward(torch.tensor(grad.wide()))

    tolerance = Tolerance(8, scale="max", why="a sum of up to 81 terms, and a division")
    assert_close(getattr(wl, name)(x.on(device), size, **options), y.detach().numpy(), tolerance)
    x_grad = getattr(wl, name + "_backward")(grad.on(device), x.on(device), size, **options)
    assert_close(x_grad, theirs.grad.numpy(), tolerance)


def test_bad_arguments_are_named():
    x = wl.empty((1, 2, 5, 6), device="cpu")
    with pytest.raises(wl.InvalidArgument, match=r"max_pool2d: .*window of \[7, 7\].* input of \[5, 6\]"):
        wl.max_pool2d(x, 7)
    with pytest.raises(wl.InvalidArgument, match="avg_pool2d: padding may be at most half .* got 2 for a size of 3"):
        wl.avg_pool2d(x, 3, padding=2)
    with pytest.raises(wl.InvalidArgument, match=r"max_pool1d: x must be \[batch, channels, length\].*\[1, 2, 5, 6\]"):
        wl.max_pool1d(x, 2)
    with pytest.raises(wl.InvalidArgument, match=r"grad must .* \[1, 2, 2, 3\]; got \[1, 2, 5, 6\]"):
        wl.max_pool2d_backward(x, x, 2)
