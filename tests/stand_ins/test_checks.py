"""The self-check and `warploom check`, against drivers with faults."""

import json
import re

import pytest

from harness.programs import BUILD
from harness.stand_ins import script_under, under

TARGETS = ["hip:gfx942", "metal"]
COMMAND = BUILD / "bin/warploom"


@pytest.mark.parametrize("target", ["hip:gfx90a", "hip:gfx1030", "hip:gfx1100", "hip:gfx1201", "metal"])
def test_the_self_check_passes_and_runs_once(target, tmp_path):
    def checks(**more):
        result = under(
            target,
            COMMAND,
            "devices",
            "-d",
            target.split(":")[0],
            WARPLOOM_CACHE_DIR=str(tmp_path),
            WARPLOOM_LOG="1",
            **more,
        )
        return result.stderr.count("small kernels")

    assert [checks(), checks()] == [1, 0]
    if target == "metal":
        assert checks(STAND_IN_BUILD="2") == 1


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("idle", "in the test of arithmetic, result 0 is 0"),
        ("shuffle", "in the test of exchanges between threads"),
        ("layout", "in the test of the float16 matrix unit"),
        ("lost", ".*the stand-in failed"),
    ],
)
def test_a_device_that_fails_it_is_passed_over(target, fault, reason, tmp_path):
    backend = target.split(":")[0]
    message = f"{backend}:0 .* failed its self-check and is not used: {reason}.*--report"
    script = f"""
        with pytest.raises(wl.Unsupported, match="{message}"):
            wl.Device("{backend}")
        if "{fault}" == "idle":
            del os.environ["WARPLOOM_DEVICE"]
            assert wl.default_device().backend != "{backend}"
    """
    result = script_under(target, script, STAND_IN_FAULT=fault, WARPLOOM_CACHE_DIR=str(tmp_path))
    assert re.search("warning: " + message, result.stderr)


def test_check_fails_a_driver_that_runs_nothing():
    settings = {"STAND_IN_FAULT": "idle", "WARPLOOM_SELF_CHECK": "off", "WARPLOOM_POISON": "0"}
    assert (
        "2 of 2 ops failed" in under("hip:gfx942", COMMAND, "check", "negative", "zeros", status=1, **settings).stderr
    )


@pytest.mark.parametrize(("target", "instruction"), [("hip:gfx942", "mfma"), ("metal", "simdgroup_multiply")])
def test_a_report_has_the_source_of_what_failed(target, instruction, tmp_path):
    command = COMMAND, "check", "matmul", "--dtype", "f16", "--shape", "64x64", "--report", tmp_path / "report.json"
    under(target, *command, status=1, STAND_IN_FAULT="layout", WARPLOOM_SELF_CHECK="off")
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["device"]["name"].startswith("Stand-in") and report["running"] is None
    ((op, dtype, passed, kernels),) = [(x["op"], x["dtype"], x["passed"], x["kernels"]) for x in report["ops"]]
    assert (op, dtype, passed) == ("matmul", "float16", False)
    assert instruction in kernels[0]["source"]
