"""Random cases: each draws an op, dtypes, shapes, strides and values, with the case table's references and bounds."""

import dataclasses

import numpy as np

import warploom as wl
from cases import arrays, conv, elementwise, fft, matmul, pool, reduce, search, softmax

from .case import Case
from .inputs import (
    COMPLEX,
    DTYPES,
    FLOATS,
    INTEGERS,
    LAYOUTS,
    Input,
    integers,
    normal,
    random_shape,
    rounded,
    widened,
)
from .neighbors import METRICS

DISTINCT = tuple(layout for layout in LAYOUTS if layout != "broadcast")


class Draw:
    """The choices for one case, among the dtypes that a device has."""

    def __init__(self, seed, has_float64):
        self.rng = np.random.default_rng(seed)
        self._absent = () if has_float64 else ("float64", "complex128")

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def below(self, limit):
        return int(self.rng.integers(limit))

    def dtype(self, among=DTYPES):
        return self.pick(*(dtype for dtype in among if dtype not in self._absent))

    def length(self, most):
        """From 1 to `most`: small as often as large, and often beside a power of two."""
        length = int(most ** self.rng.random() + 0.5)
        return min(self.pick(length, max(2 ** length.bit_length() + self.pick(-1, 0, 1), 1)), most)

    def shape(self, min_ndim=0, empty=False):
        ragged = tuple(self.length(140) for _ in range(2))
        return self.pick(ragged, random_shape(self.rng, min_ndim=min_ndim, max_size=20_000, empty=empty))

    def layout(self, shape, among=LAYOUTS):
        return self.pick(self.pick(*among), tuple(self.rng.permutation(len(shape)).tolist()))

    def broadcastable(self, shape):
        narrowed = tuple(self.pick(1, length, length) for length in shape)
        return self.pick(shape, narrowed[self.below(len(shape)) if shape else 0 :])

    def seeded(self, x):
        return dataclasses.replace(x, layout=self.layout(x.shape), seed=self.below(2**20))

    def ordinary(self, shape, dtype):
        return self.seeded(normal(shape, dtype))

    def extreme(self, shape, dtype):
        """Values of every size, and a third of them zeros, subnormals, limits, infinities and NaN."""
        if dtype in COMPLEX:
            return self.seeded(normal(shape, dtype, std=1.5))

        def make(rng, shape):
            population = [elementwise.spread(rng, 300, dtype), rng.choice(elementwise.edge_values(dtype), 300)]
            return rng.choice(np.concatenate(population), shape)

        return self.seeded(Input(shape, dtype, make))

    def spiked(self, shape, dtype, spikes=(np.nan, np.inf, -np.inf)):
        """Ordinary reals with up to two spikes among them; integers, of 32 bits or more, far from zero."""
        if dtype in INTEGERS and np.iinfo(dtype).bits >= 32:
            low = self.pick(0, 2**30, min(2**40, np.iinfo(dtype).max - 9))
            return self.seeded(integers(shape, dtype, low=low, high=low + 9))
        chosen = [self.pick(*spikes) for _ in range(self.pick(0, 0, 1, 2))]
        if dtype not in FLOATS or 0 in shape:
            return self.ordinary(shape, dtype)

        def make(rng, shape):
            data = rng.normal(size=shape)
            data.flat[rng.integers(data.size, size=len(chosen))] = chosen
            return data

        return self.seeded(Input(shape, dtype, make))


def function_of_elements(draw):
    row = draw.pick(*(row for row in elementwise.ROWS if not row.name.endswith("_backward")))
    dtype = draw.dtype(row.dtypes)
    shape = draw.shape(min_ndim=1)
    operands = [draw.extreme(shape, dtype)]
    for _ in range(row.operands - 1):
        narrower = [other for other in row.dtypes if wl.promote_types(dtype, other) == dtype]
        other = draw.pick(dtype, draw.dtype(narrower)) if row.operands == 2 and dtype not in COMPLEX else dtype
        operands.append(draw.extreme(draw.broadcastable(shape), other))
    if row.operands == 2:
        numbers = (0.5, -0.0, -3, np.inf) if dtype in FLOATS else (2, 3) if dtype != "bool" else (True,)
        operands[1] = draw.pick(operands[1], operands[1], draw.pick(*numbers))
        operands = draw.pick(operands, operands[::-1])

    def reference(*operands, **_):
        # Promotion comes first, so an integer beside a real is rounded to what that is computed in.
        computed = "float32" if dtype in ("float16", "bfloat16") else dtype
        return row.precisely(*(widened(rounded(x, computed)) for x in np.broadcast_arrays(*operands)))

    case = Case(row.name, operands, reference, row.kwargs, elementwise.tolerance(row, dtype))
    # The first real operand need not be the widest.
    is_test = row.name.startswith(("is", "logical", "less", "greater", "signbit")) or row.name.endswith("equal")
    return dataclasses.replace(case, dtype=dtype) if dtype in FLOATS and not is_test else case


def cast(draw):
    source, target = draw.dtype(), draw.dtype()
    shape = draw.shape(empty=True)
    # What a real beyond an integer's range becomes is up to the device.
    truncates = source in FLOATS + COMPLEX and target in INTEGERS
    x = draw.seeded(integers(shape, source, high=120)) if truncates else draw.extreme(shape, source)
    return Case("astype", [x, target], arrays.cast_reference, dtype=target)


def transposition(draw):
    shape = (*draw.pick((), (2,)), *(draw.pick(32, 64, draw.length(200), 64 + draw.length(100)) for _ in range(2)))
    x = normal(shape, draw.dtype(), layout=(*range(len(shape) - 2), len(shape) - 1, len(shape) - 2))
    return Case("copy", [x], np.copy, dtype=x.dtype)


def rearrangement(draw):
    shape, dtype = draw.shape(min_ndim=1), draw.dtype()
    x, axis = draw.extreme(shape, dtype), draw.below(len(shape))
    others = (*shape[:axis], draw.length(40), *shape[axis + 1 :])

    def indices(of_shape):
        return draw.seeded(integers(of_shape, draw.pick("int32", "int64"), low=-shape[axis], high=shape[axis]))

    op, args, reference, kwargs = draw.pick(
        ("take", [x, indices((draw.length(40),))], np.take, {"axis": axis}),
        ("take_along_axis", [x, indices(others)], np.take_along_axis, {"axis": axis}),
        ("concat", [[x, draw.extreme(others, dtype)]], np.concatenate, {"axis": axis}),
        ("stack", [[x, draw.extreme(shape, dtype)]], np.stack, {"axis": axis}),
        ("pad", [x, draw.below(4)], np.pad, {"mode": draw.pick("constant", "edge", "reflect", "symmetric", "wrap")}),
    )
    return Case(op, args, reference, kwargs, dtype=dtype)


def reduction(draw):
    op = draw.pick(*reduce.REDUCTIONS)
    dtype = draw.dtype([dtype for dtype in DTYPES if op not in reduce.ORDERED or dtype not in COMPLEX])
    shape = draw.shape()
    axes = tuple(axis for axis in range(len(shape)) if draw.pick(False, True))
    options = {"axis": axes or None, "keepdims": draw.pick(False, True)}
    if op == "norm":
        options["ord"] = draw.pick(1, 2, np.inf)
    return reduce.case(op, draw.spiked(shape, dtype), **options)


def product(draw):
    m, n, k = (draw.length(150) for _ in range(3))
    dtype, batch = draw.dtype(DTYPES[1:]), draw.pick((), (), (3,), (2, 2))
    a, b = draw.ordinary((*batch, m, k), dtype), draw.ordinary((*draw.broadcastable(batch), k, n), dtype)
    return Case("matmul", [a, b], matmul.matmul, tolerance=matmul.SUM)


def normalization(draw):
    shape = draw.shape(min_ndim=1)
    op = draw.pick(*softmax.OPS)
    return softmax.case(op, shape, draw.dtype(FLOATS), draw.below(len(shape)), draw.layout(shape))


def transform(draw):
    name = draw.pick("fft", "ifft", "rfft", "irfft", "fft2", "rfft2")
    shape = (draw.length(12), draw.length(100 if name.endswith("2") else 1100) + 1)
    dtype = draw.dtype(("float16", "float32", "float64", "int16", *COMPLEX * (name[0] != "r")))
    options = {} if name.endswith("2") else {"n": draw.pick(None, draw.length(300) + 1)}
    return fft.transform(name, draw.ordinary(shape, dtype), norm=draw.pick("backward", "ortho"), **options)


def window(draw):
    size, groups = draw.pick(1, 2, 3, 3, 5), draw.pick(1, 1, 2)
    shape = (draw.length(3), groups * draw.length(20), *(size + draw.length(24) for _ in range(draw.pick(1, 2, 2))))
    dtype, layout = draw.dtype(FLOATS), draw.layout(shape, DISTINCT)
    options = {"stride": draw.pick(1, 1, 2, 3), "padding": draw.below(size // 2 + 1)}
    if draw.pick(False, False, True):
        return pool.case(draw.pick(*pool.OPS), shape, size, dtype, layout, **options)
    filters = groups * draw.length(20)
    return conv.case(draw.pick(*conv.PASSES), shape, filters, size, dtype, layout, groups=groups, **options)


def selection(draw):
    if draw.pick(False, True):
        shape = (draw.length(20), draw.length(70))
        layout = draw.layout(shape, DISTINCT)
        return search.pairwise_case(shape, draw.length(300), draw.pick(*METRICS), draw.dtype(FLOATS), layout=layout)
    shape, dtype = draw.shape(min_ndim=1), draw.dtype(("bool", *INTEGERS, *FLOATS))
    axis = draw.below(len(shape))
    options = {"k": draw.length(shape[axis]), "axis": axis, "largest": draw.pick(False, True)}
    return Case("topk", [draw.spiked(shape, dtype)], search.topk, options, dtype=(dtype, "int64"))


# Seeds take these in turn, so that a few dozen reach them all.
FAMILIES = (
    function_of_elements,
    reduction,
    transposition,
    product,
    function_of_elements,
    normalization,
    cast,
    transform,
    reduction,
    window,
    rearrangement,
    selection,
)
