"""Making arrays, reading them back, and subscripts."""

import copy
import gc
import pickle
import sys

import numpy as np
import pytest

import warploom as wl
from harness import DTYPES, INTEGERS, normal
from harness.programs import run


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_goes_to_the_device_and_back(device, dtype):
    values = normal((3, 5), dtype).stored()
    x = wl.asarray(values, dtype)
    assert (x.shape, x.ndim, x.size, x.device) == ((3, 5), 2, 15, device)
    assert x.dtype is getattr(wl, dtype)
    np.testing.assert_array_equal(x.numpy(), values, strict=True)


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (1.5, "float32"),
        ([1, 2.5], "float32"),
        ([], "float32"),
        ([[1], [2]], "int64"),
        (range(3), "int64"),
        (True, "bool"),
        ([1j], "complex64"),
        (np.float64(1), "float64"),
        ([np.full(2, 0.1), np.ones(2)], "float64"),
        (np.arange(3, dtype=">f4"), "float32"),
        (np.array([65535], "uint16"), "int32"),
        (np.array([7], "uint64"), "int64"),
        (np.arange(12.0).reshape(3, 4).T[::-1], "float64"),
        (np.frombuffer(bytes(range(9)), "int32", offset=1), "int32"),
    ],
)
def test_what_asarray_takes(data, dtype):
    x = wl.asarray(data, device="cpu")
    assert x.dtype == dtype
    assert x.tolist() == np.asarray(data).tolist()


def test_python_floats_are_rounded_once():
    assert wl.asarray(0.1, wl.float64, "cpu").item() == 0.1
    assert wl.asarray(1 + 2**-11 + 2**-40, "float16", "cpu").item() == 1 + 2**-10
    assert wl.asarray(1 + 2**-8 + 2**-40, "bfloat16", "cpu").item() == 1 + 2**-7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1], [2, 3]],), "inhomogeneous"),
        ((["1"], "float32"), "expected numbers"),
        ((None,), "expected numbers"),
        (([300], "int8"), "300"),
        ((np.array([2**63], "uint64"),), "9223372036854775808"),
        ((np.zeros((1,) * 9),), "9 axes"),
        (([1], "float8"), "'float8' is not one of"),
        (([1], None, 3), "expected a Device"),
        (([1], None, "cpu", False), "without a copy"),
    ],
)
def test_what_asarray_refuses(arguments, message):
    with pytest.raises(wl.InvalidArgument, match=message):
        wl.asarray(*arguments)


def test_numpy_memory_is_shared_on_cpu_and_kept_alive():
    values = np.zeros(4, "float32")
    shared, copied = wl.asarray(values, device="cpu"), wl.asarray(values, device="cpu", copy=True)
    values[1] = 5
    references = sys.getrefcount(values)
    assert (shared.tolist(), copied.tolist()) == ([0, 5, 0, 0], [0] * 4)
    del shared
    wl.synchronize("cpu")
    assert sys.getrefcount(values) == references - 1


def test_dtypes():
    assert wl.float32 == "float32" == str(wl.float32)
    assert wl.float32 == np.float32 and wl.float32 == np.dtype("float32") and wl.float32 != wl.int32
    assert (repr(wl.bool), wl.complex64.itemsize) == ("warploom.bool", 8)
    assert pickle.loads(pickle.dumps(wl.bfloat16)) is wl.bfloat16


def test_devices():
    cpu = wl.Device("cpu")
    assert cpu in wl.devices() and cpu == str(cpu) and cpu.backend == "cpu" and not cpu.info.is_gpu
    assert "max_workgroup_size=" in repr(cpu.info)
    with pytest.raises(wl.Error, match="abacus"):
        wl.Device("abacus")


def test_conversions_to_python():
    x = wl.asarray([[2.5]], device="cpu")
    assert (float(x), int(x), bool(x), complex(x), f"{x:.2f}", len(x)) == (2.5, 2, True, 2.5, "2.50", 1)
    assert "abc"[wl.asarray(1, device="cpu")] == "b"
    assert repr(x) == f"Array([[2.5]], dtype=float32, device='{x.device}')"
    assert [row.tolist() for row in wl.asarray([[1], [2]], device="cpu")] == [[1], [2]]
    with pytest.raises(wl.InvalidArgument):
        bool(wl.asarray([1, 2], device="cpu"))


def test_sequence_protocols():
    x = wl.asarray([[1, 2], [3, 4]], device="cpu")
    assert 3 in x and 5 not in x and "a" not in x
    assert [row.tolist() for row in reversed(x)] == [[3, 4], [1, 2]]


def test_a_large_array_prints_from_its_edges():
    huge = wl.broadcast_to(wl.arange(9, device="cpu"), (2**40, 9))
    rows = np.array2string(np.broadcast_to(np.arange(9), (2**40, 9)), separator=", ", prefix="Array(")
    assert repr(huge) == f"Array({rows}, shape=({2**40}, 9), dtype=int64, device='cpu')"
    assert "shape=(0, 3)" in repr(wl.zeros((0, 3), device="cpu"))


def test_a_list_of_arrays_is_stacked_where_they_lie():
    x = wl.asarray([wl.ones(2, "bfloat16", "cpu:narrow")] * 3)
    assert (x.shape, x.dtype, x.device) == ((3, 2), wl.bfloat16, "cpu:narrow")


def test_real_and_imag_are_views():
    z = wl.asarray([1 + 2j, 3 + 4j], device="cpu")[::-1]
    z.real[0], z.imag[1] = 7, 8
    assert z.tolist() == [7 + 4j, 1 + 8j]
    assert z.real.imag.tolist() == [0, 0] and z[:0].imag.shape == (0,)


def test_numpys_reductions_and_dtype_arguments_take_ours():
    values = np.array([[60000, 30000], [2, 60000]], "float16")
    x = wl.asarray(values, device="cpu")
    for function, keywords in (np.sum, {}), (np.mean, {"axis": 0}), (np.var, {}), (np.std, {"ddof": 1, "axis": 1}):
        expected = function(values, dtype=wl.float32, **keywords)
        np.testing.assert_allclose(function(x, dtype=np.float32, **keywords).numpy(), expected, 1e-6, strict=True)
    assert wl.fuse(lambda x: x.std(ddof=1, dtype="float32"))(x).item() == x.std(ddof=1, dtype="float32").item()


@pytest.mark.parametrize("dtype", [*INTEGERS, "float16", "float32", "float64", "complex64"])
def test_limits_of_dtypes(dtype):
    kind, more = ("iinfo", []) if dtype in INTEGERS else ("finfo", ["eps", "smallest_normal"])
    ours, numpys = getattr(wl, kind)(dtype), getattr(np, kind)(dtype)
    assert all(getattr(ours, name) == getattr(numpys, name) for name in ["bits", "min", "max", *more])


def test_limits_of_bfloat16():
    assert (wl.finfo(wl.bfloat16).eps, wl.finfo(wl.bfloat16).max) == (2**-7, 2.0**128 - 2.0**120)


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda x: wl.array, "use wl.asarray"),
        (lambda x: wl.rfft, "use wl.fft.rfft"),
        (lambda x: wl.random.randn, "use wl.random.normal"),
        (lambda x: x.flatten, "use x.reshape"),
        (lambda x: x.cuda, "use x.to"),
        (lambda x: x.exp, "use wl.exp"),
        (lambda x: x.to(wl.float16), "use astype"),
        (lambda x: x.view(2, 1), "use reshape"),
        (lambda x: x and x, "use x.any"),
        (lambda x: wl.random.integers(0, 10, 20), "too many"),
    ],
)
def test_other_libraries_habits_get_advice(mistake, advice):
    with pytest.raises((AttributeError, wl.InvalidArgument), match=advice):
        mistake(wl.ones(2, device="cpu"))


@wl.fuse
def halve(x):
    return x / 2


def test_a_fused_function_pickles_by_name():
    assert pickle.loads(pickle.dumps(halve)) is halve is copy.deepcopy(halve)


def test_copies_and_pickles_do_not_share():
    x = wl.asarray([1, 2], "bfloat16", "cpu")
    for other in (x.copy(), copy.copy(x), copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert (other.dtype, other.tolist()) == (wl.bfloat16, [1, 2])
        other[0] = 7
    assert x.tolist() == [1, 2]


def random_key(rng, shape):
    def bound(length):
        return None if rng.random() < 0.3 else int(rng.integers(-length - 2, length + 3))

    key = [
        int(rng.integers(-length, length))
        if rng.random() < 0.3
        else slice(bound(length), bound(length), rng.choice([None, 1, 2, -1, -3, 2**62]))
        for length in shape
    ]
    start = rng.integers(len(key) + 1)
    key[start : rng.integers(start, len(key) + 1)] = [...]
    key.insert(rng.integers(len(key) + 1), None)
    return tuple(key)


def test_subscripts_read_and_write_as_numpys_do():
    rng = np.random.default_rng(0)
    values = np.arange(120, dtype="int32").reshape(4, 5, 6)
    x = wl.asarray(values, device="cpu", copy=True)
    for step in range(200):
        key = random_key(rng, values.shape)
        np.testing.assert_array_equal(x[key].numpy(), values[key], str(key), strict=True)
        x[key] = values[key] = step if step % 2 else rng.integers(0, 99, values[key].shape[-1:])
        np.testing.assert_array_equal(x.numpy(), values, str(key))


@pytest.mark.parametrize("key", [[2, 0], [], (slice(None), [[1], [-1]]), (0, slice(None), [3, 1]), (..., 1, [0, 2])])
def test_an_array_of_integers_gathers(key):
    values = np.arange(60, dtype="int32").reshape(3, 4, 5)
    np.testing.assert_array_equal(wl.asarray(values, device="cpu")[key].numpy(), values[key], strict=True)


def test_arrays_of_integers_read_and_write_as_numpys_do(device):
    rng = np.random.default_rng(0)
    values = np.arange(120, dtype="int32").reshape(4, 5, 6).transpose(1, 0, 2)
    x = wl.permute_dims(wl.arange(120, dtype="int32").reshape(4, 5, 6), (1, 0, 2))
    for step in range(100 if device.backend == "cpu" else 4):
        choices = [[rng.integers(-n, n, (2, 1)), rng.integers(-n, n, 3), 1, slice(None, None, -2)] for n in x.shape]
        key = tuple(choice[rng.integers(4)] for choice in choices)
        np.testing.assert_array_equal(x[key].numpy(), values[key], str(key), strict=True)
        x[key] = values[key] = step if step % 2 else rng.integers(0, 99, values[key].shape)
        np.testing.assert_array_equal(x.numpy(), values, str(key))


def test_an_index_out_of_range_stays_out_of_the_next_row():
    x = wl.zeros((2, 3), device="cpu")
    for rows, columns in ([0], [3]), ([1], [-4]), ([-3], [0]), ([2**62], [0]):
        x[rows, columns] = 1
        with pytest.raises(wl.InvalidArgument, match="put: an index was out of range"):
            wl.synchronize("cpu")
    assert not x.any()


def test_an_assignment_may_overlap_its_indices_and_values():
    x = wl.asarray([2, 0, 1], device="cpu")
    x[x] = x[::-1]
    assert x.tolist() == [0, 2, 1]
    x[[0, 0, 2]] += 10
    assert x.tolist() == [10, 2, 11]


def test_assignment_through_a_mask():
    x = wl.asarray([[1, -2], [-3, 4]], "int8", "cpu")
    x[x < 0] = 0
    assert x.tolist() == [[1, 0], [0, 4]]
    x[[True, False]] = 9
    assert x.tolist() == [[9, 9], [0, 4]]
    x[:, [False, True]] = x.min()
    assert x.tolist() == [[9, 0], [0, 0]]
    x[x == 0] = [1, 2, 3]
    assert x.tolist() == [[9, 1], [2, 3]]


def test_bad_subscripts():
    x = wl.asarray([[1, 2]], device="cpu")
    for key in [1, -2, (0, 0, 0), (..., ...)]:
        with pytest.raises(IndexError):
            x[key]
    for key in [0.5, "a", True]:
        with pytest.raises(TypeError):
            x[key]
    with pytest.raises(IndexError, match="a mask of shape"):
        x[np.array([True, False])]
    with pytest.raises(wl.InvalidArgument):
        x[0] = [1, 2, 3]
    assert x.tolist() == [[1, 2]]


@pytest.mark.parametrize("offset", [-1, 2**40, 2**63 - 1, -(2**63)])
def test_as_strided_stays_inside_its_memory(offset):
    with pytest.raises(wl.InvalidArgument, match="outside"):
        wl.zeros(4, "uint8", "cpu").as_strided(1, 1, offset)


def test_memory_returns_to_the_pool(device):
    gc.collect()
    before = wl.memory_stats().in_use
    x = wl.asarray([0.0] * 1000)
    assert wl.memory_stats().in_use >= before + 4000
    del x
    assert wl.memory_stats().in_use == before


def test_a_clean_exit_with_arrays_alive(device):
    program = """
import numpy as np, warploom as wl
shared = wl.asarray(np.ones(3), device="cpu")
exported, capsule, imported = np.from_dlpack(shared), shared.__dlpack__(), wl.from_dlpack(np.ones(2))
cycle = [wl.asarray([1.0]).copy(), shared]
cycle.append(cycle)
"""
    assert run(sys.executable, "-c", program, WARPLOOM_DEVICE=str(device)).stderr == ""
