"""How the registry's ops appear as functions and operators."""

import functools
import importlib
import inspect
import operator
import pickle
import sys

import numpy as np
import pytest

import warploom as wl
from harness.devices import default_device


@pytest.fixture(autouse=True)
def _on_cpu():
    with default_device("cpu"):
        yield


# A traced function is no value of the registry, so only Python's functions have these keywords.
ENDINGS = {"gemm": ["epilogue", "extra"]} | dict.fromkeys(("conv1d", "conv2d"), ["activation", "epilogue", "extra"])


def test_every_op_is_a_documented_function():
    for name in wl.registry.names():
        if not wl.registry.get(name).is_function:
            continue
        op, function = wl.registry.get(name), functools.reduce(getattr, name.split("."), wl)
        if name == "interp":  # bound by hand, to take traced values too
            assert op.summary in function.__doc__
            continue
        assert function.__doc__ == op.summary != "", name
        parameters = [parameter.name for parameter in op.parameters] + ENDINGS.get(name, [])
        assert list(inspect.signature(function).parameters) == parameters, name
        assert getattr(importlib.import_module(function.__module__), function.__name__) is function


def test_an_op_is_called_by_name():
    assert wl.registry.get("subtract")([5], 2, out=None).tolist() == [3]
    with pytest.raises(wl.KernelNotFound, match="subtract"):
        wl.registry.get("substract")


@pytest.mark.parametrize(
    "name", "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift lt le eq ne gt ge".split()
)
def test_operators_agree_with_numpy(name):
    apply = getattr(operator, name)
    a, b = np.int32([12, 3, 4]), np.int32([2, 3, 1])
    x, y = wl.asarray(a), wl.asarray(b)
    for ours, theirs in [((x, y), (a, b)), ((x, 2), (a, 2)), ((2, y), (2, b)), ((a, y), (a, b)), ((b[0], y), (2, b))]:
        result = apply(*ours)
        assert isinstance(result, wl.Array)
        assert result.tolist() == pytest.approx(apply(*theirs).tolist(), rel=2**-23)


def test_unary_and_in_place_operators():
    x = before = wl.asarray([1, -2])
    assert [y.tolist() for y in (-x, +x, abs(x), ~x)] == [[-1, 2], [1, -2], [1, 2], [-2, 1]]
    x *= x
    x[1:] -= 1
    assert x is before and x.tolist() == [1, 3]
    with pytest.raises(wl.InvalidArgument):
        x /= 2
    assert x.tolist() == [1, 3]


def test_operators_leave_other_types_alone():
    class Other:
        def __radd__(self, left):
            return "theirs"

    x = wl.asarray([1.0])
    assert x + Other() == "theirs"
    assert operator.eq(x, None) is False
    with pytest.raises(TypeError):
        x + "1"


def test_host_arguments_join_the_other_arrays_device():
    x = wl.asarray([1.0, 2.0], device="cpu:wide32")
    total = wl.add([10, 20], x)
    assert (total.device, total.tolist()) == (x.device, [11, 22])
    assert wl.concat([[0.0], x]).device == x.device


def test_out_is_written_where_it_lies_or_refused():
    out = np.zeros(2, "float32")
    wl.add([1.0, 2.0], 1, out=out)
    assert out.tolist() == [2, 3]
    with pytest.raises(wl.InvalidArgument, match="without a copy"):
        wl.add([1.0, 2.0], 1, out=[0.0, 0.0])


def test_several_results_are_a_named_tuple():
    loss, grad = result = wl.cross_entropy([[0.0, 0.0]], [1])
    assert (result[0], result[1]) == (loss, grad) and result._fields == ("loss", "grad")
    assert grad.tolist() == [[0.5, -0.5]]


def test_methods():
    x = wl.asarray([[1, 2], [3, 4]])
    assert x.sum(axis=np.int64(0)).tolist() == [4, 6]
    assert x.reshape(-1).tolist() == x.reshape((4,)).tolist() == [1, 2, 3, 4]
    assert x.T.tolist() == x.mT.tolist() == [[1, 3], [2, 4]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: wl.sum(), r"sum: x is missing from \(x: array"),
        (lambda x: wl.add(x, x, x), "add: 3 positional arguments are too many"),
        (lambda x: wl.sum(x, dim=0), "sum: there is no parameter dim"),
        (lambda x: wl.sum(x, x=x), "sum: x is given twice"),
        (lambda x: wl.sum(x, axis=0.5), "sum: axis must be made of 64-bit integers, not 0.5"),
        (lambda x: wl.sum({}), "sum: x must be an array, not dict"),
        (lambda x: wl.zeros(3, dtype="float8"), "zeros: dtype must be one of Warploom's dtypes, not 'float8'"),
    ],
)
def test_mistakes_name_the_op_and_the_parameter(call, message):
    with pytest.raises(wl.InvalidArgument, match=message) as caught:
        call(wl.asarray([1.0]))
    assert isinstance(caught.value, TypeError)


def test_memory_that_runs_out_leaves_the_device_usable():
    with pytest.raises(wl.OutOfMemory):
        wl.empty((1 << 50,))
    assert wl.add([1], 1).tolist() == [2]


def test_calls_leak_no_references():
    x = wl.asarray([1.0])
    references = sys.getrefcount(x)
    for _ in range(10):
        wl.add(x, x, out=x)
        with pytest.raises(TypeError):
            wl.add(x, {})
    assert sys.getrefcount(x) == references


def test_plans_are_observed_on_an_offline_device():
    device = wl.offline_device("cuda:sm_80")
    x = wl.empty((1000,), device=device)
    (launch,) = wl.observe_plan(lambda: x + x).launches
    assert "__global__" in launch.source and launch.workgroups >= 1
    assert "shape=(1000,)" in repr(x)


def test_host_data_is_never_written_through_a_copy():
    values, x = np.zeros(2, "float32"), wl.ones(2, device="cpu:narrow")
    with default_device("cpu:narrow"):
        for call in (lambda: wl.fill(values, 1), lambda: wl.put(values, [0], 1), lambda: wl.axpy(2, x, values)):
            with pytest.raises(wl.InvalidArgument, match="is written in place"):
                call()


def test_numbers_meant_for_something_else_are_refused():
    x = wl.ones((1, 5, 5), device="cpu")
    with pytest.raises(TypeError, match="ceil_mode must be True or False, not 1"):
        wl.max_pool2d(x, 2, 2, 0, 1)
    with pytest.raises(TypeError, match="pairs"):
        wl.pad(x[0], ((1,), (2,)))


def test_an_array_serves_as_a_shape():
    assert wl.zeros(np.array([2, 3]), device="cpu").shape == (2, 3)


def test_several_results_can_be_pickled():
    result = wl.topk(wl.asarray([1, 3], device="cpu"), 1)
    loaded = pickle.loads(pickle.dumps(result))
    assert (type(loaded), loaded.values.item(), loaded.indices.item()) == (type(result), 3, 1)


def test_the_registry_knows_other_libraries_names():
    names = {
        "adam": "optim.Adam",
        "adam_optimizer": "optim.Adam",
        "AdamW_optimizer": "optim.AdamW",
        "reduce_sum": "sum",
        "reduce_max": "max",
        "memcpy": "copy",
        "sub": "subtract",
        "mul": "multiply",
        "transpose": "matrix_transpose",
        "rk4_stage1": "ode.rk4_stage",
    }
    assert {name: wl.registry.get(name).name for name in names} == names


def test_a_solution_can_be_pickled():
    solution = wl.ode.solve(lambda t, y, p: [1], [0.0], (0, 2), t_eval=[1])
    loaded = pickle.loads(pickle.dumps(solution))
    for field in ("y", "ys", "t", "steps", "status"):
        np.testing.assert_array_equal(getattr(loaded, field), getattr(solution, field), strict=True)


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda x: wl.softmax(x, dim=0), "; use axis"),
        (lambda x: wl.fft.fftn(x, dim=0), "; use axes"),
        (lambda x: wl.std(x, ddof=1), "; use correction"),
        (lambda x: wl.ode.solve(lambda t, y: [1], [0.0], (0, 1)), r"Write f\(t, y, p\)"),
    ],
)
def test_other_libraries_arguments_get_advice(mistake, advice):
    with pytest.raises(TypeError, match=advice):
        mistake(wl.ones((1, 1, 3)))
