"""Operators between a fused function's numbers mean what they mean unfused: Python's own arithmetic."""

import itertools

import numpy as np
import pytest

import warploom as wl

FUNCTIONS = {
    "negative power": (lambda x, bits: x * 2**-bits, [3, -3, 0]),
    "power past int64": (lambda x, bits: x * 2**bits, [70, 5]),
    "shift past int64": (lambda x, bits: x / (1 << bits), [64, 3]),
    "product past int64": (lambda x, n: x / (n * n), [2**32 + 1]),
    "cancellation": (lambda x, beta: x / (1 - beta), [0.999999999, 0.5]),
    "range": (lambda x, tiny: x * (tiny * 1e60), [1e-60]),
    "comparison": (lambda x, tiny: wl.where(tiny > 0, x, -x), [1e-60, 0.0]),
    "bias correction": (lambda x, t: x / (1 - 0.99999**t), [1, 2, 1000]),
    "quotient": (lambda x, n: x * (n / 3 - n // 3), [2**30]),
    "bools": (lambda x, flag: x * (flag + flag) - -flag, [True, False]),
    "complex root": (lambda x, a: x * abs(a**0.5) * a**0.5, [-4.0, 4.0]),
    "numpy constant": (lambda x, bits: x * np.float64(2) ** -bits, [3]),
    "an op on numbers": (lambda x, bits: x + wl.pow(2, -bits), [3]),
    "reduction": (lambda x, bits: wl.sum(x * 2**-bits), [3]),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_fusing_does_not_change_the_answer(device, name):
    function, numbers = FUNCTIONS[name]
    fused = wl.fuse(function)
    for dtype in ("float32", "float64")[: 1 + device.info.capabilities.float64]:
        x = wl.asarray([8.0, 24.0], dtype)
        for number in numbers:
            got, want = fused(x, number), function(x, number)
            assert (got.dtype, got.tolist()) == (want.dtype, want.tolist()), number


@pytest.mark.parametrize(
    ("function", "number"),
    [
        (lambda x, n: x * 0x9E3779B97F4A7C15 + n, 1),
        (lambda x, n: x * n, 0x9E3779B97F4A7C15),
        (lambda x, bits: x ^ (2**bits - 1), 64),
    ],
)
def test_a_number_beside_uint64_keeps_64_bits(device, function, number):
    got = wl.fuse(function)(wl.asarray([3, 7], "uint64"), number)
    assert (got.dtype, got.tolist()) == ("uint64", [function(n, number) % 2**64 for n in (3, 7)])


def test_new_numbers_trace_nothing_new():
    traces = []
    fused = wl.fuse(lambda x, a, b=2: traces.append(a) or x * (a + 1) * b)
    x = wl.ones(1, device="cpu")
    assert [fused(x, a).item() for a in range(4)] == [2, 4, 6, 8]
    assert len(traces) == 2
    assert fused(x, 1, 10).item() == 20
    assert fused(x, x).item() == 4


def test_a_quotient_that_python_refuses_may_go_unused():
    fused = wl.fuse(lambda x, n: wl.where(n > 0, x * (1 / n), 0))
    x = wl.ones(1, device="cpu")
    assert fused(x, 4).item() == 0.25
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        assert fused(x, 0).item() == 0


def test_long_and_changing_arithmetic_still_traces():
    x = wl.ones(1, device="cpu")
    assert wl.fuse(lambda x, a: x * sum(a * i for i in range(200)))(x, 2).item() == 39800
    counter = itertools.count()
    assert wl.fuse(lambda x, a: x * (a + next(counter)))(x, 10).item() == 11


@pytest.mark.parametrize("condition", [-3, 300])
def test_a_condition_need_not_fit_the_result(condition):
    x = wl.ones(2, dtype="uint8")
    by_argument, by_literal = wl.fuse(lambda c, x: wl.where(c, 7, x)), wl.fuse(lambda x: wl.where(condition, 7, x))
    for result in (wl.where(condition, 7, x), by_argument(condition, x), by_literal(x)):
        assert result.tolist() == [7, 7]
