"""The printed HIP and Metal kernels, run. With --full that is the whole case table."""

import re

import pytest

from harness.programs import BUILD
from harness.stand_ins import pytest_under, under

TARGETS = ["hip:gfx942", "hip:gfx1100", "metal"]
CASES = "tests/ops/test_cases.py"


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("target", TARGETS)
def test_every_op_and_variant(target, request):
    extent = ["--full"] if request.config.getoption("full") else []
    results = BUILD / f"results-{target.replace(':', '-')}.json"
    pytest_under(target, CASES, "tests/backends/test_drivers.py", "-k", "hip or metal", "--results", results, *extent)


@pytest.mark.parametrize("target", ["hip:gfx90a", "hip:gfx1201"])
@pytest.mark.full
def test_the_other_matrix_units(target):
    pytest_under(target, CASES, "--full", "-k", "mma or flash")


@pytest.mark.parametrize("target", ["hip:gfx1100", "metal"])
@pytest.mark.parametrize(("fault", "family"), [("shuffle", "softmax"), ("layout", "attention")])
def test_a_fault_fails_the_sample(target, fault, family):
    settings = {"STAND_IN_FAULT": fault, "WARPLOOM_SELF_CHECK": "off"}
    output = pytest_under(target, CASES, "--family", family, "-x", status=1, **settings).stdout
    assert "AssertionError" in output


@pytest.mark.parametrize("target", TARGETS)
def test_the_corners_of_the_language(target):
    under(target, BUILD / "bin/warploom_tests", "--gtest_filter=Dialects.*")


def test_results_where_subnormals_are_zero():
    pytest_under("metal", "tests/ops/test_linalg.py", "tests/ops/test_elementwise.py", "-k", "subnormal")


@pytest.mark.full
@pytest.mark.parametrize("target", ["hip:gfx942", "metal"])
def test_digits_trains(target):
    output = under(target, BUILD / "bin/digits").stdout
    right, total = map(int, re.search(r"\((\d+) of (\d+)\)", output).groups())
    assert "Stand-in" in output and right / total >= 0.96
