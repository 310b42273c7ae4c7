import numpy as np
import pytest
from scipy import special, stats

import warploom as wl

LOGITS = np.array([0.5, -1.0, 2.0, -np.inf, 1.0, 0.0, 1.5], np.float32)


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, [0, 1, 2, 4, 5, 6]),
        ({"temperature": 2.0, "top_k": 3}, [2, 4, 6]),
        ({"top_p": 0.85}, [0, 2, 4, 6]),  # the sums are 0.42, 0.67, 0.83 and 0.92
        ({"top_k": 3, "top_p": 0.8}, [2, 6]),  # and among three, 0.51 and 0.81
    ],
)
def test_draws_follow_the_softmax_of_what_is_kept(device, options, kept):
    drawn = wl.random.categorical(wl.broadcast_to(wl.asarray(LOGITS), (2, 1500, 7)), seed=5, **options)
    assert (drawn.shape, drawn.dtype) == ((2, 1500), wl.int64)
    counts = np.bincount(drawn.numpy().ravel(), minlength=7)
    assert np.flatnonzero(counts).tolist() == kept
    expected = 3000 * special.softmax(LOGITS[kept].astype(float) / options.get("temperature", 1))
    assert stats.chisquare(counts[kept], expected).pvalue > 1e-3


@pytest.mark.parametrize("options", [{"temperature": 0.0}, {"temperature": 1e-15}, {"top_k": 1}, {"top_p": 1e-60}])
def test_the_narrowest_choice_is_the_greatest(options):
    assert wl.random.categorical(LOGITS * 1e30, **options).item() == 2


def test_the_widest_choice_still_leaves_out_minus_infinity():
    drawn = wl.random.categorical(np.tile(LOGITS, (200, 1)), temperature=1e39, seed=0)
    assert set(drawn.tolist()) == {0, 1, 2, 4, 5, 6}


def test_a_replay_reads_the_seed_anew(device):
    logits, seed = wl.zeros((8, 50)), wl.asarray([0])
    draw = wl.capture(lambda: wl.random.categorical(logits, seed=seed))
    seen = set()
    for value in (1, 2, 2**32 + 1, -1):
        seed[...] = value
        assert draw().tolist() == wl.random.categorical(logits, seed=value).tolist()
        seen.add(tuple(draw().tolist()))
    assert len(seen) == 4


def test_rope_in_place_and_back(device):
    x, positions = wl.random.normal((2, 5, 8), seed=0), wl.arange(5)
    y = wl.rope(x, positions)
    assert wl.rope(y, -positions, out=y) is y
    np.testing.assert_allclose(y.numpy(), x.numpy(), atol=2e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wl.rope(wl.ones((4, 5)), wl.arange(4)), "must be made of pairs"),
        (lambda: wl.rope(wl.ones((4, 6)), wl.arange(3)), r"positions are \[3\], which does not broadcast"),
        (lambda: wl.rope(wl.ones((4, 6)), wl.arange(4), base=0), "base must be positive"),
        (lambda: wl.rope(wl.ones((4, 6)), wl.arange(4), frequencies=wl.ones(6)), r"frequencies must be \[3\]"),
        (lambda: wl.random.categorical(wl.ones((4, 0))), "needs a class"),
        (lambda: wl.random.categorical(LOGITS, temperature=-1), "temperature must be finite and not negative"),
        (lambda: wl.random.categorical(LOGITS, top_k=0), "top_k must be at least 1"),
        (lambda: wl.random.categorical(LOGITS, top_p=0), r"top_p must be in \(0, 1\]"),
        (lambda: wl.random.categorical(LOGITS, seed=wl.ones(1)), "seed must be one integer"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(wl.InvalidArgument, match=message):
        call()
