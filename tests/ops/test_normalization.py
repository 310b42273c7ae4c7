import numpy as np
import pytest

import warploom as wl
from cases.normalization import FORWARD, layer_norm
from harness import Tolerance, assert_close, normal


def test_a_large_mean_does_not_cancel_the_variance(device):
    x = 4096 + np.array([[-1, 1, -1, 1]], np.float32)
    assert_close(wl.layer_norm(wl.asarray(x), eps=0), x - 4096, Tolerance(2))


def test_out_may_be_x_or_overlap_the_weight(device):
    data = normal((6, 300))
    x = data.on(device)
    wl.layer_norm(x, x[0], out=x)
    assert_close(x, layer_norm(data.wide(), data.wide()[0]), FORWARD)
    x = data.on(device)
    assert len(wl.observe_plan(lambda: wl.layer_norm(x, out=x)).launches) == 1
    assert_close(x, layer_norm(data.wide()), FORWARD)


def test_what_was_not_given_has_no_gradient(device):
    x = wl.asarray([[1.0, 3], [2, 6]])
    found = wl.layer_norm_backward(x, x, bias=wl.zeros((2,), dtype="float16"))
    assert (found.dweight, found.dbias.dtype, found.dbias.tolist()) == (None, "float16", [3, 9])
    assert wl.rms_norm_backward(x, x).dweight is None


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: wl.layer_norm(x, x), wl.InvalidArgument, r"x is \[2, 3\], so weight must be \[3\], but is \[2, 3\]"),
        (lambda x: wl.layer_norm(x, bias=x[0, :2]), wl.InvalidArgument, r"bias must be \[3\]"),
        (lambda x: wl.rms_norm(x[0, 0]), wl.InvalidArgument, "rms_norm: x needs an axis"),
        (lambda x: wl.rms_norm(x.astype("int32")), wl.Unsupported, "x must be real floating point.*int32"),
        (lambda x: wl.rms_norm(x, eps=-1), wl.InvalidArgument, "eps must not be negative"),
        (lambda x: wl.rms_norm_backward(x.T, x), wl.InvalidArgument, r"grad is \[3, 2\] and x is \[2, 3\]"),
    ],
)
def test_bad_arguments_are_named(device, call, error, message):
    with pytest.raises(error, match=message):
        call(wl.ones((2, 3)))
