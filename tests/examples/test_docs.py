import re
import runpy

import pytest

from harness.devices import default_device
from harness.programs import BUILD, ROOT, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), *sorted((ROOT / "examples").glob("*/README.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


# A block that imports what it uses is a whole program; the others are fragments.
PROGRAMS = [
    pytest.param(code, id=f"{page.stem}-{i}")
    for page in PAGES
    for i, code in enumerate(blocks(page, "python"))
    if "import warploom as wl" in code
]


@pytest.mark.parametrize("code", PROGRAMS)
def test_python_programs_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "program.py").write_text(code)
    with default_device("cpu"):
        assert "wl" in runpy.run_path("program.py")


def test_the_readmes_cpp_program_prints_what_it_says(tmp_path):
    (code,) = blocks(ROOT / "README.md", "cpp")
    (tmp_path / "main.cpp").write_text(code)
    library = [f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib", "-lwarploom"]
    run("c++", "-std=c++20", f"-I{ROOT}/include", tmp_path / "main.cpp", *library, "-o", tmp_path / "main")
    assert run(tmp_path / "main", WARPLOOM_DEVICE="cpu").stdout.strip() == re.search(r"// prints (.*)", code)[1]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
