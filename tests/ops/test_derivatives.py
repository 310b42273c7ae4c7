"""`vjp` and `jvp` of fused functions, against PyTorch in float64."""

import numpy as np
import pytest

import warploom as wl
from harness import Tolerance, assert_close, skip_unless

torch = pytest.importorskip("torch")
functional = torch.nn.functional

# Our ops where PyTorch has another name, or none.
IN_TORCH = {
    "scale": torch.mul,
    "floor_divide": lambda a, b: torch.floor(a / b),
    "round": lambda x: 0 * x,
    "swish": functional.silu,
    "softplus": functional.softplus,
    "gelu": functional.gelu,
    "imag": lambda z: z.imag if z.is_complex() else 0 * z,
    "conj": lambda z: z.conj().resolve_conj(),
    "where": lambda c, a, b: torch.where(c != 0, a, b),
    "relu_backward": lambda grad, x: torch.ops.aten.threshold_backward(grad, x, 0),
    "swish_backward": lambda grad, x: grad * torch.sigmoid(x) * (1 + x * torch.sigmoid(-x)),
    "gelu_backward": torch.ops.aten.gelu_backward,
    "sigmoid_backward": torch.ops.aten.sigmoid_backward,
    "tanh_backward": torch.ops.aten.tanh_backward,
    "max": torch.amax,
    "min": torch.amin,
    "norm": torch.linalg.vector_norm,
    "var": lambda x, **axes: torch.var(x, correction=0, **axes),
    "std": lambda x, **axes: torch.std(x, correction=0, **axes),
}


class Torch:
    """Stands in for `wl`."""

    def __getattr__(self, name):
        function = IN_TORCH.get(name) or getattr(torch, name)
        names = {"axis": "dim", "keepdims": "keepdim"}
        return lambda *args, **settings: function(*args, **{names.get(k, k): v for k, v in settings.items()})


def several(result):
    return result if isinstance(result, tuple) else (result,)


def assert_derivatives(function, arguments, eps=32, seed=0):
    """`function(xp, *arrays)`, of NumPy arrays: its gradients, and its tangents by <cotangent, J t> = <gradient, t>."""
    rng = np.random.default_rng(seed)

    def like(x):
        parts = rng.normal(size=(2, *x.shape))
        return np.asarray(parts[0] + 1j * parts[1] if "complex" in str(x.dtype) else parts[0]).astype(str(x.dtype))

    def wide(x):
        return torch.from_numpy(np.asarray(x).astype(np.result_type(x, np.float64)))

    def dot(xs, ys):
        return [(np.conj(wide(x).numpy()) * np.asarray(y)).real.ravel() for x, y in zip(xs, ys, strict=True)]

    fused, arrays = wl.fuse(lambda *x: function(wl, *x)), [wl.asarray(x) for x in arguments]
    cotangents, tangents = [like(y) for y in several(fused(*arrays))], [like(x) for x in arguments]
    leaves = [wide(x).requires_grad_() for x in arguments]
    loss = sum((y * wide(c).conj()).real.sum() for y, c in zip(several(function(Torch(), *leaves)), cotangents))
    wanted = [want.numpy(force=True) for want in torch.autograd.grad(loss, leaves, materialize_grads=True)]
    scale = max(1, *(abs(want[np.isfinite(want)]).max(initial=0) for want in wanted))
    tolerance = Tolerance(eps, scale=scale, why="a chain of roundings, of terms as large as the largest gradient")
    for x, got, want in zip(arrays, fused.vjp(tuple(cotangents), *arrays), wanted, strict=True):
        assert got.dtype == x.dtype
        assert_close(got, want, tolerance, "a gradient")
    forward = np.concatenate(dot(cotangents, several(fused.jvp(tuple(tangents), *arrays))))
    reverse = np.concatenate(dot(tangents, wanted))
    assert abs(forward.sum() - reverse.sum()) <= eps * 2**-23 * scale * np.sqrt(forward.size + reverse.size)


def differentiable_ops(dtype):
    """Each elementwise op that makes floats of this dtype, with its number of operands."""
    for name in wl.registry.names():
        operands = sum(parameter.kind == "operand" for parameter in wl.registry.get(name).parameters)
        try:
            traced = wl.fuse(lambda x: getattr(wl, name)(*[x] * operands))  # noqa: B023
            result = traced(wl.empty((1,), dtype=dtype, device=wl.offline_device("opencl")))
        except (wl.Error, AttributeError, TypeError):
            continue
        if str(result.dtype).startswith(("float", "complex")) and name != "nextafter":
            yield pytest.param(name, operands, dtype, id=f"{name}-{dtype}")


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
@pytest.mark.parametrize(
    ("name", "operands", "dtype"), [*differentiable_ops("float32"), *differentiable_ops("complex64")]
)
def test_every_elementwise_op(device, name, operands, dtype):
    rng = np.random.default_rng(1)
    parts = rng.uniform(0.15, 0.9, (2, operands, 50)) + (name == "acosh")
    if not name.startswith(("log", "sqrt", "rsqrt", "pow", "acosh")):
        parts *= rng.choice([-1, 1], parts.shape)
    arguments = (parts[0] + 1j * parts[1] if dtype == "complex64" else parts[0]).astype(dtype)
    theirs = "sgn" if name == "sign" else name
    assert_derivatives(lambda xp, *x: getattr(xp, name if xp is wl else theirs)(*x), list(arguments))


@pytest.mark.parametrize(
    "function",
    [
        lambda xp, a, b: (abs(a), xp.relu(a), xp.sign(a), xp.copysign(a, b), abs(a + 1j * b)),
        lambda xp, a, b: (xp.maximum(a, b), xp.minimum(a, b), xp.clip(a, -1, 1), xp.clip(a, b, b + 1)),
        lambda xp, a, b: (a**2, a**0, (a * a) ** (b * b), 2**a, (a + 3) ** -0.5),
        lambda xp, a, b: (xp.max(a, axis=0), xp.min(b, axis=0), xp.norm(a * b, axis=0), xp.std(b, axis=0)),
        lambda xp, a, b: (xp.prod(a, axis=0), xp.prod(b, axis=0), xp.prod(b + 0.5, axis=0)),
        lambda xp, a, b: (xp.gelu(a, approximate="tanh"), xp.gelu_backward(a, b, approximate="tanh")),
    ],
)
def test_kinks_and_ties(device, function):
    b, a = np.meshgrid(*[np.array([-1, 0, 1, 1, 2], np.float32)] * 2)
    assert_derivatives(function, [np.minimum(a, 1), b])


UNARY = ("tanh", "sigmoid", "sin", "gelu", "swish", "softplus", "relu", "abs", "erf", "atan")
BINARY = ("add", "subtract", "multiply", "maximum", "logaddexp")
REDUCTIONS = ("sum", "mean", "max", "min", "logsumexp", "var", "std", "norm")


def random_function(rng, axis):
    """Of x, then any other arrays that broadcast. Reductions take values of x's shape, and come back near 1."""
    steps = [(rng.choice(3), rng.integers(1 << 20, size=3)) for _ in range(rng.integers(4, 9))]
    ending = rng.choice(3)

    def function(xp, x, *others):
        whole, values = x, [x, *others]
        for kind, (op, a, b) in [*steps[:2], (2, steps[0][1]), *steps[2:]]:
            left, right = values[-1 - a % 2], values[b % len(values)]
            if kind == 0:
                values.append(getattr(xp, UNARY[op % len(UNARY)])(left))
            elif kind == 1:
                values.append(getattr(xp, BINARY[op % len(BINARY)])(left, right))
            else:
                line = getattr(xp, REDUCTIONS[op % len(REDUCTIONS)])(whole + left, axis=axis, keepdims=True)
                values.append(line / (1 + abs(line)))
                whole = xp.sin(whole + values[-1]) + right
        result = whole * values[-1]
        return [result, xp.mean(result, axis=axis), (result, xp.logsumexp(whole, axis=axis, keepdims=True))][ending]

    return function


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(6, 150))])
def test_random_functions_match_separate_calls_and_pytorch(device, seed):
    if seed >= 2 and device.backend != "cpu":
        pytest.skip("drivers take a sample")
    rng = np.random.default_rng(seed)
    shape = tuple(rng.permutation([rng.choice([2, 5]), rng.choice([1, 3, 8]), rng.choice([7, 64, 260, 1031])]))
    axis = [-1, -1, 0, 1, (0, 2), (1, 2), (0, 1, 2)][rng.choice(7)]
    axis = (1, 2) if axis in (-1, 1) and shape[axis] == 1 else (0, 1) if axis == 0 and shape[0] == 1 else axis
    shapes = [shape, *(tuple(np.where(rng.random(3) < 0.6, shape, 1))[rng.choice(3) :] for _ in range(2))]
    arguments = [np.asarray(rng.normal(size=each), np.float32, order=rng.choice(["C", "F"])) for each in shapes]
    function, arrays = random_function(rng, axis), [wl.asarray(x) for x in arguments]
    with wl.forced_plan({"fuse": "portable"} if seed % 3 == 2 else {}):
        results = wl.fuse(lambda *x: function(wl, *x))(*arrays)
        for got, want in zip(several(results), several(function(wl, *arrays)), strict=True):
            assert_close(got, want, Tolerance(64, scale="max", why="sums in another order, through a dozen ops"))
        assert_derivatives(function, arguments, eps=256, seed=seed)


def test_the_gradient_of_an_argument_that_lacks_axes_of_length_one(device):
    scaled_sum = wl.fuse(lambda x, w: wl.sum(x, axis=1, keepdims=True) * w)
    (gradient,) = scaled_sum.vjp(wl.ones((1, 1, 7)), wl.ones((1, 5, 7)), wl.ones(7), argnums=1)
    assert gradient.tolist() == [5] * 7


def test_a_gradient_is_one_kernel_and_a_sum_for_each_broadcast_argument(device):
    norm = wl.fuse(lambda x, w, eps: x * wl.rsqrt(wl.mean(x * x, axis=-1, keepdims=True) + eps) * w)
    x, w = wl.ones((4, 96)), wl.ones((96,))
    launches = [wl.observe_plan(lambda: norm.vjp(x, x, w, 0.5, argnums=n)).launches for n in (0, (0, 1))]  # noqa: B023
    assert list(map(len, launches)) == [1, 2]


@pytest.mark.parametrize("variant", ["registers", "portable"])
def test_an_extreme_keeps_its_gradient_where_launches_round_differently(device, variant):
    arguments = [np.random.default_rng(i).normal(size=shape).astype(np.float32) for i, shape in enumerate([(90, 9), 9])]

    def function(xp, x, w):
        product = x * w
        return xp.max(product + w, axis=1, keepdims=True) * product

    with wl.forced_plan({"fuse": variant}):
        assert_derivatives(function, arguments)


@pytest.mark.parametrize("variant", ["registers", "portable"])
@pytest.mark.parametrize("step", ["positive", "exp", "gelu"])
def test_a_tie_stays_one_in_every_launch(device, variant, step):
    """The product has one use in some launches and two in others, which invites different contractions."""
    x = np.repeat(np.random.default_rng(0).normal(size=(100, 1)), 8, axis=1).astype(np.float32)

    def function(xp, x, w):
        product = getattr(xp, step)(x * w)
        return xp.max(product + w, axis=1, keepdims=True) * product

    with wl.forced_plan({"fuse": variant}):
        assert_derivatives(function, [x, np.full(8, 0.7, np.float32)])


def test_a_maximum_of_nan_passes_its_gradient_to_the_nan(device):
    assert wl.fuse(wl.max).vjp(1, wl.asarray([1, wl.nan, 2]))[0].tolist() == [0, 1, 0]


def test_arguments_beside_dropped_axes(device):
    x, target = np.random.default_rng(0).normal(size=(2, 4, 4)).astype(np.float32)
    assert_derivatives(lambda xp, x, t: (xp.logsumexp(x, axis=-1) - t) ** 2, [x, target[0]])


def test_only_floating_arrays_have_gradients(device):
    f = wl.fuse(lambda count, x, scale, unused: (count * x.astype("float16") * scale, x > 0, x * x))
    arguments = wl.asarray([2, 3]), wl.asarray([1.0, 5], dtype="bfloat16"), 0.5, wl.ones(())
    dx, unused = f.vjp((4, None, None), *arguments)
    assert (dx.dtype, dx.tolist(), unused.shape, unused.item()) == ("bfloat16", [4, 6], (), 0)
    assert [y.tolist() for y in f.jvp((1, None), *arguments)] == [[1, 1.5], [False, False], [2, 10]]


def test_a_sum_over_nothing_has_gradient_zero(device):
    dx, dw = wl.fuse(lambda x, w: wl.sum(x * w, axis=1)).vjp(1, wl.ones((0, 2)), wl.ones((2,)))
    assert (dx.shape, dw.tolist()) == ((0, 2), [0, 0])


def test_float64_keeps_its_digits(device):
    skip_unless(device, "float64")
    (dx,) = wl.fuse(lambda x, a: wl.exp(a * x)).vjp(0.3, wl.ones((1,), dtype="float64"), 0.1)
    assert_close(dx, np.array([0.03 * np.exp(0.1)]), Tolerance(4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f, x: f.vjp(x, x, 2), r"cotangent must be a number or have the shape \[2\].*got \[2, 3\]"),
        (lambda f, x: f.vjp((1, 1), x, 2), "a cotangent for each of the 1 results; got 2"),
        (lambda f, x: f.vjp(1, x, 2, argnums=1), "argnums must name floating-point array arguments"),
        (lambda f, x: f.jvp((x, x), x, 2), "a tangent for each of the 1 floating-point array arguments; got 2"),
    ],
)
def test_bad_changes_are_named(device, call, message):
    with pytest.raises(wl.InvalidArgument, match=message):
        call(wl.fuse(lambda x, a: wl.sum(x * a, axis=1)), wl.ones((2, 3)))
