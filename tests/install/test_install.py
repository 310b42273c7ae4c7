"""Each way to install, tried from outside the checkout. They reuse the build, or its compiler cache."""

import re
import sys

import pytest

from harness.programs import BUILD, ROOT, run

pytestmark = pytest.mark.skipif(not (BUILD / "CMakeCache.txt").exists(), reason="needs the build folder, not a pack")

CONSUMER = ROOT / "tests/install/consumer"
PROGRAM = """
import warploom as wl
x = wl.asarray([1.0, 2.0, 3.0], device="cpu")
print(wl.sum(x * x).item(), wl.__file__)
"""


def test_find_package_after_moving_the_install(tmp_path):
    run("cmake", "--install", BUILD, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    run("cmake", "-G", "Ninja", "-S", CONSUMER, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    assert run(tmp_path / "build/consumer").stdout == "14\n"
    assert "cpu" in run(prefix / "bin/warploom", "devices").stdout
    assert str(prefix) in run("ldd", prefix / "bin/warploom").stdout


def test_add_subdirectory_gives_the_library_alone(tmp_path):
    run("cmake", "-G", "Ninja", "-S", CONSUMER, "-B", tmp_path, f"-DWARPLOOM_SOURCE={ROOT}")
    run("ninja", "-C", tmp_path, "CMakeFiles/consumer.dir/main.cpp.o")
    commands = run("ninja", "-C", tmp_path, "-t", "commands").stdout
    assert "libwarploom" in commands.splitlines()[-1]
    assert not any(part in commands for part in ("src/cli", "examples/", "_test.cpp", "python/src"))


def check_package(site, *command):
    isolated = {"cwd": site.parent, "PYTHONPATH": str(site)}
    assert run(sys.executable, "-c", PROGRAM, **isolated).stdout.split() == ["14.0", str(site / "warploom/__init__.py")]
    assert "softmax" in run(*command, "list", **isolated).stdout
    assert "def softmax(" in (site / "warploom/_core.pyi").read_text()
    assert (site / "warploom/py.typed").exists()


def test_the_files_of_the_wheel(tmp_path):
    run("cmake", "--install", BUILD, "--component", "python", "--prefix", tmp_path / "site")
    check_package(tmp_path / "site", sys.executable, "-m", "warploom")


@pytest.mark.full
@pytest.mark.timeout(3600)
def test_pip_install(tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--no-build-isolation", "--no-deps", "--no-index"]
    # With the build's own settings, ccache has every object.
    names = "CMAKE_CXX_COMPILER|CMAKE_CXX_COMPILER_LAUNCHER|WARPLOOM_TOOLS_PREFIX"
    settings = re.findall(rf"^({names}):\w+=(.+)$", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)
    cached = [f"-Cbuild-dir={ROOT}/build-wheel", *(f"-Ccmake.define.{name}={value}" for name, value in settings)]
    run(*pip, *cached, "--target", tmp_path / "site", ROOT, CCACHE_BASEDIR=str(ROOT))
    check_package(tmp_path / "site", tmp_path / "site/bin/warploom")
