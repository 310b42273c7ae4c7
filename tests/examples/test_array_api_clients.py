"""SciPy and scikit-learn on our arrays. Each runs in a process of its own, since SciPy reads its switch on import."""

import re
import sys

import pytest

from harness.programs import ROOT, run

SETTINGS = {"SCIPY_ARRAY_API": "1", "WARPLOOM_DEVICE": "cpu", "WARPLOOM_CHECK": "0"}


@pytest.fixture(autouse=True)
def _needs_scikit_learn():
    pytest.importorskip("sklearn")


def test_the_example_classifies_digits():
    report = run(sys.executable, ROOT / "examples/array_api/digits.py", **SETTINGS)
    assert float(re.search(r"([\d.]+)% right, on cpu", report.stdout)[1]) > 92


def test_results_stay_on_the_device_and_match_numpy():
    run(sys.executable, ROOT / "tests/examples/array_api_clients.py", **SETTINGS)
