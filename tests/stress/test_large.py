"""Arrays past 2^31 elements, for the ops that their family's own tests do not take that far."""

import numpy as np
import pytest

import warploom as wl
from harness import skip_unless

pytestmark = [pytest.mark.gpu, pytest.mark.full]

COLUMNS = 1 << 10
ROWS = (1 << 21) + 3
SIZE = ROWS * COLUMNS
# The first row, those on both sides of element 2^30 and of 2^31, and the last.
PROBES = [0, (1 << 20) - 1, 1 << 20, (1 << 21) - 1, 1 << 21, ROWS - 1]


@pytest.fixture(autouse=True)
def room(device):
    skip_unless(device, lambda info: min(info.max_buffer_bytes, info.memory_bytes // 4) > 9 << 30)
    yield
    wl.empty_cache()


def noise(seed=0):
    return wl.random.normal((ROWS, COLUMNS), seed=seed, dtype="float16")


def probe(x):
    """Read through views, with no kernel that takes the whole array."""
    return np.stack([x[row].numpy() for row in PROBES]).astype(np.float64)


def assert_rounded(got, want):
    np.testing.assert_allclose(got, want, rtol=2**-9, atol=2**-14)


def test_creation(device):
    assert wl.arange(-5, SIZE - 5, dtype="float32")[-1].item() == np.float32(SIZE - 6)
    assert wl.linspace(0, 1, SIZE, dtype="float16")[1 << 30 :: 1 << 30].tolist() == [0.5, 1]
    side = 46_341
    identity = wl.eye(side, dtype="int8")
    assert (wl.sum(identity).item(), identity[-1, -2:].tolist()) == (side, [0, 1])


def test_random_numbers_do_not_repeat_past_2_to_the_32(device):
    x = wl.random.integers((1 << 32) + COLUMNS, low=0, high=256, seed=1, dtype="uint8")
    pieces = [x[start : start + COLUMNS].numpy() for start in (0, 1 << 31, 1 << 32)]
    assert len({piece.tobytes() for piece in pieces}) == 3
    assert all(abs(piece.mean() - 127.5) < 12 for piece in pieces)


def test_broadcasts_transposes_and_casts(device):
    x = noise()
    want = probe(x)
    assert_rounded(probe(x * x[0]), want * want[0])
    assert np.array_equal(probe(x.T.copy().T), want)
    assert np.array_equal(probe(x[::-1].copy()[::-1]), want)
    assert np.array_equal(probe(x.astype("float32")), want)


def test_joining_and_padding(device):
    x = noise()
    want = probe(x)
    assert np.array_equal(probe(wl.concat([x[:, 5:], x[:, :5]], axis=1)), np.roll(want, -5, axis=1))
    assert np.array_equal(probe(wl.pad(x, ((0, 0), (1, 2)))), np.pad(want, ((0, 0), (1, 2))))
    assert np.array_equal(probe(wl.take(x, wl.arange(COLUMNS)[::-1], axis=1)), want[:, ::-1])


def test_fused_functions_and_reductions_along_an_axis(device):
    x = noise()
    want = probe(x)
    assert_rounded(probe(wl.fuse(lambda x: wl.tanh(x) * x)(x)), np.tanh(want) * want)
    assert_rounded(probe(wl.fuse(lambda x: wl.norm(x + 1, axis=-1))(x)), np.linalg.norm(want + 1, axis=-1))
    assert_rounded(probe(wl.var(x, axis=1, correction=0)), want.var(axis=1))
    x[-2] = 100
    assert wl.argmax(x, axis=0).tolist() == [ROWS - 2] * COLUMNS


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def test_softmax_of_many_rows(device):
    x = noise()
    want = probe(x)
    assert_rounded(probe(wl.log_softmax(x)), np.log(softmax(want)))
    losses = wl.cross_entropy(x, wl.full(ROWS, 7, dtype="int32"), reduction="none").loss
    assert_rounded(probe(losses), -np.log(softmax(want))[:, 7])
    y = wl.softmax(x)
    assert_rounded(probe(y), softmax(want))
    given = probe(y)
    assert_rounded(probe(wl.softmax_backward(x, y)), given * (want - (given * want).sum(-1, keepdims=True)))


@pytest.mark.parametrize("shape", [(SIZE,), (ROWS, COLUMNS)])
def test_softmax_along_a_long_axis(device, shape):
    x = wl.full(shape, -np.inf, dtype="float16")
    x[0] = x[-1] = 0
    y = wl.softmax(x, axis=0)
    assert [np.unique(y[i].numpy()).tolist() for i in (0, 1, -2, -1)] == [[0.5], [0], [0], [0.5]]


def test_topk_and_scores(device):
    x = noise()
    want = probe(x)
    assert np.array_equal(probe(wl.topk(x, 4, largest=False).values), np.sort(want)[:, :4])
    assert_rounded(probe(wl.search.norms(x)), np.linalg.norm(want, axis=-1))
    points = x[:, :8]
    scores = wl.search.pairwise(points, points[:COLUMNS])
    assert_rounded(probe(scores), np.linalg.norm(want[:, None, :8] - points[:COLUMNS].numpy(), axis=-1))


def test_topk_of_one_long_row(device):
    x = wl.zeros(SIZE, dtype="float16")
    x[-2], x[5] = 3, 2
    assert wl.topk(x, 3).indices.tolist() == [SIZE - 2, 5, 0]


def test_convolution_and_pooling_of_many_images(device):
    x = noise()
    images, want = wl.reshape(x, (ROWS, 16, 8, 8)), probe(x).reshape(-1, 16, 8, 8)
    pooled = want.reshape(-1, 16, 4, 2, 4, 2)
    assert_rounded(probe(wl.avg_pool2d(images, 2)), pooled.mean((3, 5)))
    largest = wl.max_pool2d(images, 2)
    assert np.array_equal(probe(largest), pooled.max((3, 5)))
    spread = pooled.max((3, 5)).repeat(2, 2).repeat(2, 3) / 4
    assert_rounded(probe(wl.avg_pool2d_backward(largest, images, 2)), spread)
    del largest

    identity = wl.zeros((16, 16, 3, 3), dtype="float16")
    identity[:, :, 1, 1] = wl.eye(16)
    assert np.array_equal(probe(wl.conv2d(images, identity, padding=1)), want)
    assert np.array_equal(probe(wl.conv2d_backward_input(images, identity, images.shape, padding=1)), want)
    grad = wl.zeros_like(images)
    grad[-1, :, 1, 1] = 1
    assert np.array_equal(wl.conv2d_backward_weight(grad, images, identity.shape, padding=1)[0], want[-1, :, :3, :3])


def test_real_transforms(device):
    x = wl.random.normal((ROWS, COLUMNS), seed=0)
    want, spectrum = probe(x), wl.fft.rfft(x)
    del x
    np.testing.assert_allclose([spectrum[row].numpy() for row in PROBES], np.fft.rfft(want), atol=1e-4)
    np.testing.assert_allclose(probe(wl.fft.irfft(spectrum)), want, atol=1e-5)


def test_an_optimizer_with_state(device):
    weights, grad = wl.zeros((ROWS, COLUMNS), dtype="bfloat16"), noise()
    want = probe(grad)
    wl.optim.SGD([weights], lr=1, momentum=0.9, master_weights=False).step([grad])
    np.testing.assert_allclose(probe(weights), -want, rtol=2**-8)


def test_many_output_times_of_many_systems(device):
    y0, times = wl.linspace(1, 2, ROWS)[:, None], np.linspace(0, 1, COLUMNS)
    solution = wl.ode.solve(lambda t, y, p: [-y[0]], y0, (0, 1), t_eval=times, rtol=1e-6)
    np.testing.assert_allclose(probe(solution.ys)[..., 0], probe(y0) * np.exp(-times), rtol=1e-4)


def test_scans_and_masks(device):
    x = wl.ones(SIZE, dtype="int8")
    assert wl.cumulative_sum(x, dtype="uint32")[(1 << 31) - 1 :: 1024].tolist() == list(range(1 << 31, SIZE + 1, 1024))
    x[-1] = 5
    assert wl.nonzero(x > 1)[0].tolist() == [SIZE - 1]
    kept = x[x > 0]
    assert (kept.size, kept[-1].item()) == (SIZE, 5)
    assert wl.bincount(x).tolist() == [0, SIZE - 1, 0, 0, 0, 1]


def test_sorting(device):
    x = wl.zeros(SIZE, dtype="int8")
    x[3], x[-2] = 7, -7
    ordered = wl.sort(x)
    assert (ordered[:2].tolist(), ordered[-2:].tolist()) == ([-7, 0], [0, 7])
    assert wl.searchsorted(ordered, wl.asarray([7], "int8")).tolist() == [SIZE - 1]
    order = wl.argsort(x)
    assert (order[:2].tolist(), order[-3:].tolist()) == ([SIZE - 2, 0], [SIZE - 3, SIZE - 1, 3])
    assert wl.index_add(x, [-1, -1], 2, out=x)[-1].item() == 4
