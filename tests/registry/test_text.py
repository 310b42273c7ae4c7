"""Text from users: it is read as they type it, and stays text in generated source."""

import json
import re
import sys

import pytest

import warploom as wl
from harness.programs import run

TARGETS = ["cuda", "hip", "opencl", "wgsl", "metal", "vulkan"]


def first_line(op="negative", **problem):
    return wl.registry.get(op).specialize(**problem).source("opencl").splitlines()[0]


@pytest.mark.parametrize(
    "shape", ["30x400", "30X400", " 30 x 400 ", "30×400", "30*400", "30,400", "(30, 400)", "[30 400]"]
)
def test_shapes(shape):
    assert first_line(shapes=[shape + ": FP16"]) == "// negative(x=float16[30, 400])"


@pytest.mark.parametrize(("shape", "lengths"), [("(30,)", "30"), ("()", ""), ("", ""), ("0x10", "0, 10")])
def test_short_shapes(shape, lengths):
    assert first_line("sum", shapes=[shape]) == f"// sum(x=float32[{lengths}])"


@pytest.mark.parametrize("shape", ["4,096", "1 000", "1,500x2", "4.096", "30x", "30xx4", "-3", "4k", "1e3", "9" * 20])
def test_doubtful_shapes_are_refused(shape):
    with pytest.raises(wl.InvalidArgument, match=f'a shape looks like .*"{shape}"'):
        first_line(shapes=[shape])


@pytest.mark.parametrize("name", ["Float16", " f16 ", "FP16", "half", "torch.float16", "np.float16", "numpy.half"])
def test_dtypes(name):
    assert wl.empty(1, dtype=name, device="cpu").dtype == wl.float16


@pytest.mark.parametrize("name", ["float", "int", "f8"])
def test_dtypes_of_doubtful_width_are_refused(name):
    with pytest.raises(wl.InvalidArgument, match=f"'{name}' is not a dtype"):
        first_line(shapes=[f"3:{name}"])


def test_devices_and_targets():
    assert {str(wl.Device(name)) for name in ["CPU", " cpu\n", "Cpu : 0"]} == {"cpu"}
    assert wl.offline_device("CUDA: SM_80") == wl.offline_device("cuda:sm_80")
    assert wl.offline_device("WebGPU") == wl.offline_device("wgsl")
    for target in ["hip:gfx90a -DX", "hip:gfx90a/../x", "cuda:sm_80\n#error"]:
        with pytest.raises(wl.InvalidArgument, match="is not an architecture"):
            wl.offline_device(target)


AWKWARD = [
    "a\nMARK",
    "a\rMARK",
    "a\u2028MARK",
    "*/ MARK /*",
    "a\" MARK '",
    "a\\",
    "a??/",
    "größe",
    "{}%s",
    "9",
    "a" * 999,
]
KEYWORDS = ["int", "kernel", "global", "fn", "let", "device", "__shared__", "main", "_", ""]


def code_of(source):
    """Without comments, which must be plain lines that no dialect continues."""
    assert re.fullmatch(r"[ -~\n]*", source) and not re.search(r"(\\|\?\?/)\n", source)
    return [line for line in source.splitlines() if not line.startswith(("//", "; "))]


def result_of(program):
    """In a process of its own, since an op cannot be taken out of the registry again."""
    return json.loads(
        run(sys.executable, "-c", f"import json, warploom as wl{program}print(json.dumps(result))").stdout
    )


def test_an_ops_names_and_strings_stay_in_comments():
    plain, *awkward, idle = result_of(f"""
result = []
for text in {["plain", *AWKWARD]!a}:
    op = wl.registry.add(lambda x, note: wl.negative(x), name=text, signature=text + ": array, note: str -> " + text)
    result.append([op.specialize(shapes=[8], note=text).source(target) for target in {TARGETS}])
result.append(wl.registry.add(lambda x: x, name="idle\\nMARK", example="x=8").source("cuda"))
""")
    assert [list(map(code_of, sources)) for sources in awkward] == [list(map(code_of, plain))] * len(AWKWARD)
    assert code_of(idle) == []


def fused(name):
    def function(x):
        return x * 2

    function.__name__ = name
    return wl.fuse(function)


@pytest.mark.parametrize("target", TARGETS)
def test_a_fused_functions_name_becomes_an_identifier(target):
    def code(name):
        x = wl.empty(8, device=wl.offline_device(target))
        (launch,) = wl.observe_plan(lambda: fused(name)(x)).launches
        return [re.sub(r"\b[a-z][a-z0-9_]{0,47}_kernel\b", "", line) for line in code_of(launch.source)]

    plain = code("plain")
    for name in AWKWARD + KEYWORDS:
        assert code(name) == plain


def test_such_a_name_compiles(device):
    assert fused("9 */ größe\n\\")(wl.ones(2)).tolist() == [2, 2]


@pytest.mark.parametrize("name", ["../a", "a b", "a\n", "größe", ""])
def test_a_hand_written_kernels_name_must_be_one(name):
    with pytest.raises(wl.InvalidArgument, match="the name must be that of the entry point"):
        wl.SourceKernel(name, {"cuda": name})


def test_hand_written_source_is_exported_as_it_is():
    source = '// Arguments:\nextern "C" __global__ void as_it_is(const float* x, float* y, int n) {\n}\n'
    exported = result_of(f"""
result = wl.registry.add(wl.SourceKernel("as_it_is", {{"cuda": {source!r}}})).source("cuda")
""")
    assert exported.endswith(source)
