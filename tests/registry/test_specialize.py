import pytest

import warploom as wl

TARGETS = {
    "cuda": "__global__",
    "hip": "__global__",
    "opencl": "kernel ",
    "wgsl": "@compute",
    "metal": "metal_stdlib",
    "vulkan": "OpEntryPoint",
}
get = wl.registry.get


@pytest.mark.parametrize("name", wl.registry.names())
def test_every_op_prints_for_every_target(name):
    for target, mark in TARGETS.items():
        source = get(name).source(target)
        assert source.startswith((f"// {name}", f"; {name}"))
        assert (mark in source and " Launch 1 of" in source) or "launches no kernel" in source


def test_the_header_gives_each_argument_its_value():
    kernels = get("multiply").specialize(dtype="float16", shapes=[(3, 1001)], b=0.1)
    (launch,) = kernels.plan("opencl").launches
    head = launch.source.partition("\n\n")[0]
    assert head.startswith(
        f"// multiply(a=float16[3, 1001], b=0.1)\n// Launch 1 of 1. Workgroups: {launch.workgroups}."
    )
    assert head.count(" = ") == len(launch.arguments)
    assert "= 3003\n" in head + "\n" and "array, written = result" in head
    assert "a: 6144 bytes; holds the argument, float16 [3, 1001]" in head


def test_the_header_gives_a_seed_of_64_bits_without_a_sign():
    seed = 2**64 - 1
    assert f"seed={seed})" in wl.registry.get("random.uniform").specialize(seed=seed).source("wgsl")


def test_source_is_the_same_whatever_ran_before():
    first = get("fft.fft").specialize(shapes=[(4, 1009)]).source("wgsl")
    assert "values that the library works out" in first
    assert get("fft.fft").specialize(shapes=[(4, 1009)]).source("wgsl") == first


def test_what_is_left_out_follows_the_example():
    def call(name, **problem):
        return get(name).specialize(**problem).source("wgsl").partition("\n")[0]

    assert call("add", shapes=[(5, 7)]) == "// add(a=float32[5, 7], b=float32[5, 7])"
    assert call("gemm", shapes=[(8, 4), (4, 6)]) == "// gemm(a=float32[8, 4], b=float32[4, 6])"
    assert call("gemm", shapes=["8x4", "4x6"], bias=6).endswith("bias=float32[6])")
    assert call("cross_entropy", dtype="bf16", shapes=[(9, 5), 9]).endswith("(logits=bfloat16[9, 5], labels=int32[9])")
    assert call("ones", dtype=wl.int8, shape=(2, 3)) == "// ones(shape=(2, 3), dtype=int8)"


def test_can_specialize():
    assert get("matmul").can_specialize(dtype="float64", shapes=[(3, 4), (4, 5)])
    assert not get("matmul").can_specialize(dtype="float64", target="wgsl")
    assert not get("matmul").can_specialize(shapes=[(3, 4), (5, 6)])
    assert not get("softmax").can_specialize(dtype="int32")
    assert not get("softmax").can_specialize(axis=2)


@pytest.mark.parametrize(
    ("problem", "error", "message"),
    [
        ({"dtype": "int32"}, wl.Unsupported, "floating point"),
        ({"shapes": [3, 3]}, wl.InvalidArgument, "one array too many"),
        ({"shapes": [1.5]}, TypeError, "a shape is"),
        ({"dim": 0}, wl.InvalidArgument, "no parameter 'dim'"),
        ({"axis": "last"}, TypeError, "axis"),
        ({"target": "fortran"}, wl.InvalidArgument, "fortran"),
    ],
)
def test_specialize_says_what_is_wrong(problem, error, message):
    with pytest.raises(error, match=message):
        get("softmax").specialize(**problem)


def test_metadata():
    metadata = get("matmul").specialize(dtype="bfloat16").metadata
    assert metadata.bound == "compute" and metadata.uses_tensor_cores and metadata.shared_bytes > 0
    assert list(metadata.targets) == list(TARGETS)
    portable = metadata.targets["wgsl"]
    assert not portable.uses_tensor_cores and portable.workgroup_size <= 256 and portable.shared_bytes <= 16384
    assert get("relu").metadata.bound == "memory"
    assert "float64" in get("relu").specialize(dtype="float64").metadata.targets["metal"].unsupported


def test_explain_gives_the_plan_and_runs_nothing(device):
    x, y = wl.ones(1000), wl.zeros(1000)
    plan = wl.explain(wl.axpy, 2.0, x, y)
    assert not y.numpy().any()
    assert str(plan) == str(wl.explain("axpy", 2.0, x, y=y)) == str(wl.observe_plan(lambda: wl.axpy(2.0, x, y)))
    assert "elementwise = " in str(plan) and "launch axpy" in str(plan)
