"""Times the first call of an elementwise op, with a cold and then a warm disk cache: `python bench/budgets.py`."""

import os
import subprocess
import sys
import tempfile

FIRST_CALL = """
import time, numpy, warploom as wl
x = wl.asarray(numpy.ones(1024, "float32"), copy=True)
wl.synchronize()
start = time.perf_counter()
wl.swish(x)
wl.synchronize()
print((time.perf_counter() - start) * 1000)
"""
BUDGETS_MS = {"first call, compiled": 300, "first call, from the disk cache": 10}


def main() -> None:
    with tempfile.TemporaryDirectory() as cache:
        for name, budget in BUDGETS_MS.items():
            environment = os.environ | {"WARPLOOM_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
            taken = float(subprocess.check_output([sys.executable, "-c", FIRST_CALL], env=environment))
            print(f"{name}: {taken:.1f} ms (budget {budget} ms)")


if __name__ == "__main__":
    main()
