"""What the case table cannot say of elementwise ops: signs of zeros, exact results, promotion, overlap and errors."""

import csv
import functools
import itertools
import operator
from pathlib import Path

import numpy as np
import pytest

import warploom as wl
from cases.elementwise import ROWS, edge_values
from harness import (
    DTYPES,
    Tolerance,
    assert_close,
    flushes_subnormals,
    normal,
    random_layout,
    random_shape,
    skip_unless,
)

BOTH_WIDTHS = ["float32", pytest.param("float64", marks=pytest.mark.full)]
NUMPY_DATA = Path(np.__file__).parent / "_core" / "tests" / "data"
ROW_NAMED = {row.name: row for row in ROWS}


def call(name, device, dtype, *operands, **kwargs):
    skip_unless(device, *["float64"] * (dtype in ("float64", "complex128")))
    return getattr(wl, name)(*(wl.asarray(np.asarray(x, dtype), device=device) for x in operands), **kwargs).numpy()


def is_kept(x):
    """False for the subnormal numbers of a device that takes them for zero."""
    return ~((x != 0) & (abs(x) < np.finfo(x.dtype).tiny) & flushes_subnormals(x.dtype))


def kept_edges(dtype):
    edges = np.asarray(edge_values(dtype), dtype)
    return edges[is_kept(edges)]


def test_every_elementwise_op_has_a_row():
    others = ("axpy", "put", "index_add", "repeat", "nextafter")  # the last has cases of its own

    def takes_operands(name):
        return "operand" in wl.registry.get(name).signature and name not in others and "." not in name

    assert set(filter(takes_operands, wl.registry.names())) == set(ROW_NAMED)


# Of two zeros, these may return either.
UNSIGNED_ZEROS = ("maximum", "minimum", "clip", "relu")
SIGNED_ROWS = [row for row in ROWS if row.dtypes[0] == "float32" and row.name not in UNSIGNED_ZEROS]


@pytest.mark.parametrize("dtype", BOTH_WIDTHS)
def test_zeros_have_the_right_sign(device, dtype):
    edges = kept_edges(dtype)
    wrong = {}
    for row in (row for row in SIGNED_ROWS if not row.name.endswith("_backward")):
        operands = [grid.ravel().astype(dtype).astype(float) for grid in np.meshgrid(*[edges] * row.operands)]
        with np.errstate(all="ignore"):
            want = row.precisely(*operands)
        got = call(row.name, device, dtype, *operands, **row.kwargs)
        if (places := (want == 0) & (np.signbit(got) != np.signbit(want))).any():
            wrong[str(row)] = [x[places][0] for x in operands]
    assert not wrong


@functools.cache
def validation_set(name):
    path = NUMPY_DATA / f"umath-validation-set-{name}.csv"
    if not path.exists():
        pytest.skip("this NumPy was installed without its test data")
    return list(csv.DictReader(line for line in path.read_text().splitlines() if not line.startswith("#")))


@pytest.mark.parametrize("dtype", BOTH_WIDTHS)
@pytest.mark.parametrize(
    "name", "exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh asin acos atan".split()
)
def test_numpy_validation_set(device, name, dtype):
    rows = [row for row in validation_set(name.replace("a", "arc", name[0] == "a")) if row["dtype"] == f"np.{dtype}"]
    unsigned = dtype.replace("float", "uint")
    x, want = (np.array([int(row[column], 16) for row in rows], unsigned).view(dtype) for column in ("input", "output"))
    kept = is_kept(x) & is_kept(want)
    x, want, rows = x[kept], want[kept], list(itertools.compress(rows, kept))
    got = call(name, device, dtype, x)
    assert np.array_equal(np.isnan(got), np.isnan(want))
    with np.errstate(all="ignore"):
        ulps = np.where((got == want) | np.isnan(want), 0, abs(got - want) / np.spacing(abs(want)))
    # NumPy's own bound, or 2 ULP where that is 1: CUDA's functions are documented to no less.
    allowed = np.maximum([int(row["ulperrortol"]) for row in rows], 3 if name in ("tan", "asin", "acos") else 2)
    assert (ulps <= allowed).all(), f"{ulps.max()} ULP at {x[ulps.argmax()]!r}"


@pytest.mark.parametrize("dtype", BOTH_WIDTHS)
def test_sin_and_cos_beside_multiples_of_half_pi(device, dtype):
    multiples = np.concatenate([np.arange(1, 3000), np.geomspace(3000, 1e15, 1000).round()])
    # The numbers of each format that lie nearest to such a multiple.
    hardest = [16367173 * 2.0**72] + [6381956970095103 * 2.0**797] * (dtype == "float64")
    x = np.concatenate([multiples * np.pi / 2, hardest]).astype(dtype)
    for name in ("sin", "cos"):
        assert_close(call(name, device, dtype, x), ROW_NAMED[name].precisely(x), Tolerance(2, why="as in the table"))


@pytest.mark.parametrize("dtype", BOTH_WIDTHS)
def test_representable_results_are_exact(device, dtype):
    exponents = np.arange(-126 if flushes_subnormals() else -149, 128)
    assert np.array_equal(call("exp2", device, dtype, exponents), 2.0**exponents)
    assert np.array_equal(call("log2", device, dtype, 2.0**exponents), exponents)
    assert call("hypot", device, dtype, [3, 5], [4, 12]).tolist() == [5, 13]
    for name, x, want in (("exp", 0, 1), ("log", 1, 0), ("cos", 0, 1), ("sigmoid", 0, 0.5), ("erfc", 0, 1)):
        assert call(name, device, dtype, [x]) == want
    if not device.info.capabilities.accurate_math:
        pairs = [(base, power) for base in range(-60, 61) for power in range(24) if abs(base) ** power < 2**24]
        assert call("pow", device, dtype, *zip(*pairs)).tolist() == [base**power for base, power in pairs]
        assert call("log10", device, dtype, 10.0 ** np.arange(11)).tolist() == list(range(11))


def test_division_that_leaves_a_subnormal_rest(device):
    a, b = np.float32([1e-35, 1e-33, -(2.0**-120) * (1 + 2.0**-23)]), np.float32([1e-36, 1e-34, 2.0**-120])
    assert np.array_equal(call("fmod", device, "float32", a[:2], b[:2]), np.fmod(a[:2], b[:2]))
    assert np.array_equal(call("floor_divide", device, "float32", a, b), a // b)
    # Adding the subnormal rest to the divisor may change nothing.
    np.testing.assert_allclose(call("remainder", device, "float32", a, b), a % b, rtol=2.0**-22)


@pytest.mark.parametrize("exponent", [0.5, -0.5, -1, -1.0, 2, 3, 1.5])
def test_a_number_as_exponent_follows_c(device, exponent):
    base = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -4, 4, 1e-12, 3e12, 7], np.float32)
    with np.errstate(all="ignore"):
        want = np.power(base.astype(np.float64), np.full(len(base), exponent))  # an array, or NumPy takes a root
    got = (wl.asarray(base, device=device) ** exponent).numpy()
    assert_close(got, want, Tolerance(4, why="as in the table"))
    zeros = want == 0
    assert (np.signbit(got[zeros]) == np.signbit(want[zeros])).all()


@pytest.mark.parametrize("dtype", BOTH_WIDTHS)
def test_pow_keeps_its_accuracy_up_to_overflow(device, dtype):
    rng = np.random.default_rng(0)
    base = rng.uniform(0.5, 2, 4000).astype(dtype)
    exponent = (rng.uniform(-1, 1, 4000) * np.log(np.finfo(dtype).max) / np.log(base)).astype(dtype)
    want = ROW_NAMED["pow"].precisely(base, exponent)
    assert_close(call("pow", device, dtype, base, exponent), want, Tolerance(4, why="as in the table"))


@pytest.mark.parametrize("dtype", ["complex64", pytest.param("complex128", marks=pytest.mark.full)])
@pytest.mark.parametrize("name", ["abs", "sqrt", "exp", "log", "angle"])
def test_complex_edges_and_branch_cuts(device, name, dtype):
    parts = kept_edges({"complex64": "float32", "complex128": "float64"}[dtype])
    z = np.empty((len(parts), len(parts)), dtype)
    z.real, z.imag = np.meshgrid(parts, parts)
    z = z.ravel()
    got = call(name, device, dtype, z)
    with np.errstate(all="ignore"):
        want = ROW_NAMED[name].precisely(z)
    if name == "sqrt":
        # C leaves the sign of sqrt(-inf + NaN i) open.
        got.imag, want.imag = (np.where(np.isnan(z.imag), abs(w.imag), w.imag) for w in (got, want))
    for part in (np.real, np.imag)[: 1 + np.iscomplexobj(want)]:
        assert_close(part(got), part(want), Tolerance(12, why="each part on its own, from a few real functions"))


@pytest.mark.full
def test_promotion_is_pytorchs():
    torch = pytest.importorskip("torch")
    dtypes = [dtype for dtype in DTYPES if dtype not in ("uint16", "uint32", "uint64")]
    operands = [(dtype, shape) for dtype in dtypes for shape in ((2,), ())] + [True, 2, 2.5, 1j]

    def made(module, x, **where):
        return module.ones(x[1], dtype=getattr(module, x[0]), **where) if isinstance(x, tuple) else x

    for a, b in itertools.product(operands, operands):
        if isinstance(a, tuple) or isinstance(b, tuple):
            # PyTorch's complex32 is complex64 here.
            want = str(torch.result_type(made(torch, a), made(torch, b))).removeprefix("torch.")
            want = "complex64" if want.endswith("complex32") else want
            ours = made(wl, a, device="cpu"), made(wl, b, device="cpu")
            assert wl.add(*ours).dtype == want, (a, b)
            assert wl.where(wl.ones(2, "bool", "cpu"), *ours).dtype == want, (a, b)


@pytest.mark.parametrize(
    ("name", "operands", "want"),
    [
        ("exp", ["int64"], "float32"),
        ("exp", ["bfloat16"], "bfloat16"),
        ("exp", [1.0], "float32"),
        ("divide", ["int8", "int64"], "float32"),
        ("divide", ["int32", 2], "float32"),
        ("atan2", ["int32", "float16"], "float16"),
        ("maximum", ["float16", 0.5], "float16"),
        ("maximum", ["int8", 0.5], "float32"),
        ("maximum", ["uint8", "int8"], "int16"),
        ("pow", ["int16", 2], "int16"),
        ("pow", ["int16", 0.5], "float32"),
        ("add", ["uint32", "int32"], "int64"),
        ("add", ["float16", "bfloat16"], "float32"),
        ("abs", ["complex128"], "float64"),
        ("floor", ["int16"], "int16"),
        ("less", ["float16", 1], "bool"),
        ("where", ["bool", 1, 2], "int64"),
        ("where", ["bool", 1, 2.0], "float32"),
    ],
)
def test_result_dtypes(name, operands, want):
    with_arrays = [wl.ones(2, x, "cpu") if isinstance(x, str) else x for x in operands]
    assert getattr(wl, name)(*with_arrays).dtype == want


def test_operators():
    a, b = np.array([7, -7, 12]), np.array([2, 3, 5])
    for name in "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift lt le eq ne gt ge".split():
        apply = getattr(operator, name)
        assert_close(apply(wl.asarray(a, device="cpu"), wl.asarray(b, device="cpu")), apply(a, b))
        assert_close(apply(9, wl.asarray(b, device="cpu")), apply(9, b))


@pytest.mark.parametrize("seeds", [range(6), pytest.param(range(6, 150), marks=pytest.mark.full)], ids=["few", "many"])
def test_random_shapes_strides_and_broadcasts(device, seeds):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        shape = random_shape(rng, max_ndim=6, empty=seed % 5 == 4)
        dtype = ("float32", "bfloat16", "int8", "int64", "complex64")[seed % 5]
        narrowed = tuple(1 if rng.random() < 0.4 else length for length in shape)[rng.integers(len(shape) + 1) :]
        a = normal(shape, dtype, layout=random_layout(rng), seed=1)
        b = normal(narrowed, dtype, layout=random_layout(rng), seed=2)
        out = normal(shape, dtype, layout=random_layout(rng, ("offset", "padded", "strided", "reversed", "transposed")))
        out = out.guarded(device)
        want = a.wide() - b.wide()
        once = Tolerance(0.5, why="rounded to float32 and then to the dtype")
        assert_close(wl.subtract(a.on(device), b.on(device)), want, once, f"seed {seed}")
        assert_close(wl.subtract(a.on(device), b.on(device), out=out.array), want, once, f"seed {seed}")
        out.assert_guards_unchanged(f"seed {seed}'s out")


def test_a_narrow_integer_keeps_its_sign_beside_int64(device):
    wide, narrow = wl.asarray([162, 7], dtype="int64"), wl.asarray([-29, 2], dtype="int32")
    assert (wide // narrow).tolist() == [-6, 3]
    assert (wide << narrow).tolist() == [0, 28]


def test_one_buffer_twice(device):
    x = wl.asarray([1.0, -2.0, 3.0])
    assert (x * x).numpy().tolist() == [1, 4, 9]
    wl.add(x, x, out=x)
    assert x.numpy().tolist() == [2, -4, 6]


@pytest.mark.parametrize(
    "views",
    [
        lambda x: (x[1:], x[:-1]),
        lambda x: (x[:-1], x[1:]),
        lambda x: (x, x[::-1]),
        lambda x: (x, x.T),
        lambda x: (x, x[0]),
    ],
    ids=["ahead", "behind", "reversed", "transposed", "broadcast"],
)
def test_overlap_acts_as_if_the_input_were_copied(device, views):
    host = np.arange(70 * 70, dtype=np.float32).reshape(70, 70)
    x = wl.asarray(host, copy=True)
    out, other = views(x)
    wl.add(out, other, out=out)
    out, other = views(host)
    out += other.copy()
    assert_close(x, host)


def test_past_the_grid_limit_of_one_axis(device):
    size = 65535 * 256 + 1
    assert ((wl.ones(size, "uint8") + 1).numpy() == 2).all()


@pytest.mark.gpu
def test_past_int32_indices(device):
    size = 2**31 + 5
    skip_unless(device, lambda info: min(info.max_buffer_bytes, info.memory_bytes // 4) > size)
    x = wl.random.integers(size, high=100, seed=1, dtype="uint8")
    for part in (slice(0, 9), slice(-9, None)):
        assert np.array_equal((x + 1)[part].numpy(), x[part].numpy() + 1)
    assert np.array_equal(wl.take(x, wl.arange(size - 9, size)).numpy(), x[-9:].numpy())


def ones(shape, dtype="float32"):
    return wl.ones(shape, dtype, "cpu")


@pytest.mark.parametrize(
    ("bad_call", "message"),
    [
        (lambda out: wl.add(ones(3), ones(4), out=out), r"add: .*\[3\].*\[4\]"),
        (lambda out: wl.exp(ones(4), out=out), r"exp: .*\[4\]"),
        (lambda out: wl.sqrt(ones(3, "complex64"), out=out), r"sqrt: .*complex64"),
        (lambda out: wl.erf(ones(3, "complex64"), out=out), "erf: takes real numbers, not complex64"),
        (lambda out: wl.maximum(ones(3), 1j, out=out), "maximum: takes real numbers, not complex64"),
        (lambda out: wl.less(ones(3, "complex64"), 1, out=out), "less: takes real numbers, not complex64"),
        (lambda out: wl.bitwise_and(ones(3), 1, out=out), "bitwise_and: takes integers, not float32"),
        (
            lambda out: wl.clip(ones(3, "int32"), min=2**40, out=out),
            "clip: the value 1099511627776 does not fit int32",
        ),
        (lambda out: wl.maximum(ones(3, "uint8"), 300, out=out), "maximum: the value 300 does not fit uint8"),
        (lambda out: wl.negative(ones(3, "bool"), out=out), "negative: takes numbers, not bool"),
        (lambda out: wl.gelu(ones(3), "erf", out=out), 'gelu: approximate must be "none" or "tanh", not "erf"'),
        (lambda out: wl.axpy(2, ones((2, 3)), out), r"axpy: .*\[2, 3\]"),
        (lambda out: wl.exp(ones((2, 3)), out=wl.broadcast_to(out, (2, 3))), "exp: "),
        (lambda out: wl.add(out, wl.empty(3, device=wl.offline_device("cuda")), out=out), "add: .*cpu.*cuda"),
    ],
)
def test_errors_name_the_op_and_leave_out_untouched(bad_call, message):
    out = ones(3)
    with pytest.raises(wl.InvalidArgument, match=message):
        bad_call(out)
    assert (out + 1).numpy().tolist() == [2, 2, 2]
