"""Options, markers and the `device` fixture. docs/testing.md describes them."""

import json
import os
from pathlib import Path

import pytest

# Read once, when the library starts: fresh memory is poisoned, and the cpu device checks every access.
os.environ.setdefault("WARPLOOM_POISON", "1")
os.environ.setdefault("WARPLOOM_CHECK", "1")
# Tests see the default plans, whatever this machine has been tuned to.
os.environ.setdefault("WARPLOOM_TUNING", "off")

import warploom as wl  # noqa: E402
from harness.devices import TARGETS, chosen_devices, default_device, is_real_gpu, missing_compiler, missing_device  # noqa: E402
from harness.sample import is_worth_its_time  # noqa: E402


def part_of_parts(text):
    part, parts = map(int, text.split("/"))
    if not 1 <= part <= parts:
        raise ValueError(text)
    return part, parts


def pytest_addoption(parser):
    group = parser.getgroup("warploom")
    group.addoption("--device", action="append", default=[], help="run on this device (default: all, and simulators)")
    group.addoption("--target", action="append", default=[], help="compile the case table for this offline target")
    group.addoption("--family", action="append", default=[], help="take cases from tests/cases/FAMILY.py alone")
    group.addoption("--full", action="store_true", help="also run what is outside the covering sample")
    group.addoption("--part", type=part_of_parts, default=(1, 1), metavar="K/N", help="run the Kth of N sets of files")
    group.addoption("--draws", type=int, metavar="N", help="draw N random calls on each device in tests/differential")
    group.addoption("--first-seed", type=int, metavar="SEED", help="start those draws from this seed")
    group.addoption("--require", action="append", default=[], help="fail without this device or offline target")
    group.addoption("--results", metavar="FILE", help="write each case's op, device, dtype and outcome as JSON")


def pytest_configure(config):
    for name in config.getoption("require"):
        if reason := missing_compiler(name) if name in TARGETS else missing_device(name):
            raise pytest.UsageError(f"{name} is required: {reason}")
    if config.getoption("results") and not hasattr(config, "workerinput"):
        config.pluginmanager.register(ResultsFile(Path(config.getoption("results"))))


def pytest_report_header(config):
    return f"devices: {', '.join(chosen_devices(config)) or 'none'}"


def pytest_generate_tests(metafunc):
    marks = metafunc.definition.iter_markers("parametrize")
    if "device" in metafunc.fixturenames and not any("device" in mark.args[0] for mark in marks):
        config, devices = metafunc.config, chosen_devices(metafunc.config)
        if not (config.getoption("full") or config.getoption("device")):
            devices = [name for name in devices if is_worth_its_time(name, metafunc.definition.path.parent.name)]
        metafunc.parametrize("device", devices, indirect=True)


def pytest_collection_modifyitems(config, items):
    part, parts = config.getoption("part")
    files = set(sorted({item.path for item in items})[part - 1 :: parts])

    def is_chosen(item):
        return item.path in files and (config.getoption("full") or not item.get_closest_marker("full"))

    config.hook.pytest_deselected(items=[item for item in items if not is_chosen(item)])
    items[:] = filter(is_chosen, items)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        named = item.callspec.params.get("device") if hasattr(item, "callspec") else None
        if not any(is_real_gpu(wl.Device(name).info) for name in ([named] if named else chosen_devices(item.config))):
            pytest.skip("needs a real GPU")


@pytest.fixture
def device(request):
    """Each chosen device in turn, which is also the default device while the test runs."""
    with default_device(wl.Device(request.param)) as chosen:
        yield chosen


class ResultsFile:
    def __init__(self, path):
        self.path = path
        self.rows = []

    def pytest_runtest_logreport(self, report):
        case = dict(report.user_properties).get("case")
        if case and report.when == "call":
            reason = {"reason": report.longrepr[2].removeprefix("Skipped: ")} if report.skipped else {}
            self.rows.append(case | {"outcome": report.outcome} | reason)

    def pytest_sessionfinish(self):
        if self.rows:
            self.path.write_text("[\n" + ",\n".join(map(json.dumps, self.rows)) + "\n]\n")
