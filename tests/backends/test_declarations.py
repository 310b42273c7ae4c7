"""Building needs no SDK, so we declare drivers' functions and constants ourselves. They must match the headers."""

import json
import os
import re
from pathlib import Path

import pytest

from harness import vulkan
from harness.programs import ROOT, run

BACKENDS = ROOT / "src/backends"

PRELUDE = """
#include <cstddef>
#include <type_traits>
template <class T> constexpr bool is_handle = std::is_void_v<T> || std::is_class_v<T> || std::is_function_v<T>;
// A device address is an integer in CUDA and a pointer in HIP.
template <class Ours, class Theirs> constexpr bool alike() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    using A = std::remove_pointer_t<Ours>;
    using B = std::remove_pointer_t<Theirs>;
    if constexpr (is_handle<A> || is_handle<B>) return is_handle<A> && is_handle<B>; else return alike<A, B>();
  } else if constexpr (std::is_void_v<Ours> || std::is_void_v<Theirs>) {
    return std::is_same_v<Ours, Theirs>;
  } else if constexpr (std::is_class_v<Ours>) {
    return sizeof(Ours) == sizeof(Theirs) && std::is_class_v<Theirs>;
  } else {
    return sizeof(Ours) == sizeof(Theirs) && std::is_scalar_v<Theirs> && !std::is_floating_point_v<Theirs>;
  }
}
template <class R, class... A, class S, class... B> constexpr bool same_call(R (*)(A...), S (*)(B...)) {
  return alike<R, S>() && (alike<A, B>() && ...);
}
template <class Ours, class Theirs> constexpr bool matches = same_call(Ours{}, Theirs{});
"""


def folder_with(header, *roots):
    for root in filter(None, roots):
        if (Path(root) / "include" / header).exists():
            return Path(root) / "include"
    pytest.skip(f"{header} is not installed")


def functions(pairs, table):
    pairs = list(pairs)
    assert pairs
    return [f"matches<decltype({table}::{member}), decltype(&::{symbol})>" for member, symbol in pairs]


def bound(backend):
    return re.findall(r'bind\(api\.(\w+), "(\w+)"\)', (BACKENDS / backend / "api.cpp").read_text())


def entries(backend):
    text = (BACKENDS / backend / "api.hpp").read_text()
    return [
        (a or b, symbol) for a, b, symbol in re.findall(r'(?:\(\*(\w+)\)\([^;]*?\)|(\w+)) =\s+entry\("(\w+)"\)', text)
    ]


def constants(backend, enumeration):
    text = (BACKENDS / backend / "api.hpp").read_text()
    return re.findall(r"(\w+) =", re.search(rf"enum {enumeration} :.*?}}", text, re.DOTALL)[0])


def assert_all_hold(facts, backend, headers, folder, tmp_path, *flags):
    lines = [f'#include "backends/{backend}/api.hpp"', *(f"#include <{header}>" for header in headers), PRELUDE]
    lines += [f"namespace warploom::backends::{backend} {{", *(f"static_assert({fact});" for fact in facts), "}"]
    (tmp_path / "check.cpp").write_text("\n".join(lines))
    includes = ["-I", ROOT / "src", "-idirafter", folder]
    run("c++", "-std=c++20", "-fsyntax-only", "-w", *flags, *includes, tmp_path / "check.cpp")


def test_cuda(tmp_path):
    folder = folder_with("cuda.h", os.environ.get("CUDA_HOME"), "/usr/local/cuda", "/usr")
    facts = functions(bound("cuda"), "Api")
    facts += [f"+{name} == CU_DEVICE_ATTRIBUTE_{name.upper()}" for name in constants("cuda", "Attribute")]
    facts += [f"+{name} == CU_FUNC_ATTRIBUTE_{name.upper()}" for name in constants("cuda", "FunctionAttribute")]
    facts += [
        "modules::out_of_memory == CUDA_ERROR_OUT_OF_MEMORY && modules::not_ready == CUDA_ERROR_NOT_READY",
        "set_capture_dependencies == CU_STREAM_SET_CAPTURE_DEPENDENCIES",
        "stream_non_blocking == CU_STREAM_NON_BLOCKING && capture_mode_relaxed == CU_STREAM_CAPTURE_MODE_RELAXED",
        "modules::event_disable_timing == CU_EVENT_DISABLE_TIMING",
        "sizeof(modules::LaunchAttribute) == sizeof(CUlaunchAttribute)",
        "offsetof(modules::LaunchAttribute, value) == offsetof(CUlaunchAttribute, value)",
        "modules::LaunchAttribute::programmatic_stream_serialization"
        " == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION",
        "offsetof(modules::LaunchConfig, stream) == offsetof(CUlaunchConfig, hStream)",
        "offsetof(modules::LaunchConfig, attribute_count) == offsetof(CUlaunchConfig, numAttrs)",
    ]
    assert_all_hold(facts, "cuda", ["cuda.h"], folder, tmp_path)


def test_hip(tmp_path):
    folder = folder_with("hip/hiprtc.h", os.environ.get("ROCM_PATH"), "/opt/rocm", "/usr")
    # Debian has the headers of ROCm 5.2, which lack the newest of these and give the properties no version.
    declared = (folder / "hip/hip_runtime_api.h").read_text()
    known = [(member, symbol) for member, symbol in bound("hip") if symbol in declared]
    assert {symbol for _, symbol in set(bound("hip")) - set(known)} <= {
        "hipDrvGetErrorString",
        "hipGetDevicePropertiesR0000",
    }
    facts = functions(known, "Api") + functions(entries("hip"), "Rtc")
    facts += [f"+{name} == hipDeviceAttribute{name.title().replace('_', '')}" for name in constants("hip", "Attribute")]
    facts += [
        "modules::out_of_memory == hipErrorOutOfMemory && modules::not_ready == hipErrorNotReady",
        "modules::event_disable_timing == hipEventDisableTiming",
        "HIP_VERSION_MAJOR > 5 || offsetof(Properties, architecture) == offsetof(hipDeviceProp_t, gcnArchName)",
        "sizeof(Properties) >= sizeof(hipDeviceProp_t)",
    ]
    headers = ["hip/hip_runtime_api.h", "hip/hiprtc.h"]
    assert_all_hold(
        facts, "hip", headers, folder, tmp_path, "-D__HIP_PLATFORM_AMD__", "-D__HIP_DISABLE_CPP_FUNCTIONS__"
    )


def test_opencl(tmp_path):
    folder = folder_with("CL/cl.h", "/usr")
    text = (BACKENDS / "opencl/api.hpp").read_text()
    assert len(entries("opencl")) == text.count("entry(")
    names = constants("opencl", "Query") + re.findall(r"inline constexpr \w+ (\w+)", text)
    facts = functions(entries("opencl"), "Api") + [f"+{name} == CL_{name.upper()}" for name in names]
    assert_all_hold(facts, "opencl", ["CL/cl_ext.h"], folder, tmp_path, "-DCL_TARGET_OPENCL_VERSION=120")


def plain(name):
    return name.replace("_", "").lower()


def test_vulkan(tmp_path):
    header = vulkan.tool("include/vulkan/vulkan_core.h").read_text()
    text = (BACKENDS / "vulkan/api.hpp").read_text()
    assert len(entries("vulkan")) == text.count("entry(")
    facts = functions(entries("vulkan"), "Api")
    facts += [f"matches<{name}, PFN_vk{name}>" for name in re.findall(r"using (Get\w+KHR) =", text)]
    names = {plain(re.sub(r"(_BIT)?(_KHR)?$", "", name)): name for name in re.findall(r"\bVK_\w+", header)}
    for name in constants("vulkan", "Results") + constants("vulkan", "Constants"):
        facts.append(f"+{name} == {names['vk' + plain(name)]}")
    for name, body in re.findall(r"\nstruct (?:alignas\(8\) )?(?!Head)(\w+) \{(.*?)\n\};", text, re.DOTALL):
        theirs = re.search(rf"struct Vk{name} \{{(.*?)\}}", header, re.DOTALL)[1]
        members = {plain(re.sub("^p+(?=[A-Z])", "", x)): x for x in re.findall(r"(\w+)(?:\[\w+\])?;", theirs)}
        facts.append(f"sizeof({name}) == sizeof(Vk{name}) && alignof({name}) == alignof(Vk{name})")
        for member in re.findall(r"(\w+)(?:\[\d+\])?[,;]", body):
            if member == "head":
                facts.append(f"{name}{{}}.head.type == {names[plain('VkStructureType' + name.removesuffix('KHR'))]}")
            elif not member.startswith("unused"):
                other = members[plain(member)]
                facts.append(f"offsetof({name}, {member}) == offsetof(Vk{name}, {other})")
                facts.append(f"sizeof({name}::{member}) == sizeof(Vk{name}::{other})")
    assert_all_hold(facts, "vulkan", ["vulkan/vulkan_core.h"], vulkan.tool("include"), tmp_path)


def metal_cpp():
    """Apple's C++ bindings, as one text."""
    folder = Path(os.environ.get("WARPLOOM_TOOLS", "")) / "metal-cpp"
    if not folder.exists():
        pytest.skip("metal-cpp is not installed")
    return "\n".join(path.read_text() for path in folder.rglob("*.hpp"))


def test_metal():
    """Each message is one that metal-cpp sends to that class, with the same kinds of arguments and result."""
    theirs, ours = metal_cpp(), (BACKENDS / "metal/api.hpp").read_text()
    selectors = dict(re.findall(r'_PRIVATE_DEF_SEL\((\w+),\s*"(.*?)"\)', theirs))
    enums = {name: base for base, name in re.findall(r"_(?:ENUM|OPTIONS)\(NS::(\w+), (\w+)\)", theirs)}

    def kind(declared):
        if "char*" in declared or "void*" in declared:
            return re.search(r"(const )?(char|void)\*", declared)[0]
        if "*" in declared:
            return "Id*" if "**" in declared or "Autoreleased" in declared else "Id"
        name = declared.removeprefix("const ").split()[0].split("::")[-1]
        return enums.get(name, name)

    sent = set()
    definition = r"_INLINE ([^\n]*?) ((?:NS|MTL)::\w+)(?:<[^\n]*?>)?::\w+\(([^\n]*?)\)(?: const)?\n\{\n(.*?)\n\}"
    for result, owner, parameters, body in re.findall(definition, theirs, re.DOTALL):
        for name, arguments in re.findall(r"_PRIVATE_SEL\((\w+)\)(.*?)\);", body):
            types = {parameter.split()[-1]: kind(parameter) for parameter in parameters.split(", ") if parameter}
            signature = ", ".join(types.get(argument, "?") for argument in arguments.split(", ")[1:])
            sent.add((owner, selectors.get(name), f"{kind(result)}({signature})"))

    declared = {
        (owner, selector, " ".join(signature.replace("std::", "").split()))
        for owner, rows in re.findall(r"// ((?:NS|MTL)::\w+)\n(.*?)(?=  // |\};)", ours, re.DOTALL)
        for signature, selector in re.findall(r'Method<(.*?)> \w+ =\s+method\("(.*?)"\)', rows, re.DOTALL)
    }
    assert len(declared) == ours.count('method("') and declared - sent == set()

    values = {
        plain(name): value for name, value in re.findall(r"^    (\w+) = (\d+(?: << \d+)?),", theirs, re.MULTILINE)
    }
    for name, value in re.findall(r"^  (\w+) = (\d+),", ours, re.MULTILINE):
        number, _, shift = values[plain(name)].partition(" << ")
        assert int(value) == int(number) << int(shift or 0), name
    for name in ("Size", "OperatingSystemVersion"):
        bodies = (re.search(rf"(?s)struct {name}\s+{{.*?}}", text)[0] for text in (ours, theirs))
        our_members, their_members = (re.findall(r"(U?Integer) +(\w+?)(?:Version)?(?: = \d)?;", x) for x in bodies)
        assert our_members == their_members != []
    for name in re.findall(
        r'(?:new_object|find_class)\("(\w+)"\)', "".join(p.read_text() for p in (BACKENDS / "metal").iterdir())
    ):
        assert f"_PRIVATE_DEF_CLS({name});" in theirs
    assert 'extern "C" NS::Array* MTLCopyAllDevices();' in " ".join(theirs.split())


def test_spirv():
    folder = vulkan.tool("include/spirv/unified1")
    grammar = json.loads((folder / "spirv.core.grammar.json").read_text())
    truth = {
        kind["kind"]: {item["enumerant"]: int(str(item["value"]), 0) for item in kind.get("enumerants", [])}
        for kind in grammar["operand_kinds"]
    }
    truth["Opcodes"] = {instruction["opname"]: instruction["opcode"] for instruction in grammar["instructions"]}
    functions = re.findall(r"GLSLstd450(\w+) = (\d+)", (folder / "GLSL.std.450.h").read_text())
    truth["GLSL.std.450"] = {name: int(number) for name, number in functions}
    writer = ROOT / "src/print/spirv"
    listed = set()
    for kind, rows in re.findall(r"// (\S+)\n((?:\s+\{.*\n)+)", (writer / "names.cpp").read_text()):
        ours = {name: int(number) for name, number in re.findall(r'\{"(\w+)", (\d+)\}', rows)}
        assert ours == {name: truth[kind][name] for name in ours}
        listed |= set(ours)
    strings = " ".join(re.findall(r'"[\w|]+"', "".join(p.read_text() for p in writer.glob("*pp") if p.stem != "names")))
    assert listed == set(re.findall(r"\w+", strings)) & set().union(*truth.values())


def test_webgpu(tmp_path):
    folder = folder_with("wgpu.h", os.environ.get("WARPLOOM_TOOLS", "") + "/conda", os.environ.get("CONDA_PREFIX"))
    assert len(entries("webgpu")) == (BACKENDS / "webgpu/api.hpp").read_text().count('entry("')
    text = re.sub(r"//.*", "", (BACKENDS / "webgpu/types.hpp").read_text())
    facts = functions(entries("webgpu"), "Api")
    facts += [f"{name} == ::{name}" for name in re.findall(r"inline constexpr \w+ (\w+)", text)]
    for name, body in re.findall(r"struct (\w+) {(.*?)};", text, re.DOTALL):
        facts.append(f"sizeof({name}) == sizeof(::{name})")
        callbacks = re.findall(r"\(\*(\w+)\)", body)
        facts += [f"matches<decltype({name}::{member}), decltype(::{name}::{member})>" for member in callbacks]
        # The unused members are all arrays, which this passes over.
        for member in re.findall(r"(\w+);", body) + callbacks:
            facts.append(f"offsetof({name}, {member}) == offsetof(::{name}, {member})")
            facts.append(f"sizeof({name}::{member}) == sizeof(::{name}::{member})")
    assert_all_hold(facts, "webgpu", ["wgpu.h"], folder, tmp_path)


def test_webgpu_is_in_every_build():
    """It must compile where the headers are not installed, as under a plain `pip install .`."""
    for source in sorted((BACKENDS / "webgpu").glob("*.cpp")):
        included = run("c++", "-std=c++20", "-M", "-I", ROOT / "src", "-I", ROOT / "include", source).stdout
        assert not re.search(r"\b(wgpu|webgpu)\.h\b", included)
