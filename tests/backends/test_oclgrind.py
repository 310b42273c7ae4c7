"""Runs a small case of each kernel that uses shared memory under Oclgrind, which sees races and stray accesses."""

import math
import sys
from pathlib import Path

import pytest

import warploom as wl
from harness import run_case
from harness.case import load_table
from harness.devices import default_device
from harness.programs import ROOT, run

DRIVER = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
# Dearer cases take a minute or more each, so they wait for --full. The simulators look for races in them meanwhile.
MOST_COST = 1e8


def shared_memory_users(case, device):
    """The case's launches that use shared memory, and a measure of its whole cost."""
    with default_device(device):
        try:
            launches = run_case(case, device, compile=False)
        except pytest.skip.Exception:
            return [], 0
    cost = sum(launch.workgroups * launch.workgroup_size * len(launch.source) for launch in launches)
    return [launch for launch in launches if launch.shared_bytes > 0], cost


def smallest_cases(full):
    """The cheapest case for each kernel name and forced variant; with `full`, for each dtype and whole plan too."""
    offline = wl.offline_device("opencl")
    best = {}
    for _, case in load_table():
        # The cost does not count loops, so one workgroup that walks a long array would pass for cheap.
        is_long = any(math.prod(getattr(x, "shape", ())) > 1 << 17 for x in case.args)
        launches, cost = ([], 0) if case.slow or is_long else shared_memory_users(case, offline)
        kernels = {launch.kernel for launch in launches}
        # A sort's many barriers take minutes and gigabytes.
        if "sort_scatter" in kernels and not full:
            continue
        variant = str((case.plan, case.dtypes[:1]) if full else [v for v in case.plan.values() if isinstance(v, str)])
        for launch in launches:
            if cost < best.get((launch.kernel, variant), (float("inf") if full else MOST_COST,))[0]:
                best[launch.kernel, variant] = cost, case
    return list({id(case): case for _, case in best.values()}.values())


def main(amount):
    device = wl.Device("opencl")
    assert "Oclgrind" in device.info.name, device.info.name
    if amount == "one":
        wl.sum(wl.ones(1000, device=device)).item()
        return
    for case in smallest_cases(amount == "full"):
        with default_device(device):
            try:
                run_case(case, device)
            except pytest.skip.Exception:
                continue
        print(case, flush=True)


def under_oclgrind(amount, log, **environment):
    """The cases that ran, and Oclgrind's findings, which do not change the exit status."""
    if not DRIVER.exists():
        pytest.skip("Oclgrind is not installed")
    environment |= {"OCL_ICD_VENDORS": str(DRIVER), "OCLGRIND_DATA_RACES": "1", "OCLGRIND_LOG": str(log)}
    environment["PYTHONPATH"] = f"{ROOT / 'tests'}:{Path(wl.__file__).parents[1]}"
    return run(sys.executable, __file__, amount, **environment).stdout.splitlines(), log.read_text()[:4000]


def test_no_races_or_stray_accesses(request, tmp_path):
    ran, findings = under_oclgrind("full" if request.config.getoption("full") else "sample", tmp_path / "log")
    assert len(ran) >= 10
    assert findings == ""


def test_a_missing_barrier_would_be_found(tmp_path):
    _, findings = under_oclgrind(
        "one", tmp_path / "log", OCLGRIND_BUILD_OPTIONS="-Dbarrier=(void)", WARPLOOM_CACHE_DIR="off"
    )
    assert "data race" in findings


if __name__ == "__main__":
    main(sys.argv[1])
