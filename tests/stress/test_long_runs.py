"""Long runs hold their memory flat, and compile a bounded number of kernels."""

import json
import sys

import pytest

from harness.devices import is_real_gpu
from harness.scripts import run_script

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

MIB = 1 << 20
START = """
import json, os, resource
import numpy as np

def report():
    with open("/proc/self/statm") as file:
        resident = int(file.read().split()[1]) * resource.getpagesize()
    pool = wl.memory_stats()
    os.write(2, json.dumps({"resident": resident, "in_use": pool.in_use, "cached": pool.cached}).encode() + b"\\n")
"""


def halves(script, *arguments, device):
    """What the script's two calls of `report()` saw, each with the count of kernels compiled until then."""
    environment = {"WARPLOOM_DEVICE": str(device), "WARPLOOM_LOG": "1", "WARPLOOM_CHECK": "0", "WARPLOOM_POISON": "0"}
    reports, kernels = [], 0
    for line in run_script(START + script, *arguments, **environment).stderr.splitlines():
        kernels += line.startswith("warploom: compiled")
        if line.startswith("{"):
            reports.append(json.loads(line) | {"kernels": kernels})
    return reports


def check_changing_shapes(device, calls, longest, most_kernels):
    script = """
calls, longest = map(int, sys.argv[1:])
rng, names = np.random.default_rng(0), list(workloads.FAMILIES)
for call in range(1, calls + 1):
    workloads.run(names[call % len(names)], rng, lambda: int(rng.integers(1, longest + 1)), check=call % 101 == 0)
    if call % (calls // 2) == 0:
        report()
"""
    first, second = halves(script, calls, longest, device=device)
    print(first, second)
    new_kernels = second["kernels"] - first["kernels"]
    assert second["kernels"] <= most_kernels
    assert new_kernels <= first["kernels"] // 5
    # A transform's kernel takes about 100 KiB on cpu, and a GPU's compiler keeps more.
    assert second["resident"] - first["resident"] < MIB + new_kernels * (MIB // 8 if device == "cpu" else MIB)
    assert second["in_use"] - first["in_use"] < MIB // 16
    assert second["cached"] - first["cached"] < first["cached"] // 4


def test_changing_shapes():
    check_changing_shapes("cpu", calls=12_000, longest=8, most_kernels=450)


@pytest.mark.full
def test_many_calls_with_changing_shapes(device):
    if str(device) == "cpu":
        check_changing_shapes(device, calls=100_000, longest=64, most_kernels=1350)
    elif is_real_gpu(device.info):
        check_changing_shapes(device, calls=100_000, longest=4, most_kernels=550)
    elif device.backend != "cpu":
        # On every driver the process still grows by a few MiB in its first 3,000 calls.
        check_changing_shapes(device, calls=8_000, longest=2, most_kernels=300)
    else:
        pytest.skip("too slow on a simulator")


@pytest.mark.full
@pytest.mark.parametrize(
    ("call", "count", "least_kernels"),
    [
        ("wl.fuse(lambda x: x + n)(x)", 5000, 5000),
        ("wl.ode.solve(lambda t, y, p: [n / 1e4 - y[0]], x[:1], (0, 1), method='rk4', dt=1)", 5000, 5000),
        ("wl.fft.fft(x, n=n % 800 + 1)", 800, 513),  # 512 plans are kept; some lengths share a kernel
    ],
    ids=["fused functions", "right-hand sides", "transform lengths"],
)
def test_caches_stop_growing_once_they_are_full(call, count, least_kernels):
    script = f"""
x = wl.ones(8)
for n in range(1, 2 * {count} + 1):
    {call}
    if n % {count} == 0:
        report()
"""
    first, second = halves(script, device="cpu")
    print(first, second)
    assert first["kernels"] >= least_kernels
    assert second["resident"] < 1.05 * first["resident"]
    assert second["in_use"] <= 1.25 * first["in_use"]
