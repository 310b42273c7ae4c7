"""The standard's namespace, the dtypes that came with it, and the default dtype."""

import inspect
import itertools

import numpy as np
import pytest

import warploom as wl
from harness import INTEGERS
from harness.devices import default_device

xp = wl.array_api
TOP = 2**64 - 1


@pytest.fixture(autouse=True)
def _on_cpu():
    with default_device("cpu"):
        yield


def test_an_array_names_its_namespace():
    assert wl.ones(1).__array_namespace__() is wl.ones(1).__array_namespace__(api_version="2023.12") is xp
    with pytest.raises(ValueError, match="up to 2024.12"):
        wl.ones(1).__array_namespace__(api_version="2099.12")
    info = xp.__array_namespace_info__()
    assert list(info.dtypes(kind="unsigned integer")) == ["uint8", "uint16", "uint32", "uint64"]
    assert "float64" not in info.dtypes(device=wl.Device("cpu:narrow"))


def test_the_namespaces_differ_where_the_manual_says():
    narrow, wide, small = wl.ones(2), wl.ones((), wl.float64), np.uint16([1, 2])
    assert (wl.add(narrow, wide).dtype, xp.add(narrow, wide).dtype) == (wl.float32, wl.float64)
    assert (wl.asarray(small).dtype, xp.asarray(small).dtype) == (wl.int32, wl.uint16)
    assert (wl.sum(xp.asarray(small)).dtype, xp.sum(xp.asarray(small)).dtype) == (wl.int64, wl.uint64)
    assert xp.astype(narrow, wl.float32).data_ptr() != wl.astype(narrow, wl.float32).data_ptr() == narrow.data_ptr()
    assert xp.moveaxis(wl.ones((2, 3, 4)), (0, -1), (1, 0)).shape == (4, 2, 3)
    with pytest.raises(ValueError, match="without a copy"):
        xp.reshape(wl.ones((2, 3)).T, (6,), copy=False)


def test_the_standards_methods_and_modules_can_be_inspected():
    x = wl.ones(1)
    assert str(inspect.signature(x.to_device)) == "(device, *, stream=None)"
    assert "api_version" in inspect.signature(x.__array_namespace__).parameters
    assert "max_version" in inspect.signature(x.__dlpack__).parameters
    assert {"solve", "trace", "vecdot"} <= set(dir(xp.linalg))
    assert "float64" in xp.__array_namespace_info__().dtypes(device="cpu")
    with pytest.raises(AttributeError, match="use wl.linalg.vector_norm"):
        xp.linalg.norm(x)


def test_expm1_of_a_complex_zero_has_no_sign_in_its_real_part():
    result = xp.expm1(wl.asarray([complex(-0.0, 0.0), complex(-0.0, -0.0)])).numpy()
    assert np.signbit([result.real, result.imag]).tolist() == [[False, False], [False, True]]


def test_tanh_at_infinity_keeps_the_sign_of_the_imaginary_part():
    result = xp.tanh(wl.asarray([complex(np.inf, 2), complex(-np.inf, -2), 1 + 2j])).numpy()
    assert np.signbit(result.imag).tolist() == [False, True, True]


def test_eye_takes_any_integer_for_its_diagonal():
    assert [xp.eye(1, 2, k=k).tolist() for k in (1, 2**70, -(2**70))] == [[[0, 1]], [[0, 0]], [[0, 0]]]


def test_a_real_bound_leaves_the_digits_of_other_integers():
    assert xp.clip(wl.asarray([2**40 + 1, -3]), 0.0).tolist() == [2**40 + 1, 0]


@pytest.mark.parametrize("axes", [((0, 1), (0, 0)), ((0, 0), (0, 1)), ((0, 1), 1), ((0, 3), (0, 1))])
def test_moveaxis_refuses_axes_that_repeat_or_do_not_exist(axes):
    with pytest.raises(wl.Error, match="moveaxis"):
        xp.moveaxis(wl.ones((2, 3, 4)), *axes)


def test_integers_promote_as_in_numpy():
    for a, b in itertools.product(INTEGERS, repeat=2):
        assert wl.promote_types(a, b) == wl.result_type(a, b) == np.promote_types(a, b), (a, b)
        assert wl.can_cast(a, b) == np.can_cast(a, b), (a, b)
    assert [wl.result_type(wl.int8, number) for number in (True, 1, 0.5, 1j)] == [
        "int8",
        "int8",
        "float32",
        "complex64",
    ]
    assert wl.isdtype(wl.uint16, ("real floating", "integral")) and not wl.isdtype(wl.bool, "numeric")


def test_uint64_keeps_its_top_bit(device):
    x = wl.asarray([TOP, 2**63, 1], wl.uint64)
    assert (x[0].item(), wl.max(x).item(), wl.iinfo(wl.uint64).max) == (TOP, TOP, TOP)
    assert (x == TOP).tolist() == (x > 2**63).tolist() == (x > 1e19).tolist() == [True, False, False]
    assert (x > -1).all() and (x > wl.asarray([-1, -(2**63), 0])).all()
    assert (TOP - x).tolist() == [0, 2**63 - 1, TOP - 1]
    assert x.astype(wl.float32).tolist() == [2.0**64, 2.0**63, 1]
    assert wl.asarray([1.5 * 2**63, 7.9]).astype(wl.uint64).tolist() == [3 * 2**62, 7]
    x[2] = TOP - 1
    assert x[2].item() == wl.full(1, TOP - 1, wl.uint64).item() == TOP - 1
    with pytest.raises(wl.InvalidArgument, match="-1 does not fit uint64"):
        x + -1
    wl.take(x, x[:1])
    with pytest.raises(wl.InvalidArgument, match="out of range"):
        wl.synchronize()


def test_a_long_integer_is_still_real_beside_other_dtypes():
    assert (wl.ones(1, wl.int64) + 2**63).dtype == wl.full(1, 2**63).dtype == wl.float32


@pytest.fixture
def _in_double_precision():
    wl.set_default_dtype(wl.float64)
    yield
    wl.set_default_dtype(wl.float32)


@pytest.mark.usefixtures("_in_double_precision")
def test_the_default_dtype_decides_where_no_array_does():
    whole = wl.arange(1, 4)
    made = [wl.zeros(1), wl.full(1, 0.1), wl.asarray([0.1]), wl.arange(0.5), wl.linspace(0, 1, 2), wl.eye(1)]
    made += [wl.random.normal(1), wl.fft.fftfreq(2), wl.ones(1, float), wl.linalg.inv(wl.eye(2, dtype=wl.int8))]
    made += [wl.mean(whole), wl.where(whole > 1, 0.1, 0), wl.sqrt(2), wl.fft.irfft(wl.fft.rfft(whole))]
    made += [wl.ode.solve(lambda t, y, p: [-y[0]], [1], (0, 1)).y, wl.ode.solve_system(lambda t, y: -y, [1], (0, 1)).y]
    assert [x.dtype for x in made] == [wl.float64] * len(made)
    assert ((whole / 3).tolist(), (whole * 0.1).tolist()) == ([1 / 3, 2 / 3, 1], [0.1, 0.2, 3 * 0.1])
    assert (wl.asarray(1j).dtype, (wl.ones(1, wl.float32) * 0.1).dtype) == (wl.complex128, wl.float32)
    with pytest.raises(wl.InvalidArgument, match="float32 or float64"):
        wl.set_default_dtype(wl.float16)
