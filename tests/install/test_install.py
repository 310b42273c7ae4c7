"""Each way to install, tried from outside the checkout. They reuse the build, or its compiler cache."""

import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from harness.devices import missing_compiler, missing_device
from harness.programs import BUILD, ROOT, run

pytestmark = pytest.mark.skipif(not (BUILD / "CMakeCache.txt").exists(), reason="needs the build folder, not a pack")

CONSUMER = ROOT / "tests/install/consumer"
HEADERS = sorted((ROOT / "include").rglob("*.hpp"))
COMPILE_FOR_CUDA = """
import warploom as wl
kernels = wl.registry.get("add").specialize(target="cuda:sm_80")
wl.compile_offline(wl.offline_device("cuda:sm_80"), kernels.source("cuda:sm_80"))
"""


def test_find_package_after_moving_the_install(tmp_path):
    run("cmake", "--install", BUILD, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    run("cmake", "-G", "Ninja", "-S", CONSUMER, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    assert run(tmp_path / "build/consumer").stdout == "14\n"
    assert "cpu" in run(prefix / "bin/warploom", "devices", cwd="/").stdout
    assert str(prefix) in run("ldd", prefix / "bin/warploom").stdout


def test_add_subdirectory_gives_the_library_alone(tmp_path):
    run("cmake", "-G", "Ninja", "-S", CONSUMER, "-B", tmp_path, f"-DWARPLOOM_SOURCE={ROOT}")
    run("ninja", "-C", tmp_path, "CMakeFiles/consumer.dir/main.cpp.o")
    commands = run("ninja", "-C", tmp_path, "-t", "commands").stdout
    assert "libwarploom" in commands.splitlines()[-1]
    assert not any(part in commands for part in ("src/cli", "examples/", "_test.cpp", "python/src"))


def test_the_library_has_a_versioned_name_and_keeps_its_internals():
    library = BUILD / "lib/libwarploom.so"
    assert "[libwarploom.so.0]" in run("readelf", "-d", library).stdout
    names = run("nm", "-DC", "--defined-only", "-j", library).stdout.splitlines()
    assert "typeinfo for warploom::InvalidArgument" in names
    assert [name for name in names if not re.search("warploom|^wl_", name) or name.startswith("std::_")] == []
    internal = ("backends::cuda", "kernel::sm90", "math", "ops::conv", "print::spirv")
    assert [name for name in names if name.startswith(tuple(f"warploom::{inner}::" for inner in internal))] == []


def test_the_library_exports_every_function_that_a_public_header_names():
    """Internal namespaces have functions of the same names, so only those outside them count."""
    objects = list((BUILD / "src").rglob("*.cpp.o"))
    defined = re.findall(r"^\w+ T (warploom::.*)", run("nm", "-C", "--defined-only", *objects).stdout, re.MULTILINE)
    exported = set(run("nm", "-DC", "--defined-only", "-j", BUILD / "lib/libwarploom.so").stdout.splitlines())
    words = set(re.findall(r"\w+", "".join(re.sub("//.*", "", header.read_text()) for header in HEADERS)))
    words -= {"ops", "lang", "runtime", "print", "math"}
    public = [name for name in defined if set(re.split(r"[(\[]", name)[0].split("::")) <= words]
    assert len(public) > 500 and [name for name in public if name not in exported] == []


@pytest.mark.parametrize("target", ["aarch64-linux-gnu", "aarch64-macos.13.0", "x86_64-windows-gnu"])
def test_the_host_folder_compiles_for(target, tmp_path):
    """`make cross` builds all the rest."""
    zig = Path(os.environ.get("WARPLOOM_TOOLS", "/"), "zig/ziglang/zig")
    if not zig.exists():
        pytest.skip("needs Zig's compiler, from tools/setup")
    host = ROOT / "src/core/host"
    sources = sorted([*host.glob("*.cpp"), *host.glob("windows/*.cpp" if "windows" in target else "posix/*.cpp")])
    (tmp_path / "host.cpp").write_text("".join(f'#include "{source}"\n' for source in sources))
    flags = [
        "-std=c++20",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-Wno-missing-field-initializers",
        "-Isrc",
        "-Iinclude",
        "-g0",
    ]
    run(zig, "c++", "-target", target, *flags, "-c", tmp_path / "host.cpp", "-o", tmp_path / "host.o")


def test_public_headers_need_only_each_other_and_the_standard_library():
    includes = {name for header in HEADERS for name in re.findall(r"#include (\S+)", header.read_text())}
    assert [name for name in includes if not re.fullmatch(r'<[a-z_]+>|"warploom/.*"', name)] == []


@pytest.mark.full
@pytest.mark.parametrize("compiler", ["g++", "clang++-19"])
def test_each_public_header_compiles_alone(compiler):
    if shutil.which(compiler) is None:
        pytest.skip(f"needs {compiler}")
    flags = ["-std=c++20", "-Iinclude", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsyntax-only"]
    for header in HEADERS:
        run(compiler, *flags, "-include", header, "-xc++", "/dev/null")


class Venv:
    """An empty Python environment, whose programs run in it and see none of our variables."""

    def __init__(self, folder, python=sys.executable):
        run(python, "-m", "venv", "--without-pip", folder)
        self.folder = folder
        self.python = folder / "bin/python"
        self.site = next(folder.glob("lib/python3.*/site-packages"))

    def run(self, *command, status=0):
        return run("env", "-i", "WARPLOOM_CACHE_DIR=off", *command, cwd=self.folder, status=status)

    def libraries_of(self, *command):
        """The paths of the shared libraries that a command loads."""
        return re.findall(r"calling init: (.*)", self.run("LD_DEBUG=libs", *command).stderr)

    def nvrtc(self):
        loaded = self.libraries_of(self.python, "-c", COMPILE_FOR_CUDA)
        return next(path for path in loaded if "libnvrtc.so" in path)


def pip(*arguments, **environment):
    run(sys.executable, "-m", "pip", *arguments, PYTHONPATH="", **environment)


def cached_build(folder=ROOT):
    """pip's options for the build's own settings, with which ccache has the objects of any copy under `folder`."""
    names = "CMAKE_CXX_COMPILER|CMAKE_CXX_COMPILER_LAUNCHER|WARPLOOM_TOOLS_PREFIX"
    cache = (BUILD / "CMakeCache.txt").read_text().replace(f"CCACHE_BASEDIR={ROOT}", f"CCACHE_BASEDIR={folder}")
    settings = re.findall(rf"^({names}):\w+=(.+)$", cache, re.MULTILINE)
    return ["-Cbuild-dir=build-wheel", *(f"-Ccmake.define.{name}={value}" for name, value in settings)]


def check_module_and_command(venv):
    program = shutil.copy(CONSUMER / "main.py", venv.folder)
    command = venv.folder / "bin/warploom"
    assert venv.run(venv.python, program).stdout == "14.0\n"
    assert "14" in venv.run(command, "run", "sum", "squares.npy", "--device", "cpu").stdout
    venv.run(command, "run", "nothing", status=2)
    for user in ([venv.python, "-c", "import warploom"], [command, "--version"]):
        needed = [path for path in venv.libraries_of(*user) if not path.startswith((str(venv.site), sys.base_prefix))]
        assert [path for path in needed if re.search("libwarploom|libfmt|libhwy", path)] == []


def check_readme_and_blas(venv):
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    assert venv.run("WARPLOOM_DEVICE=cpu", venv.python, "-c", example).stdout.startswith("[0 1 2 3] ")
    in_python = [venv.python, "-c", "import warploom as wl; x = wl.ones((9, 9), device='cpu'); wl.save('x.npy', x @ x)"]
    for user in (in_python, [venv.folder / "bin/warploom", "run", "matmul", "x.npy", "x.npy", "--device", "cpu"]):
        assert any("/scipy_openblas32/lib/libscipy_openblas.so" in path for path in venv.libraries_of(*user))


def check_stubs(venv):
    """The program passes, and in strict mode so does each `type: ignore` only if mypy finds that mistake."""
    mypy = [sys.executable, "-m", "mypy", "--strict", f"--cache-dir={BUILD}/mypy-consumer"]
    run(*mypy, "--python-executable", venv.python, "main.py", cwd=venv.folder, PYTHONPATH="")


@pytest.mark.timeout(3600)
def test_a_wheel(tmp_path):
    offline = ["--no-deps", "--no-index"]
    pip("wheel", ROOT, *offline, "--no-build-isolation", *cached_build(), "-w", tmp_path)
    venv = Venv(tmp_path / "venv")
    pip("--python", venv.python, "install", *offline, *tmp_path.glob("*.whl"))
    for numpy in Path(np.__file__).parents[1].glob("numpy*"):
        (venv.site / numpy.name).symlink_to(numpy)
    check_module_and_command(venv)
    check_stubs(venv)
    if not missing_device("vulkan"):
        venv.run(venv.python, "-c", "import warploom as wl; assert wl.ones(3, device='vulkan').sum().item() == 3")

    # The NVRTC of this machine, put where NVIDIA's wheels have theirs, is preferred to where it was.
    if not missing_compiler("cuda:sm_80"):
        loader = run(sys.executable, "-c", COMPILE_FOR_CUDA, LD_DEBUG="libs").stderr
        nvrtc = Path(re.search(r"calling init: (.*libnvrtc\.so.*)", loader)[1])
        for folder in ("cuda_nvrtc", "cu13"):
            (venv.site / "nvidia" / folder).mkdir(parents=True)
            (venv.site / "nvidia" / folder / "lib").symlink_to(nvrtc.parent)
            assert f"/nvidia/{folder}/lib/" in venv.nvrtc()


@pytest.mark.full
@pytest.mark.parametrize("python", ["python3.12", "python3.13"])
def test_the_manylinux_wheel(python, tmp_path):
    """Installs what `make wheel` left in dist/, so it needs PyPI."""
    wheels = list(ROOT.glob("dist/*-abi3-manylinux*.whl"))
    if not wheels or shutil.which(python) is None:
        pytest.skip(f"needs `make wheel` and {python}")
    venv = Venv(tmp_path / "venv", python)
    pip("--python", venv.python, "install", *wheels)
    check_module_and_command(venv)
    check_readme_and_blas(venv)
    assert not any("libstdc++" in path for path in venv.libraries_of(venv.folder / "bin/warploom", "--version"))


@pytest.mark.full
@pytest.mark.timeout(3600)
@pytest.mark.parametrize(
    "python, extra, nvrtc",
    [("python3.10", "cuda12", "cuda_nvrtc/lib/libnvrtc.so.12"), ("python3.13", "cuda13", "cu13/lib/libnvrtc.so.13")],
)
def test_pip_install_from_git(python, extra, nvrtc, tmp_path):
    """Installs the last commit as a user would, so it needs PyPI."""
    if shutil.which(python) is None:
        pytest.skip(f"needs {python}")
    venv = Venv(tmp_path / "venv", python)
    requirement = f"warploom[{extra}] @ git+{ROOT.as_uri()}@{run('git', 'rev-parse', 'HEAD').stdout.strip()}"
    pip("--python", venv.python, "install", *cached_build(tmp_path), requirement, TMPDIR=str(tmp_path))
    check_module_and_command(venv)
    check_stubs(venv)
    check_readme_and_blas(venv)
    assert (venv.site / "nvidia" / nvrtc).exists()
    # A toolkit for CUDA 13 is newer than the NVRTC of cuda12, and is taken first.
    assert venv.nvrtc().endswith((nvrtc, ".so.13"))
