"""Each way to install, tried from outside the checkout. They reuse the build, or its compiler cache."""

import re
import shutil
import sys
import sysconfig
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

    def __init__(self, folder):
        run(sys.executable, "-m", "venv", "--without-pip", folder)
        self.folder = folder
        self.python = folder / "bin/python"
        self.site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))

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


def cached_build():
    """pip's options for the build's own settings, with which ccache has the objects."""
    names = "CMAKE_CXX_COMPILER|CMAKE_CXX_COMPILER_LAUNCHER|WARPLOOM_TOOLS_PREFIX"
    settings = re.findall(rf"^({names}):\w+=(.+)$", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)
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
@pytest.mark.timeout(3600)
def test_pip_install_from_git_with_the_cuda_extra(tmp_path):
    """Installs the last commit as a user would, so it needs PyPI."""
    venv = Venv(tmp_path / "venv")
    requirement = f"warploom[cuda] @ git+{ROOT.as_uri()}@{run('git', 'rev-parse', 'HEAD').stdout.strip()}"
    base = {"TMPDIR": str(tmp_path), "CCACHE_BASEDIR": str(tmp_path)}
    pip("--python", venv.python, "install", "--no-cache-dir", *cached_build(), requirement, **base)
    check_module_and_command(venv)
    check_stubs(venv)
    assert (venv.site / "nvidia/cuda_nvrtc/lib/libnvrtc.so.12").exists()
    # A toolkit for CUDA 13 is newer than the extra's NVRTC, and is taken first.
    assert re.search(r"/nvidia/cuda_nvrtc/lib/|\.so\.13$", venv.nvrtc())
