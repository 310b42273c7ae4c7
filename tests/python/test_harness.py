"""The case runner must notice each kind of fault that it claims to."""

import dataclasses
import functools

import numpy as np
import pytest

import warploom as wl
from cases import optim
from harness import LAYOUTS, Case, Tolerance, assert_close, normal, rounded, run_case
from harness.case import runs_somewhere


def copy_then(damage):
    def op(x, out=None):
        if out is None:
            return x.copy()
        out[...] = x
        damage(x, out)
        return out

    return op


FAULTS = {
    "is wrong at 1 of 6": copy_then(lambda x, out: out.__setitem__((1, 2), 9)),
    "memory beside `out`": copy_then(lambda x, out: out.as_strided((1,), (1,), 6).__setitem__(0, 0)),
    "an input was written": copy_then(lambda x, out: x.__setitem__(0, 0)),
    "is wrong at 6 of 6": lambda x, out=None: x.copy() if out is None else out,
    "has dtype float64": lambda x: x.astype("float64"),
    "has shape": lambda x: x.T,
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_are_noticed(message):
    with pytest.raises(AssertionError, match=message):
        run_case(Case(FAULTS[message], [normal((2, 3))], np.copy), wl.Device("cpu"))


@pytest.mark.parametrize("layout", [*LAYOUTS, (1, 0, 2)])
@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "complex64"])
def test_layouts_hold_the_same_values(layout, dtype):
    x = normal((2, 3, 4), dtype, layout=layout)
    np.testing.assert_array_equal(x.on("cpu").numpy(), x.stored(), strict=True)


def test_tolerances():
    one = np.float32([1 + 2**-21])
    assert_close(one, [1.0], Tolerance(4))
    assert_close(np.float16([np.inf, np.nan]), [1e6, np.nan])
    for got, want in [(one, [1.0]), (np.float32([np.nan]), [1.0]), (one, [np.inf]), (np.int64([2**60]), [2**60 + 1])]:
        with pytest.raises(AssertionError):
            assert_close(got, want, Tolerance(3))


def test_bfloat16_rounds_to_even():
    assert rounded([1 + 2**-8, 1 + 3 * 2**-8, 2**-134, 3.4e38], "bfloat16").tolist() == [1, 1 + 2**-6, 0, np.inf]


def test_a_case_that_runs_on_no_device_is_noticed():
    case = Case("matmul", [normal((256, 256), "float16")] * 2, np.matmul, plan={"matmul": "hopper"})
    assert runs_somewhere(case)
    assert not runs_somewhere(dataclasses.replace(case, plan={"matmul": "gone"}))
    assert not runs_somewhere(dataclasses.replace(case, plan={"fft.planes": 1}))


@pytest.mark.parametrize("betas", [None, (0.8, 0.999), (0.9, 0.99)])
def test_the_clipped_case_needs_clipping_and_the_right_betas(monkeypatch, betas):
    if betas:
        monkeypatch.setattr(wl.optim, "AdamW", functools.partial(wl.optim.AdamW, betas=betas))
    else:
        monkeypatch.setattr(wl.optim.AdamW, "step", lambda self, grads, **_: wl.optim.Optimizer.step(self, grads))
    (case,) = (case for case in optim.cases() if case.label == "clipped")
    with pytest.raises(AssertionError, match="is wrong"):
        run_case(case, wl.Device("cpu"))
