"""The C interface, from C against the installed package, and through a foreign function interface."""

import ctypes
import json
import re
import sys
from pathlib import Path

import pytest

import warploom as wl
from harness.programs import BUILD, ROOT, run

HEADER = (ROOT / "include/warploom/warploom.h").read_text()
STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-g", "-fsanitize=address,undefined"]


@pytest.fixture(scope="module")
def build_and_run(tmp_path_factory):
    if not (BUILD / "CMakeCache.txt").exists():
        pytest.skip("needs the build folder, not a pack")
    folder = tmp_path_factory.mktemp("c")
    run("cmake", "--install", BUILD, "--component", "library", "--prefix", folder / "first")
    (found,) = (folder / "first").rename(folder / "moved").rglob("warploom.pc")
    flags = run("pkg-config", "--cflags", "--libs", "warploom", PKG_CONFIG_PATH=str(found.parent)).stdout.split()

    def build_and_run(source, *more):
        run("cc", *STRICT, ROOT / source, *more, *flags, "-o", "program", cwd=folder)
        settings = {"ASAN_OPTIONS": "detect_leaks=1", "UBSAN_OPTIONS": "halt_on_error=1", "WARPLOOM_DEVICE": "cpu"}
        return run("./program", cwd=folder, LD_LIBRARY_PATH=str(found.parents[1]), **settings).stdout

    return build_and_run


@pytest.fixture(scope="module")
def library():
    return ctypes.CDLL(str(next((BUILD / "lib").glob("libwarploom.*"))))


def test_the_example(build_and_run):
    lines = build_and_run("examples/c/nearest.c").splitlines()
    assert lines[:3] == ["point 2 is 2.0 away", "point 0 is 3.0 away", "point 1 is 4.0 away"]
    assert re.match(r"matmul: .*\[4, 2\]", lines[3])


def test_right_and_wrong_uses(build_and_run):
    headers = Path(sys.prefix) / "include"
    dlpack = ["-DHAVE_DLPACK", "-idirafter", headers] if (headers / "dlpack/dlpack.h").exists() else []
    build_and_run("tests/c/interface.c", *dlpack, "-lm")


def test_each_declared_function_is_exported(library):
    names = re.findall(r"^WARPLOOM_C_API [^(]*?(\w+)\(", HEADER, re.MULTILINE)
    assert len(names) > 40
    assert [name for name in names if not hasattr(library, name)] == []


def test_the_description_of_ops_is_the_table(library):
    text = ctypes.c_char_p()
    assert library.warploom_describe_ops(ctypes.byref(text)) == 0
    described = {op["name"]: op for op in json.loads(text.value)}
    assert sorted(described) == wl.registry.names()
    for name, op in described.items():
        parameters = wl.registry.get(name).parameters
        assert [(p["name"], p["kind"], p["required"]) for p in op["parameters"]] == [
            (p.name, p.kind, p.required) for p in parameters
        ]


def test_the_devices_are_pythons(library):
    count, info = ctypes.c_size_t(), ctypes.POINTER(ctypes.c_char_p)()
    assert library.warploom_device_count(ctypes.byref(count)) == 0
    assert count.value == len(wl.devices())
    for position, device in enumerate(wl.devices()):
        assert library.warploom_device_at(ctypes.c_size_t(position), ctypes.byref(info)) == 0
        assert (info[0].decode(), info[1].decode()) == (str(device), device.info.name)
    assert library.warploom_device_at(count, ctypes.byref(info)) == 1
