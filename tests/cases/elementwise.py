"""Elementwise ops. A new one is a row in ROWS, which tests/ops/test_elementwise.py reads too."""

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np

from harness import (
    COMPLEX,
    FLOATS,
    INTEGERS,
    Case,
    Input,
    Tolerance,
    normal,
    precisely,
    underflow_threshold,
    uniform,
    values,
)

# The dtypes that an op takes; the first is in the sample that every device runs.
REAL = ("float32", "float16", "bfloat16", "float64")
ORDERED = (*REAL, *INTEGERS)
INEXACT = (*REAL, *COMPLEX)
NUMBERS = (*ORDERED, *COMPLEX)
WHOLE = ("int32", "int8", "uint8", "int16", "uint16", "uint32", "int64", "uint64")


@dataclasses.dataclass
class Row:
    """`eps` bounds the error beyond one rounding: the larger of ours and what CUDA documents for its own function."""

    name: str
    reference: Callable
    dtypes: tuple
    eps: float = 0
    operands: int = 1
    scale: Callable | None = None
    kwargs: dict = dataclasses.field(default_factory=dict)

    def __str__(self):
        return "-".join([self.name, *self.kwargs.values()])

    def precisely(self, *arguments, **_):
        return precisely(self.reference)(*arguments)


def erfc(x):
    """The C library's, corrected for the rounding of its argument."""
    near = x.astype(np.float64)
    rest = np.where(np.isfinite(x), x - near, 0)
    return abs(np.vectorize(math.erfc)(near) - rest * np.exp(-x * x) * 2 / np.sqrt(np.pi))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def finite(x):
    """Stands in for x beside a factor that vanishes, so that infinity gives the limit."""
    return np.clip(x, -1e30, 1e30)


def gated(x, gate):
    return np.where(x < 0, finite(x), x) * gate


PI = np.arccos(np.longdouble(-1))


def normal_cdf(x):
    return erfc(-x / np.sqrt(np.longdouble(2))) / 2


def normal_slope(x):
    return finite(x) * np.exp(-x * x / 2) / np.sqrt(2 * PI)


def tanh_form(x):
    return 2 * np.sqrt(2 / PI) * (x + np.longdouble("0.044715") * x**3)


def tanh_form_slope(x):
    steepness = 2 * np.sqrt(2 / PI) * (finite(x) + 3 * np.longdouble("0.044715") * finite(x) ** 3)
    return steepness * sigmoid(tanh_form(x)) * sigmoid(-tanh_form(x))


def swish_slope(x):
    return finite(x) * sigmoid(x) * sigmoid(-x)


def tail_scale(size):
    """An activation is a product with a gate, whose absolute error stops falling where the gate turns subnormal."""

    def scale(*arguments, **_):
        *grad, x = (finite(np.nan_to_num(argument)) for argument in arguments)
        floor = underflow_threshold("float32") * (1 + np.minimum(abs(x), 200)) ** 2
        return ((size(x.astype(np.longdouble)) + floor) * (abs(grad[0]) if grad else 1)).astype(np.float64)

    return scale


def normal_condition(x):
    """How much the tail magnifies the rounding of its logarithm, which float32 computes down to -8."""
    return 1 + np.where((x > -8) & (x < 0), x * x / 4, 0)


def tanh_form_condition(x):
    """How much the gate magnifies the rounding of its argument."""
    return 1 + np.clip(-tanh_form(x), 0, 1000)


def integer_pow(base, exponent):
    if base.dtype.kind in "fc":
        return np.power(base, exponent)
    fraction = np.where(abs(base.astype(np.int64)) == 1, np.power(base, exponent & 1), 0).astype(base.dtype)
    return np.where(exponent < 0, fraction, np.power(base, np.maximum(exponent, 0)))


def keeping_integers(function):
    return lambda x: function(x) if x.dtype.kind in "fc" else x


ROWS = [
    Row("add", np.add, (*NUMBERS, "bool"), 0.5, 2),
    Row("subtract", np.subtract, NUMBERS, 0.5, 2),
    Row("multiply", np.multiply, (*NUMBERS, "bool"), 0.5, 2),
    Row("scale", np.multiply, REAL, 0.5, 2),
    Row("divide", np.true_divide, (*NUMBERS, "bool"), 2.5, 2),
    Row("floor_divide", np.floor_divide, ORDERED, 1.5, 2),
    Row("remainder", np.remainder, ORDERED, 0.5, 2),
    Row("fmod", np.fmod, ORDERED, 0, 2),
    Row("pow", integer_pow, NUMBERS, 4, 2),
    Row("negative", np.negative, NUMBERS),
    Row("positive", np.positive, NUMBERS),
    Row("square", lambda x: x * x, NUMBERS, 0.5),
    Row("reciprocal", lambda x: 1 / x, NUMBERS, 2.5),
    Row("abs", np.abs, (*NUMBERS, "bool")),
    Row("sign", lambda x: x / abs(x) if x.dtype.kind == "c" else np.sign(x), NUMBERS),
    Row("signbit", np.signbit, ORDERED),
    Row("copysign", np.copysign, REAL, 0, 2),
    Row("floor", keeping_integers(np.floor), ORDERED),
    Row("ceil", keeping_integers(np.ceil), ORDERED),
    Row("trunc", keeping_integers(np.trunc), ORDERED),
    Row("round", keeping_integers(np.rint), NUMBERS),
    Row("maximum", np.maximum, (*ORDERED, "bool"), 0, 2),
    Row("minimum", np.minimum, (*ORDERED, "bool"), 0, 2),
    Row("clip", lambda x, low, high: np.minimum(np.maximum(x, low), high), ORDERED, 0, 3),
    Row("where", np.where, (*NUMBERS, "bool"), 0, 3),
    Row("isnan", np.isnan, (*NUMBERS, "bool")),
    Row("isinf", np.isinf, (*NUMBERS, "bool")),
    Row("isfinite", np.isfinite, (*NUMBERS, "bool")),
    Row("equal", np.equal, (*NUMBERS, "bool"), 0, 2),
    Row("not_equal", np.not_equal, (*NUMBERS, "bool"), 0, 2),
    Row("less", np.less, (*ORDERED, "bool"), 0, 2),
    Row("less_equal", np.less_equal, (*ORDERED, "bool"), 0, 2),
    Row("greater", np.greater, (*ORDERED, "bool"), 0, 2),
    Row("greater_equal", np.greater_equal, (*ORDERED, "bool"), 0, 2),
    Row("logical_and", np.logical_and, ("bool", *NUMBERS), 0, 2),
    Row("logical_or", np.logical_or, ("bool", "float32"), 0, 2),
    Row("logical_xor", np.logical_xor, ("bool", "int64"), 0, 2),
    Row("logical_not", np.logical_not, ("bool", *NUMBERS)),
    Row("bitwise_and", np.bitwise_and, (*WHOLE, "bool"), 0, 2),
    Row("bitwise_or", np.bitwise_or, (*WHOLE, "bool"), 0, 2),
    Row("bitwise_xor", np.bitwise_xor, (*WHOLE, "bool"), 0, 2),
    Row("bitwise_invert", np.invert, (*WHOLE, "bool")),
    Row("bitwise_left_shift", np.left_shift, WHOLE, 0, 2),
    Row("bitwise_right_shift", np.right_shift, WHOLE, 0, 2),
    Row("sqrt", np.sqrt, INEXACT, 0.5),
    Row("rsqrt", lambda x: 1 / np.sqrt(x), INEXACT, 2),
    Row("hypot", np.hypot, REAL, 3, 2),
    Row("exp", np.exp, INEXACT, 2),
    Row("exp2", np.exp2, INEXACT, 2),
    Row("expm1", np.expm1, INEXACT, 2),
    Row("log", np.log, INEXACT, 1),
    Row("log2", np.log2, INEXACT, 1.5),
    Row("log10", np.log10, INEXACT, 2),
    Row("log1p", np.log1p, INEXACT, 1.5),
    Row("logaddexp", np.logaddexp, REAL, 2, 2, lambda a, b: 1 + abs(np.nan_to_num(np.maximum(a, b)))),
    Row("sin", np.sin, INEXACT, 2),
    Row("cos", np.cos, INEXACT, 2),
    Row("tan", np.tan, INEXACT, 4),
    Row("asin", np.arcsin, INEXACT, 4),
    Row("acos", np.arccos, INEXACT, 4),
    Row("atan", np.arctan, INEXACT, 3),
    Row("atan2", np.arctan2, REAL, 3, 2),
    Row("sinh", np.sinh, INEXACT, 4),
    Row("cosh", np.cosh, INEXACT, 4),
    Row("tanh", np.tanh, INEXACT, 2),
    Row("asinh", np.arcsinh, INEXACT, 3),
    Row("acosh", np.arccosh, INEXACT, 3),
    Row("atanh", np.arctanh, INEXACT, 3),
    Row("erf", np.vectorize(math.erf), REAL, 2),
    Row("erfc", erfc, REAL, 5),
    Row("real", np.real, ("complex64", "complex128", "float32", "int8")),
    Row("imag", np.imag, ("complex64", "complex128", "float32", "int8")),
    Row("conj", np.conj, ("complex64", "complex128", "float32", "int8")),
    Row("angle", np.angle, ("complex64", "complex128", *REAL), 0.5),
    Row("relu", lambda x: np.maximum(x, x.dtype.type(0)), ORDERED),
    Row("sigmoid", sigmoid, REAL, 3),
    Row("swish", lambda x: gated(x, sigmoid(x)), REAL, 4, 1, tail_scale(lambda x: abs(x) * sigmoid(x))),
    Row("softplus", lambda x: np.logaddexp(x, 0), REAL, 3),
    Row(
        "gelu",
        lambda x: gated(x, normal_cdf(x)),
        REAL,
        6,
        1,
        tail_scale(lambda x: abs(x) * normal_cdf(x) * normal_condition(x)),
    ),
    Row(
        "gelu",
        lambda x: gated(x, sigmoid(tanh_form(x))),
        REAL,
        4,
        scale=tail_scale(lambda x: abs(x) * sigmoid(tanh_form(x)) * tanh_form_condition(x)),
        kwargs={"approximate": "tanh"},
    ),
    Row("relu_backward", lambda grad, x: np.where(x <= 0, 0, grad), REAL, 0, 2),
    Row("sigmoid_backward", lambda grad, y: grad * (y * (1 - y)), REAL, 1.5, 2),
    Row("tanh_backward", lambda grad, y: grad * ((1 - y) * (1 + y)), REAL, 2, 2),
    Row(
        "swish_backward",
        lambda grad, x: grad * (sigmoid(x) + swish_slope(x)),
        REAL,
        5,
        2,
        tail_scale(lambda x: sigmoid(x) + abs(swish_slope(x))),
    ),
    Row(
        "gelu_backward",
        lambda grad, x: grad * (normal_cdf(x) + normal_slope(x)),
        REAL,
        6,
        2,
        tail_scale(lambda x: (normal_cdf(x) + abs(normal_slope(x))) * normal_condition(x)),
    ),
    Row(
        "gelu_backward",
        lambda grad, x: grad * (sigmoid(tanh_form(x)) + tanh_form_slope(x)),
        REAL,
        6,
        2,
        tail_scale(lambda x: (sigmoid(tanh_form(x)) + abs(tanh_form_slope(x))) * tanh_form_condition(x)),
        {"approximate": "tanh"},
    ),
]


def edge_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        return np.array([0, 1, 2, 3, 7, 8, 31, 32, 63, 64, -1, -2, -7, limits.min, min(limits.max, 2**63 - 1)]).astype(
            dtype
        )
    limits = np.finfo("float32" if dtype == "bfloat16" else dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny, 1e-9, 0.5, 1, 1.5, 2, 2.5, 3, 20, 88.5, 89, 100, 710, 740]
    sizes = np.array([*sizes, limits.max, np.inf], np.float64)
    return np.concatenate([sizes, -sizes, [np.nan]])


def spread(rng, count, dtype):
    """Values of ordinary size, of the size at which exp overflows, and of every size."""
    if dtype not in FLOATS:
        return np.concatenate([rng.integers(-9, 10, count), rng.integers(-(2**63), 2**63, count)]).astype(dtype)
    reach = {"float16": 16, "float64": 1024}.get(dtype, 128)
    third = 2 * count // 3
    anywhere = np.ldexp(rng.uniform(-1, 1, third), rng.integers(-reach - 8, reach, third))
    return np.concatenate([rng.normal(0, 2, third), rng.normal(0, reach / 3, third), anywhere])


def operand(dtype, position, operands):
    """Every pair of edge values meets in the first two operands, and then come random values."""
    edges = edge_values(dtype)
    paired = np.tile(edges, len(edges)) if position == 0 else np.repeat(edges, len(edges))
    fixed = edges if operands == 1 else np.roll(paired, 5 * (position == 2))
    return Input(len(fixed) + 1500, dtype, lambda rng, _: np.concatenate([fixed, spread(rng, 750, dtype)]))


def arguments(row, dtype):
    if dtype in COMPLEX:
        return [normal(301, dtype, std=1.5)] * row.operands
    if row.name.endswith("_backward") and row.name != "relu_backward":
        output = uniform(1501, dtype, low=-1 if row.name == "tanh_backward" else 0)
        second = operand(dtype, 1, 1) if row.scale else output
        return [normal(second.shape, dtype), second]
    return [operand(dtype, position, row.operands) for position in range(row.operands)]


def tolerance(row, dtype):
    if dtype in COMPLEX:
        exact = row.name in ("negative", "positive", "round", "where", "real", "imag", "conj")
        return Tolerance(0 if exact else 16 if row.name == "pow" else 6, why="a few real functions, against |result|")
    if row.scale and dtype in ("float16", "bfloat16") or row.name == "sigmoid" and dtype == "bfloat16":
        return Tolerance(128, row.scale, why="the exponential's argument may be rounded; far below a 16-bit ULP")
    return Tolerance(row.eps, row.scale, why="see Row")


def nextafter(dtype, x, toward):
    if dtype != "bfloat16":
        return np.nextafter(x.astype(dtype), toward.astype(dtype))
    bits = np.nextafter(np.float32(x), np.float32(toward)).view(np.uint32)
    outward = np.where(bits & 0xFFFF == 1, np.uint32(0xFFFF), np.uint32(0))
    return ((bits + outward) >> 16 << 16).view(np.float32)


def keeps_subnormals(info):
    return info.backend != "webgpu"


def cases():
    for row in ROWS:
        for dtype in row.dtypes:
            first = dtype == row.dtypes[0]
            yield Case(
                row.name, arguments(row, dtype), row.precisely, row.kwargs, tolerance(row, dtype), full=not first
            )

    few = Tolerance(4, why="a few roundings")
    x, y = normal((3, 1, 5)), normal((4, 5), layout="transposed")
    yield Case("add", [x, y], np.add)
    yield Case("subtract", [2, y], np.subtract, full=True)
    yield Case("multiply", [normal(()), normal((0, 3))], np.multiply)
    yield Case("exp", [normal(9, "int32")], np.exp, tolerance=few, full=True)
    yield Case("sqrt", [normal(9, "bool")], lambda x: np.sqrt(x.astype(float)), full=True)
    yield Case("where", [normal((4, 1), "bool"), y, -np.inf], np.where, full=True)
    yield Case("where", [normal(9, "bool"), 1.5, 0], np.where, full=True)
    for bounds in ({"min": -0.5}, {"max": 0.25}, {"min": -1, "max": 1}, {}):
        yield Case("clip", [y], lambda x, min=None, max=None: np.clip(x, min, max), bounds, full=True)
    for exponent in (2, 3, 0.5, -1, 0):
        yield Case("pow", [y, exponent], np.power, tolerance=few, full=True)
    yield Case("pow", [2, y], lambda a, b: 2.0**b, tolerance=few, full=True)
    yield Case("pow", [normal(9, "int64"), 3], np.power, full=True)
    for exponent in (2, -3, 0.5):
        yield Case(
            "pow", [normal(33, "complex64"), exponent], np.power, tolerance=Tolerance(6, why="products"), full=True
        )
    for dtype in REAL:
        pair = [operand(dtype, position, 2) for position in range(2)]
        yield Case(
            "nextafter", pair, functools.partial(nextafter, dtype), full=dtype != "float32", needs=keeps_subnormals
        )
    axpy = Tolerance(1, lambda a, x, y: abs(a * x) + abs(y), why="the product may be rounded")
    yield Case("axpy", [0.5, normal(5), y], lambda a, x, y: a * x + y, tolerance=axpy, mutates=[2])

    # Faults that users have met in other libraries.
    yield Case("tanh", [values([-100, 50, 1e4, 1e-9])], lambda _: np.float32([-1, 1, 1, 1e-9]), label="limits")
    yield Case(
        "gelu", [values([-12, 11, 60])], lambda _, approximate: np.array([-0.0, 11, 60]), {"approximate": "tanh"}
    )
    yield Case("abs", [values([3e25 + 4e25j, 3e-25 + 4e-25j], "complex64")], np.abs, tolerance=few, label="extreme")
    numerators, divisors = (
        values([1e25 + 2e25j, 1e-25 + 2e-25j], "complex64"),
        values([3e25 + 4e25j, 3e-25 + 4e-25j], "complex64"),
    )
    yield Case("divide", [numerators, divisors], lambda a, b: np.full(2, 0.44 + 0.08j), tolerance=few, label="extreme")
    largest = [values([3e38 + 3e38j, 3e38 + 3e38j], "complex64"), values([3e38 - 3e38j, 1 + 1j], "complex64")]
    yield Case("divide", largest, np.divide, tolerance=few, label="largest")
    yield Case("pow", [values([-3, -2, -9, 0]), values([2, 3, 0.5, 0])], lambda a, b: np.array([9, -8, np.nan, 1]))
