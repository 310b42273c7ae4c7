"""Runs the case table on each device, and compiles its kernels for each target that has no device here."""

import pytest

import warploom as wl
from harness import run_case
from harness.case import compile_together, load_table, runs_somewhere
from harness.devices import MATRIX_SIMULATORS, chosen_devices, chosen_targets, default_device, is_real_gpu, is_stand_in
from harness.sample import SMALL_WORKGROUPS, sample

BATCH = 32


def pytest_generate_tests(metafunc):
    config = metafunc.config
    places = chosen_devices(config) if metafunc.function is test_case else chosen_targets(config)
    if metafunc.function is test_case and not config.getoption("device") and not config.getoption("target"):
        places += [SMALL_WORKGROUPS, *MATRIX_SIMULATORS]
    table = load_table(config.getoption("family")) if places else []
    rows = []
    for place in places:
        chosen = table if config.getoption("full") else sample(table, place)
        for start in range(0, len(chosen), BATCH):
            batch = [case for _, case in chosen[start : start + BATCH]]
            rows += [
                pytest.param(place, case, batch, id=f"{place}-{family}-{case}")
                for family, case in chosen[start : start + BATCH]
            ]
    metafunc.parametrize(("place", "case", "batch"), rows)


def run_and_record(case, device, record_property):
    info = device.info
    row = {"op": case.name, "dtype": next(iter(case.dtypes), None), "device": str(device), "case": str(case)}
    where = {"backend": info.backend, "is_gpu": is_real_gpu(info) and not info.offline, "offline": info.offline}
    if is_stand_in(info):
        where |= {"device": info.name, "stand_in": True}
    record_property("case", row | where)
    with default_device(device):
        run_case(case, device)


def test_case(place, case, batch, record_property):
    try:
        run_and_record(case, wl.Device(place), record_property)
    except pytest.skip.Exception as skipped:
        assert place != "cpu" or runs_somewhere(case), f"no device runs this case; cpu {skipped}"
        raise


def test_case_compiles(place, case, batch, record_property):
    device = wl.offline_device(place)
    if device.backend == "hip" and batch:
        with default_device(device):
            compile_together(batch, device)
        batch.clear()
    run_and_record(case, device, record_property)
