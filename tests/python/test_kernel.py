"""The kernel language in Python."""

import gc
import inspect
import weakref

import numpy as np
import pytest

import warploom as wl
from harness import skip_unless
from harness.devices import MATRIX_SIMULATORS
from harness.scripts import run_script
from warploom import kernel as k


@k.kernel(workgroup_size=64)
def scale(out, x, factor):
    with k.when(k.global_id() < x.size):
        out[k.global_id()] = x[k.global_id()] * factor


def test_a_kernel_is_traced_once_for_its_dtypes_and_constants(device):
    seen = []

    @k.kernel(workgroup_size=4)
    def shift(out, x, by, *, times=1):
        seen.append((str(x.dtype), str(by.dtype), times, k.workgroup_size()))
        out[k.local_id()] = x[k.local_id()] + by * times

    x, out = wl.arange(4, dtype="int32"), wl.zeros(4)
    for by, constants, want in [(1, {}, 4), (2, {}, 5), (0.5, {"times": 3}, 4.5), (2**40, {"workgroup_size": 2}, 4.5)]:
        shift.launch(1, out, x, by, **constants)
        assert out[3].item() == want
    assert seen == [("int32", "int32", 1, 4), ("int32", "float32", 3, 4), ("int32", "int64", 1, 2)]


def test_branches_loops_and_variables(device):
    @k.kernel(workgroup_size=4)
    def collatz(steps, odd_sums, starts):
        i = k.local_id()
        x, count, total = k.Var(starts[i]), k.Var(0), k.Var(0, "float32")
        for _ in k.loop_while(lambda: x > 1):  # noqa: B023
            with k.when(x % 2):
                x.value = 3 * x + 1
            with k.otherwise():
                x //= 2
            count += 1
        for j in k.loop(1, 100, 2):
            k.break_if(j > starts[i])
            total += j
        steps[i], odd_sums[i] = count, wl.sqrt(total)

    steps, roots = wl.empty(4, dtype="int32"), wl.empty(4, dtype="float16")
    collatz.launch(1, steps, roots, wl.asarray([1, 6, 7, 27], dtype="int32"))
    assert (steps.tolist(), roots.tolist()) == ([0, 8, 16, 111], [1, 3, 4, 14])


def test_every_array_is_seen_row_major(device):
    @k.kernel(workgroup_size=6)
    def transpose(out, x):
        row, column = k.local_id() // x.shape[1], k.local_id() % x.shape[1]
        tile = k.Shared((3, 2), "int32")
        tile[column, row] = x[row, column]
        k.barrier()
        out[k.local_id()] = tile[k.local_id()]

    data = np.arange(6, dtype=np.int32).reshape(3, 2)
    out = wl.zeros((3, 4), dtype="int32")
    transpose.launch(1, out[:, ::2], wl.asarray(data).T)
    assert (out[:, ::2].tolist(), out[:, 1::2].any().item()) == (data.tolist(), False)


def test_collectives_and_scans(device):
    @k.kernel(workgroup_size=8)
    def gather(out, x):
        i = k.local_id()
        best = k.workgroup_reduce((x[i], i), lambda a, b: (k.max(a[0], b[0]), k.select(a[0] > b[0], a[1], b[1])))
        before, total = k.workgroup_exclusive_scan(x[i], 0, wl.maximum)
        for row, value in enumerate([best[1], k.team_sum(k.Team(4), x[i]), before, total, k.workgroup_sum(1)]):
            out[row, i] = value

    out = wl.empty((5, 8), dtype="int32")
    gather.launch(1, out, wl.asarray([3, 1, 4, 2, 9, 5, 6, 0], dtype="int32"))
    assert out.tolist() == [[4] * 8, [10] * 4 + [20] * 4, [0, 3, 3, 4, 4, 9, 9, 9], [9] * 8, [8] * 8]


def test_sums_of_bools_count_them(device):
    @k.kernel(workgroup_size=4)
    def count(out, x):
        i, keep = k.local_id(), x[k.local_id()] > 0
        out[0, i], out[1, i] = k.workgroup_exclusive_sum(keep)
        out[2, i], out[3, i] = k.workgroup_sum(keep), k.team_sum(k.Team(2), keep)

    out = wl.empty((4, 4), dtype="int32")
    count.launch(1, out, wl.asarray([1.0, 2, 0, 3]))
    assert out.tolist() == [[0, 1, 2, 2], [3] * 4, [3] * 4, [2, 2, 1, 1]]


def test_narrow_indices_do_not_wrap(device):
    @k.kernel(workgroup_size=1)
    def pairs(out, x):
        table = k.Shared((20, 20))
        table[0, 0] = table[16 * 20] = 1
        table[x[0], x[1]] = 5
        out[0] = table[16 * 20]

    out = wl.empty(1)
    pairs.launch(1, out, wl.asarray([16, 0], dtype="uint8"))
    assert out.item() == 5


def test_equal_constants_that_trace_differently_are_told_apart():
    @k.kernel(workgroup_size=1)
    def fill(out, *, by):
        out[0] = k.constant(2**30, "int32") * by[0] if isinstance(by, tuple) else by

    out = wl.empty(1, device="cpu")
    for by, want in [(0.0, "0.0"), (-0.0, "-0.0"), ((4,), "0.0"), ((4.0,), "4294967296.0")]:
        fill.launch(1, out, by=by)
        assert str(out.item()) == want


def test_a_block_may_reuse_a_variables_name_for_its_own_values():
    @k.kernel(workgroup_size=1)
    def halve(out):
        total = k.Var(3.0)
        with k.when(out[0] > 0):
            total = total / 2
            out[0] = total

    out = wl.ones(1, device="cpu")
    halve.launch(1, out)
    assert out.item() == 1.5


def test_floats_add_atomically_in_shared_memory_and_arrays(device):
    @k.kernel(workgroup_size=64)
    def tally(sums, earlier, x):
        own = k.Shared(2)
        with k.when(k.local_id() < 2):
            own[k.local_id()] = 0.5
        k.barrier()
        own.atomic_add(k.local_id() & 1, x[k.global_id()])
        earlier[k.global_id()] = sums.atomic_add(2, 1)
        k.barrier()
        with k.when(k.local_id() < 2):
            sums.atomic_add(k.local_id(), own[k.local_id()])

    x = np.arange(192, dtype=np.float32) / 4
    sums, earlier = wl.asarray([wl.nan, 10, 0]), wl.empty(192)
    tally.launch(3, sums, earlier, x)
    np.testing.assert_array_equal(sums.numpy(), [np.nan, 11.5 + x[1::2].sum(), 192])
    assert sorted(earlier.tolist()) == list(range(192))


def test_integers_wrap_and_numbers_follow_float64(device):
    skip_unless(device, "float64")

    @k.kernel(workgroup_size=1)
    def mix(out, n, tenth):
        out.store_vector(0, [n * n % 7, tenth])

    out = wl.empty(2, dtype="float64")
    mix.launch(1, out, 46350, 0.1)
    assert out.tolist() == [(46350**2 - 2**32) % 7, 0.1]


@k.kernel
def biased_product(bias, product):
    tile, sums = product.tile(k.group_id()), product.zeros()
    product.stream(tile, sums.mma)
    product.store(tile, sums.values().map(lambda x, row, column: x + bias[k.min(tile.column + column, bias.size - 1)]))


def assert_product(dtype, transposed):
    rng = np.random.default_rng(0)
    a, b, bias = (rng.integers(-4, 5, shape) for shape in [(70, 83), (83, 136), (136,)])
    right = wl.asarray(b.T.copy(), dtype=dtype).T if transposed else wl.asarray(b, dtype=dtype)
    out = wl.empty((70, 136), dtype="int32" if dtype == "int8" else "float32")
    plan = k.plan_product(out, wl.asarray(a, dtype=dtype), right)
    biased_product.launch(plan.workgroups, bias.astype(np.int32), plan)
    assert out.tolist() == (a @ b + bias).tolist()


def test_a_product_on_any_device(device):
    assert_product("float32", False)


@pytest.mark.parametrize("device", MATRIX_SIMULATORS, indirect=True)
@pytest.mark.parametrize(("dtype", "transposed"), [("float16", True), ("float16", False), ("int8", False)])
def test_a_product_on_matrix_units(device, dtype, transposed):
    assert_product(dtype, transposed)


def test_a_kernel_is_captured_and_tuned(device):
    def doubled(x):
        threads, out = k.choose("user.threads", 64, [32, 64]), wl.empty_like(x)
        scale.launch(-(-x.size // threads), out, x, 2, workgroup_size=threads)
        return out

    x = wl.ones(100)
    graph = wl.capture(lambda: doubled(x))
    x += 2
    assert graph().tolist() == [6] * 100
    with wl.forced_plan({"user.threads": 32}):
        assert [launch.workgroups for launch in wl.observe_plan(lambda: doubled(x)).launches] == [4]


@pytest.mark.parametrize("target", ["cuda", "hip", "opencl", "wgsl", "metal", "vulkan"])
def test_source_for_any_target(target):
    source = scale.source(target, "float32", wl.float16, 2.0)
    assert "scale" in source
    assert "factor" in source


def test_a_host_array_is_written_in_place_or_refused(device):
    out = np.zeros(3, np.float32)
    if device.info.capabilities.host_memory:
        scale.launch(1, out, wl.ones(3), 2)
        assert out.tolist() == [2, 2, 2]
    else:
        with pytest.raises(wl.InvalidArgument):
            scale.launch(1, out, wl.ones(3), 2)


def test_a_cycle_through_a_kernel_is_collected():
    def function(x, *, own):
        x[0] = 1

    function.kernel = k.kernel(function)
    function.kernel.source("wgsl", "float32", own=function)
    alive = weakref.ref(function)
    del function
    gc.collect()
    assert alive() is None


def python_if(x):
    if x[0] > 0:  # here
        x[0] = 0


def python_range(x):
    for i in range(x.size):  # here
        x[i] = 0


def early_return(x):
    with k.when(k.global_id() > 3):
        return  # here
    x[0] = 1


def python_break(x):
    for i in k.loop(4):  # here
        x[i] = 1
        break


def rebinding(x):
    total = k.Var(0.0)
    for i in k.loop(4):  # here
        total = total + x[i]
    x[0] = total


def rebinding_to_a_number(x):
    found = k.Var(0)
    with k.when(x[0] > 0):  # here
        found = 1
    x[0] = found


def rebinding_to_an_earlier_value(x):
    best, own = k.Var(0), k.local_id()
    for _ in k.loop(x[0].astype("int32")):  # here
        best = own
    x[0] = best


def if_when(x):
    if k.when(x[0] > 0):  # here
        x[0] = 0


def past_an_axis(x):
    table = k.Shared((300, 2))
    table[0, k.local_id()] = x[0]  # here


def fraction_into_counts(x):
    k.Shared(1, "int32").atomic_add(0, x[0])  # here


def narrowing(x):
    count = k.Var(0)
    count += x[0]  # here


def divergent_barrier(x):
    with k.when(k.local_id() == 0):
        k.barrier()  # here


def lone_otherwise(x):
    x[0] = 1
    with k.otherwise():  # here
        x[0] = 2


def from_the_end(x):
    x[-1] = 0  # here


def two_indices(x):
    x[0, 0] = 0  # here


def real_index(x):
    x[k.global_id() / 2] = 0  # here


def float_maximum(x):
    x.atomic_max(0, 1)  # here


def python_for(x):
    for _ in x:  # here
        pass


def out_of_range(x):
    x[k.global_id()] = 0  # here


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (python_if, r"with k\.when"),
        (python_range, r"k\.loop"),
        (early_return, "`return` acts while tracing"),
        (python_break, "break_if"),
        (rebinding, "carry it out in a Var"),
        (rebinding_to_a_number, r"write `found\.value = "),
        (rebinding_to_an_earlier_value, r"write `best\.value = "),
        (if_when, r"write `with k\.when"),
        (past_an_axis, "thread 2 .* out of range for its axis"),
        (fraction_into_counts, "int32 would drop the fraction of a float32"),
        (narrowing, "int32 Var cannot take a value of float32"),
        (divergent_barrier, "barrier"),
        (lone_otherwise, "must follow its when"),
        (from_the_end, r"x\.size - 1"),
        (two_indices, "has 1 axes, but there are 2 indices"),
        (real_index, "must be an integer"),
        (float_maximum, "add takes float32 too; 'x' is float32"),
        (python_for, r"k\.loop\(x\.size\)"),
        (out_of_range, r"writes x\[4\], out of range"),
    ],
)
def test_mistakes_name_their_line_and_say_what_to_write(function, advice):
    lines, first = inspect.getsourcelines(function)
    line = first + next(i for i, text in enumerate(lines) if "# here" in text)
    with pytest.raises(wl.Error, match=rf"test_kernel\.py:{line}\b.*{advice}"):
        k.kernel(function).launch(1, wl.zeros(4, device="cpu"))


def test_cpu_checks_a_kernel_that_nobody_asked_it_to():
    script = """
try:
    wl.kernel.kernel(lambda x: x.__setitem__(9, 0)).launch(1, wl.zeros(4, device="cpu"))
except wl.DeviceError as error:
    print(error)
"""
    assert "writes x[9], out of range [0, 4)" in run_script(script, WARPLOOM_CHECK="0").stdout


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: scale(x, x, 2), r"write scale\.launch"),
        (lambda x: scale.launch(1, x, x, "two"), "pass a constant by keyword"),
        (lambda x: scale.launch(1, x, x, factor=x), "pass arrays by position"),
        (lambda x: scale.launch(-1, x, x, 2), "cannot be negative"),
        (lambda x: scale.launch(1, 2), "at least one array"),
        (lambda x: k.kernel(lambda x: x[0]).launch(1, x), "returns nothing"),
        (lambda x: k.plan_product(x[None], x[None], x[None]), r"must be \[m, n\], \[m, k\] and \[k, n\]"),
        (lambda x: k.plan_product(x[None][:0], x[None][:0, :1], x[None]), "and not empty"),
        (lambda x: k.global_id(), "outside the kernel"),
    ],
)
def test_bad_launches_are_named(call, message):
    with pytest.raises(wl.InvalidArgument, match=message):
        call(wl.zeros(4, device="cpu"))
