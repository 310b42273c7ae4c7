import runpy
import struct
import sys
import wave
from pathlib import Path

import numpy as np
import pytest

SCRIPT = Path(__file__).parents[2] / "examples/spectrogram/spectrogram.py"


def run(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [str(SCRIPT), *map(str, arguments)])
    runpy.run_path(str(SCRIPT), run_name="__main__")


def test_it_draws_a_sound_of_its_own(tmp_path, monkeypatch):
    run(monkeypatch, "-o", tmp_path / "tune.png")
    picture = (tmp_path / "tune.png").read_bytes()
    assert picture.startswith(b"\x89PNG")
    assert struct.unpack(">II", picture[16:24]) == (497, 257)


@pytest.mark.parametrize("width", [1, 2, 3])
def test_it_finds_a_tone(tmp_path, monkeypatch, capsys, width):
    tone = np.sin(2 * np.pi * 1240 * np.arange(4000) / 8000).repeat(2) * 2**30
    samples = tone.astype("<i4").view(np.uint8).reshape(-1, 4)[:, 4 - width :] ^ (128 if width == 1 else 0)
    with wave.open(str(tmp_path / "tone.wav"), "wb") as file:
        file.setparams((2, width, 8000, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    run(monkeypatch, tmp_path / "tone.wav", "-o", tmp_path / "tone.png", "--window", 400)
    assert "0.5 s, 0 to 4000 Hz, strongest near 1240 Hz" in capsys.readouterr().out


def test_it_refuses_what_is_not_a_wav_file(tmp_path, monkeypatch, capsys):
    with pytest.raises(SystemExit):
        run(monkeypatch, SCRIPT, "-o", tmp_path / "never.png")
    assert "cannot read" in capsys.readouterr().err
