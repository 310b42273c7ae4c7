"""The names that a forced plan may use."""

import re
import warnings

import pytest

import warploom as wl
from harness.programs import ROOT


def test_an_unknown_name_is_a_warning():
    with pytest.warns(UserWarning, match="'softmax.thread', .* did you mean 'softmax.threads'"):
        with wl.forced_plan({"softmax.thread": 64}):
            assert wl.softmax(wl.zeros(2, device="cpu")).tolist() == [0.5, 0.5]


def test_in_this_suite_it_is_an_error():
    with pytest.raises(UserWarning, match="no op makes a choice"), wl.forced_plan({"fft.interleave_rows": 1}):
        pass


def test_every_choice_in_the_source_is_known():
    sources = "".join(path.read_text() for path in (ROOT / "src").rglob("*.cpp"))
    names = set(re.findall(r'\b(?:choose|choose_power_of_two|dispatch)\(\s*"([\w.]+)",', sources))
    assert "matmul.parts" in names
    with warnings.catch_warnings(record=True, action="always") as unknown, wl.forced_plan(dict.fromkeys(names, 0)):
        assert [str(warning.message) for warning in unknown] == [], "add these to src/runtime/choice_names.cpp"
