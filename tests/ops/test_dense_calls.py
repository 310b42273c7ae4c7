"""Elementwise calls on aligned, row-major arrays take a short way, which must agree with the planned one."""

import itertools

import numpy as np
import pytest

import warploom as wl


def planned(call):
    results = []
    wl.observe_plan(lambda: results.append(call()))
    return results[0]


def test_one_op_keeps_its_kinds_of_operand_apart():
    values = np.arange(3000).reshape(3, 1000) % 100
    arrays = [wl.asarray(values.astype(dtype), device="cpu") for dtype in ("int8", "int64", "float32", "complex128")]
    others = [True, 3, 0.5, 2j, wl.asarray(np.float64(0.25), device="cpu")]
    pairs = [*itertools.product(arrays, arrays + others), *itertools.product(others, arrays)]
    for a, b in pairs * 2:
        short, long = wl.add(a, b), planned(lambda a=a, b=b: wl.add(a, b))
        assert short.dtype == long.dtype
        np.testing.assert_array_equal(short.numpy(), long.numpy())


@pytest.mark.parametrize("length", [2, 255, 2048, 2049, 10_001])
def test_every_length_is_covered_once(device, length):
    x = wl.asarray(np.arange(length + 8, dtype=np.float32), device=device)
    wl.add(x[4:-4], 1.0, out=x[4:-4])
    expected = np.arange(length + 8, dtype=np.float32)
    expected[4:-4] += 1
    np.testing.assert_array_equal(x.numpy(), expected)


def test_an_aligned_out_may_overlap_its_input(device):
    x = wl.asarray(np.arange(10_004, dtype=np.float32), device=device)
    wl.add(x[:-4], 1.0, out=x[4:])
    np.testing.assert_array_equal(x.numpy()[4:], np.arange(10_000) + 1)
