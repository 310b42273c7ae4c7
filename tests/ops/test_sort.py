"""Scans, sorting, masks and scatter-add: what the case table cannot say."""

import numpy as np
import pytest

import warploom as wl
from harness import skip_unless


@pytest.mark.parametrize("length", [4, 100, 5000])
def test_sort_keeps_the_signs_of_zeros(device, length):
    x = wl.asarray(np.tile(np.float32([0, -0.0]), length // 2))
    assert np.signbit(wl.sort(x).numpy()).tolist() == [True] * (length // 2) + [False] * (length // 2)
    assert wl.argsort(x).tolist() == list(range(length))


def test_searchsorted_tells_integers_apart_beside_float32(device):
    skip_unless(device, "float64")
    assert wl.searchsorted(wl.arange(2**24, 2**24 + 3), wl.asarray([2.0**24]), "right").tolist() == [1]


def test_index_add_works_in_place_and_passes_over_an_index_out_of_range(device):
    x = wl.ones((3, 2))
    assert wl.index_add(x, [2, 3, 2, -4, 0], 1.0, out=x) is x
    with pytest.raises(wl.InvalidArgument, match="index_add: an index was out of range"):
        wl.synchronize()
    assert x.tolist() == [[2, 2], [1, 1], [3, 3]]


def test_index_add_reads_values_that_it_also_writes(device):
    x = wl.arange(4.0)
    assert wl.index_add(x, [1, 2, 3, 0], x, out=x).tolist() == [3, 1, 3, 5]


MASK = np.array([[True, False, True], [False, False, True]])


@pytest.mark.parametrize(
    "key",
    [
        MASK,
        (slice(None), MASK[0]),
        (0, slice(None), MASK[:, 0].repeat(2)),
        (MASK, [3, 0, 1]),
        (MASK[:, 2], slice(None), [1, 2]),
        (..., np.array(True)),
        np.array(False),
        np.zeros((2, 0), bool),
    ],
)
def test_masks_index_as_in_numpy(key):
    host = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    x = wl.asarray(host, device="cpu", copy=True)
    assert x[key].shape == host[key].shape and np.array_equal(x[key], host[key])
    x[key] = host[key] = -host[key]
    assert np.array_equal(x, host)
    x[key] = host[key] = 7
    assert np.array_equal(x, host)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: wl.cumulative_sum(x), r"x is \[2, 3\], so give an axis"),
        (lambda x: wl.cumulative_prod(x, 0, "bool"), "the dtype must be a number's"),
        (lambda x: wl.sort(x[0, 0]), "sort: x must have an axis"),
        (lambda x: wl.nonzero(x[0, 0]), "nonzero: x must have an axis"),
        (lambda x: wl.masked_select(x, x), "the mask must be bool"),
        (lambda x: wl.masked_select(x, x[0] > 0), r"a mask of shape \[3\] does not fit \[2, 3\] at axis 0"),
        (lambda x: wl.searchsorted(x, x), "x1 must have one axis"),
        (lambda x: wl.searchsorted(x[0], x, "middle"), "side is left or right"),
        (lambda x: wl.index_add(x, [0.5], 1), "the indices must be integers"),
        (lambda x: wl.index_add(x, [0], 1j), "complex64 values cannot be added to float32"),
        (lambda x: wl.index_add(x, [0], x), r"\[2, 3\].*\[1, 3\]"),
        (lambda x: wl.bincount(x[0]), "x must be integers along one axis"),
        (lambda x: wl.bincount([1, -2]), "must not be negative; it holds -2"),
        (lambda x: wl.bincount([2**62]), "no array has that many bins"),
        (lambda x: wl.bincount([1, 2], x[0]), r"the weights are \[3\], but x is \[2\]"),
    ],
)
def test_errors_name_the_rule(call, message):
    with pytest.raises(wl.InvalidArgument, match=message):
        call(wl.ones((2, 3), device="cpu"))
