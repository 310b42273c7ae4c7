import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("name", "size", "report"),
    [
        ("lorenz", "--systems=9", "9 systems solved"),
        ("heat", "--points=24", "status 0"),
        ("kinetics", "--starts=4", "within 10% of the truth"),
    ],
)
def test_it_solves_and_draws(name, size, report, tmp_path, monkeypatch, capsys):
    pytest.importorskip("matplotlib")
    script, picture = EXAMPLES / name / f"{name}.py", tmp_path / "picture.png"
    monkeypatch.setattr(sys, "argv", [str(script), size, "-o", str(picture)])
    runpy.run_path(str(script), run_name="__main__")
    assert report in capsys.readouterr().out
    assert picture.read_bytes().startswith(b"\x89PNG")
