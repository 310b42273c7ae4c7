"""The manual's code runs; docs/testing.md has the rules for a block."""

import os
import re
import sys
from typing import NamedTuple

import pytest

from harness.programs import BUILD, ROOT, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), *sorted((ROOT / "examples").glob("*/README.md"))]
BLOCK = re.compile(r"^(<!-- not run: .+ -->\n)?```(.*)\n((?s:.*?))^```", re.MULTILINE)
CPP_PRELUDE = """
#include <iostream>
#include <warploom/kernel/collectives.hpp>
#include <warploom/kernel/language.hpp>
#include <warploom/warploom.hpp>
namespace wl = warploom;
"""


class Block(NamedTuple):
    language: str
    line: int
    code: str


def blocks(page, *languages):
    text = page.read_text()
    found = (Block(m[2], text.count("\n", 0, m.start(3)) + 1, m[3]) for m in BLOCK.finditer(text) if not m[1])
    return [block for block in found if block.language in languages]


def each_of(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def as_python(page, block):
    if block.language == "sh":
        return f"subprocess.run(['bash', '-euxc', {block.code!r}], check=True)"
    at_its_line = "\n" * (block.line - 1) + block.code
    return f"exec(compile({at_its_line!r}, {str(page)!r}, 'exec'), names)"


@each_of([page for page in PAGES if blocks(page, "python", "sh")])
def test_python_and_commands_run(page, tmp_path):
    steps = ["import subprocess", "names = {}", *(as_python(page, block) for block in blocks(page, "python", "sh"))]
    settings = {"PATH": f"{BUILD}/bin:{os.environ['PATH']}", "WARPLOOM_CACHE_DIR": str(tmp_path), "WARPLOOM_CHECK": "0"}
    run(sys.executable, "-c", "\n".join(steps), cwd=tmp_path, WARPLOOM_DEVICE="cpu", **settings)


def run_cpp(code, folder):
    (folder / "main.cpp").write_text(code)
    library = [f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib", "-lwarploom"]
    run("c++", "-std=c++20", f"-I{ROOT}/include", "main.cpp", *library, "-o", "main", cwd=folder)
    return run(folder / "main", cwd=folder, WARPLOOM_DEVICE="cpu").stdout


def test_the_readmes_cpp_program_prints_what_it_says(tmp_path):
    (block,) = blocks(PAGES[0], "cpp")
    assert run_cpp(block.code, tmp_path).strip() == re.search(r"// prints (.*)", block.code)[1]


def cpp_blocks(page, whole_programs):
    return [block for block in blocks(page, "cpp") if ("int main()" in block.code) == whole_programs]


def test_cpp_programs_run(tmp_path):
    for page in PAGES[1:]:
        for block in cpp_blocks(page, whole_programs=True):
            run_cpp(block.code, tmp_path)


def test_cpp_runs(tmp_path):
    scopes = [
        "".join(f'#line {block.line} "{page}"\n{block.code}' for block in cpp_blocks(page, whole_programs=False))
        for page in PAGES[1:]
    ]
    run_cpp(CPP_PRELUDE + "int main() {\n" + "".join(f"{{\n{scope}}}\n" for scope in scopes) + "}\n", tmp_path)


@each_of(PAGES)
def test_no_block_is_passed_over(page):
    text = page.read_text()
    assert {match[2] for match in BLOCK.finditer(text) if not match[1]} <= {"python", "sh", "cpp", "text"}
    assert re.findall(r"^    warploom .*", BLOCK.sub("", text), re.MULTILINE) == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_of(PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_reference_is_that_of_this_build():
    made = run(sys.executable, "tools/reference.py").stdout
    assert (ROOT / "docs/reference.md").read_text() == made, "run: python tools/reference.py > docs/reference.md"
