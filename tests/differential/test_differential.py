"""Seeded random calls against NumPy in float64, and random fused functions against the same calls made one by one.

A failure's name ends in its seed. `--draws N` runs N seeds on each device, and `--first-seed` says from which on.
"""

import operator
import zlib

import pytest

import warploom as wl
from harness import assert_close, integers, run_case
from harness.devices import SIMULATORS, chosen_devices, default_device
from harness.draws import FAMILIES, Draw
from harness.sample import is_software


def usual_draws(place):
    """The slower a compiler, the fewer."""
    if place in ("cpu", *SIMULATORS):
        return 360 if place == "cpu" else 96
    if is_software(("opencl", "vulkan"), place):
        return len(FAMILIES)
    return 24 if is_software("webgpu", place) else 48


def pytest_generate_tests(metafunc):
    option = metafunc.config.getoption
    rows = []
    for place in chosen_devices(metafunc.config):
        count = option("draws") or usual_draws(place) * (10 if option("full") else 1)
        count = count if metafunc.function is test_an_op_agrees_with_numpy else max(count // 4, 1)
        # Each device gets seeds of its own, which shows the shared plans more problems.
        first = option("first_seed") if option("first_seed") is not None else zlib.crc32(place.encode()) % 1000 * 1000
        rows += [(place, seed) for seed in range(first, first + count)]
    metafunc.parametrize(("place", "seed"), rows)


def test_an_op_agrees_with_numpy(place, seed):
    with default_device(wl.Device(place)) as device:
        case = FAMILIES[seed % len(FAMILIES)](Draw(seed, device.info.capabilities.float64))
        print(case)
        run_case(case, device)


# On small multiples of a half these never round, so contraction changes nothing.
UNARY = (operator.neg, abs, wl.floor, wl.sign, wl.square, wl.logical_not, wl.signbit)
BINARY = (operator.add, operator.sub, operator.mul, operator.lt, operator.eq, wl.maximum, wl.copysign, wl.logical_and)
EXACT_DTYPES = ("bool", "int8", "uint8", "int32", "uint32", "int64", "float32", "float64")
NUMBERS = (0, 1, 2, -3, 200, 0.5, -1.5, True)


def where(condition, a, b):
    """A float64 condition makes two numbers float64 in a separate call. Fused, they have no precision of their own."""
    return wl.where(condition != 0 if getattr(condition, "dtype", None) == wl.float64 else condition, a, b)


def random_function(draw, arguments, depth):
    """A function of a tuple of arguments, and its text."""
    if depth == 0:
        index = draw.below(arguments)
        return operator.itemgetter(index), f"x[{index}]"
    count = draw.pick(1, 2, 2, 2, 3)
    op = draw.pick(*{1: UNARY, 2: BINARY, 3: (where, wl.clip)}[count])
    parts = [random_function(draw, arguments, draw.pick(depth - 1, draw.below(depth))) for _ in range(count)]
    if count > 1 and draw.pick(False, True):
        literal = draw.pick(*NUMBERS)
        parts[draw.below(count)] = (lambda x: literal), repr(literal)
    return lambda x: op(*(part(x) for part, _ in parts)), f"{op.__name__}({', '.join(text for _, text in parts)})"


def test_a_fused_function_agrees_with_separate_calls(place, seed):
    with default_device(wl.Device(place)) as device:
        draw = Draw(seed, device.info.capabilities.float64)
        shape = draw.shape(min_ndim=1)
        inputs = [
            draw.seeded(integers(each, draw.dtype(EXACT_DTYPES), low=0, high=5))
            for each in (shape, draw.broadcastable(shape), draw.pick((), shape))
        ]
        arguments = [x.on(device) for x in inputs] + [draw.pick(*NUMBERS), draw.pick(*NUMBERS)]
        inner, text = random_function(draw, len(arguments), 3)
        print(text, *inputs, *arguments[3:])

        def function(*x):
            return inner(x) + x[0]

        try:
            want = function(*arguments)
        except wl.InvalidArgument:
            with pytest.raises(wl.InvalidArgument):
                wl.fuse(function)(*arguments)
            return
        got = wl.fuse(function)(*arguments)
        assert got.dtype == want.dtype
        assert_close(got, want)
