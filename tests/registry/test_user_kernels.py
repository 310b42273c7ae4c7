import contextlib
import sys

import numpy as np
import pytest

import warploom as wl
from harness.programs import run

LEAKY = {
    "cuda": """
extern "C" __global__ void leaky(const float* x, float* y, float slope, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i] > 0 ? x[i] : slope * x[i];
}""",
    "opencl": """
kernel void leaky(global const float* x, global float* y, float slope, int n) {
  const int i = get_global_id(0);
  if (i < n) y[i] = x[i] > 0 ? x[i] : slope * x[i];
}""",
    "wgsl": """
struct Numbers { slope: f32, n: i32 }
@group(0) @binding(0) var<uniform> numbers: Numbers;
@group(0) @binding(1) var<storage, read> x: array<f32>;
@group(0) @binding(2) var<storage, read_write> y: array<f32>;
@compute @workgroup_size(256)
fn leaky(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) grid: vec3u) {
  let i = i32(id.y * grid.x * 256 + id.x);
  if (i < numbers.n) { y[i] = select(numbers.slope * x[i], x[i], x[i] > 0); }
}""",
}
leaky = wl.SourceKernel("leaky", LEAKY)
X = np.arange(-300, 300, dtype=np.float32).reshape(20, 30)


def expected(x, slope=0.5):
    return np.where(x > 0, x, slope * x).tolist()


@pytest.fixture
def compiler(device):
    """A device that compiles source."""
    if not leaky.supports(device):
        pytest.skip("cpu compiles no source")
    return device


@contextlib.contextmanager
def variant(op, function, **options):
    wl.registry.add(function, name="mine", variant_of=op, **options)
    try:
        yield
    finally:
        wl.registry.remove_variant(op, "mine")


def test_reals_may_be_passed_as_double(device):
    sources = {target: LEAKY[target].replace("float", "double") for target in ("cuda", "opencl")}
    precise = wl.SourceKernel("leaky", sources, dtype="float64", scalar_dtype="float64")
    with pytest.raises(wl.InvalidArgument, match="wgsl source cannot take float64"):
        wl.SourceKernel("leaky", LEAKY, scalar_dtype="float64")
    if precise.supports(device) and device.info.capabilities.float64:
        assert precise(wl.asarray([-1, 2], dtype="float64"), 0.1).tolist() == [-0.1, 2]


def test_the_elementwise_call_takes_any_view(compiler):
    x = wl.asarray(X)
    for view in (lambda a: a, lambda a: a.T, lambda a: a[7:], lambda a: a[::-2, 1::3], lambda a: a[:0]):
        assert leaky(view(x), 0.5).tolist() == expected(view(X))


def test_launch_writes_only_its_output_and_may_read_it(compiler):
    for rows in (np.s_[:], np.s_[3:6], np.s_[::2]):
        x, wanted = wl.asarray(X, copy=True), X.copy()
        wanted[rows] = expected(X[rows])
        leaky.launch(3, [x[rows]], [x[rows]], [0.5, X[rows].size])
        assert x.tolist() == wanted.tolist()


def test_a_source_kernel_can_be_captured(compiler):
    x, y = wl.zeros(X.shape), wl.zeros(X.shape)
    graph = wl.capture(lambda: leaky.launch(3, [x], [y], [0.5, X.size]))
    x[...] = wl.asarray(X)
    graph()
    assert y.tolist() == expected(X)


def test_a_compile_error_shows_the_line_and_leaves_the_device_usable(compiler):
    broken = wl.SourceKernel("leaky", {target: text.replace("* x[i]", "* oops") for target, text in LEAKY.items()})
    x = wl.asarray(X)
    for _ in range(2):
        with pytest.raises(
            wl.CompileError, match=r"leaky: the kernel did not compile(.|\n)*\n> +\d+ \|.*oops"
        ) as caught:
            broken(x, 0.5)
        assert "oops" in caught.value.log and "oops" in caught.value.source
    assert leaky(x, 0.5).tolist() == expected(X)
    assert (x + 1).tolist() == (X + 1).tolist()


def test_source_kernels_say_what_is_wrong():
    with pytest.raises(wl.InvalidArgument, match="'glsl' is not a target"):
        wl.SourceKernel("leaky", {"glsl": "leaky"})
    with pytest.raises(wl.InvalidArgument, match="no entry point named tight"):
        wl.SourceKernel("tight", LEAKY)
    with pytest.raises(wl.Unsupported, match="leaky: there is no source for cpu"):
        leaky(wl.ones(3, device="cpu"), 0.5)
    with pytest.raises(wl.InvalidArgument, match=r"float32 arrays of one shape.*int32"):
        leaky(wl.ones(3, dtype=wl.int32, device="cpu"), 0.5)


def test_a_source_kernel_as_a_variant(compiler):
    # Wrong on purpose, so that the result shows which ran.
    sources = {target: text.replace(" float slope,", "").replace("slope: f32, ", "") for target, text in LEAKY.items()}
    sources = {
        target: text.replace("numbers.slope", "0.5").replace("slope", "0.5f") for target, text in sources.items()
    }
    x = wl.asarray(X)
    with variant("relu", wl.SourceKernel("leaky", sources)):
        assert wl.relu(x).tolist() == expected(X)
        assert wl.relu(x.astype(wl.float16)).tolist() == expected(X, 0)
        assert wl.relu(x.to("cpu")).tolist() == expected(X, 0)
        assert wl.registry.get("relu").source("wgsl").endswith(sources["wgsl"])
    assert wl.relu(x).tolist() == expected(X, 0)


def test_a_variant_takes_the_calls_that_it_accepts():
    x, out = wl.ones((2, 4), device="cpu"), wl.zeros((2, 4), device="cpu")
    with variant("softmax", lambda x, axis: wl.softmax(x, axis) * 2, accepts=lambda x, axis: axis == 0):
        assert wl.softmax(x)[0, 0].item() == 0.25
        assert wl.softmax(x, 0, out=out) is out and out[0, 0].item() == 1
        choice = wl.explain(wl.softmax, x, 0).choices[0]
        assert (choice.name, choice.value, choice.candidates) == ("softmax.variant", "mine", ["mine", "builtin"])
        with wl.forced_plan({"softmax.variant": "builtin"}):
            assert wl.softmax(x, 0)[0, 0].item() == 0.5
        with pytest.raises(wl.InvalidArgument, match=r"but out is float32 \[3\]"):
            wl.softmax(x, 0, out=wl.zeros(3, device="cpu"))


def test_a_variant_that_fails_leaves_the_op_usable():
    x = wl.ones(3, device="cpu")
    for function, error in [
        (lambda x: 1 / 0, ZeroDivisionError),
        (lambda x: None, TypeError),
        (lambda x: (x, x), wl.Error),
    ]:
        with variant("negative", function):
            for _ in range(2):
                with pytest.raises(error):
                    wl.negative(x)
    assert wl.negative(x).tolist() == [-1] * 3
    with pytest.raises(wl.KernelNotFound, match="no variant named 'mine'"):
        wl.registry.remove_variant("negative", "mine")


def test_new_ops():
    """In a process of its own, since an op is added for good."""
    script = f"""
import pytest, warploom as wl
def bounds(x, margin):
    "The least and the greatest."
    return wl.min(x) - margin, wl.max(x) + margin
op = wl.registry.add(bounds, signature="x: array, margin: float = 1 -> low, high", example="x=1000")
assert wl.registry.get("bounds")([1.0, 5.0]).high.item() == 6 and op.summary == bounds.__doc__
assert "@compute" in op.source("wgsl")
with pytest.raises(wl.InvalidArgument, match="already an op named 'bounds'"):
    wl.registry.add(bounds)
op = wl.registry.add(wl.SourceKernel("leaky", {LEAKY!r}), signature="x: array, slope: float = 1")
assert op.metadata.workgroup_size == 256 and "no source" in op.metadata.targets["metal"].unsupported
assert "__global__" in op.source("hip")
assert [a.dtype for a in op.specialize(slope=2).plan().launches[0].arguments[2:]] == [wl.float32, wl.int32]
"""
    run(sys.executable, "-c", script, WARPLOOM_DEVICE="cpu")
