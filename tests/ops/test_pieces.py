"""Arrays larger than a device binds to one kernel are worked through in pieces."""

import functools

import numpy as np
import pytest

import warploom as wl

# GPT-2's table of embeddings, 147 MiB.
ROWS, WIDTH = 50257, 768
PICKED = np.array([0, 43690, 43689, ROWS - 1, -1, 7, 43691])


@functools.cache
def host_table():
    """Small whole numbers, so that every sum is exact."""
    return np.random.default_rng(0).integers(-8, 9, (ROWS, WIDTH), np.int8).astype(np.float32)


@pytest.fixture
def table(device):
    if device.info.max_buffer_bytes >= host_table().nbytes:
        pytest.skip("binds the whole table")
    return wl.asarray(host_table(), copy=True)


def test_take(table):
    host = host_table()
    assert np.array_equal(wl.take(table, PICKED, axis=0), host[PICKED])
    assert np.array_equal(wl.take(table[::-1].T, PICKED, axis=1), host[::-1].T[:, PICKED])
    assert np.array_equal(table[:, [767, 1]], host[:, [767, 1]])
    labels = np.arange(ROWS)[:, None] % WIDTH
    assert np.array_equal(wl.take_along_axis(table, labels, axis=1), np.take_along_axis(host, labels, 1))
    with pytest.raises(wl.InvalidArgument, match="out of range"):
        wl.take(table, [ROWS], axis=0).numpy()


@pytest.mark.full
def test_a_result_too_large_to_bind(table):
    order = np.random.default_rng(1).permutation(ROWS)
    assert np.array_equal(table[order], host_table()[order])


def test_put(table):
    table[PICKED] = np.arange(7, dtype=np.float32)[:, None]
    assert table[PICKED][:, -1].tolist() == [0, 1, 2, 4, 4, 5, 6]
    assert np.array_equal(table[43680:43689], host_table()[43680:43689])


def test_matmul(table):
    host = host_table()
    assert np.array_equal(table[:2] @ table.T, host[:2] @ host.T)
    assert np.array_equal(wl.gemv(table.T, host[:, 5].copy(), alpha=2), 2 * host[:, 5] @ host)
