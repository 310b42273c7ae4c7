"""Ten times the work takes about ten times the launches, threads, source and memory."""

import numpy as np
import pytest

import warploom as wl
from harness.devices import default_device


def optimizer_of_many_arrays(n):
    wl.optim.Adam([wl.empty(300) for _ in range(n)]).step([wl.empty(300) for _ in range(n)], max_grad_norm=1)


def chain_that_reuses_its_values(n):
    def chain(x):
        for _ in range(n):
            x = x * x + x
        return x

    wl.fuse(chain)(wl.empty(1000))


def long_capture(n):
    wl.capture(lambda: sum([wl.empty(1000)] * n))()


def search(n):
    wl.search.knn(wl.empty((300, 64)), wl.empty((10_000 * n, 64)), 10)


def growing_index(n):
    index = wl.search.Index(wl.empty((64, 64)))
    for _ in range(n):
        index.add(wl.empty((64, 64)))


WORK = {
    "optimizer": optimizer_of_many_arrays,
    "fuse": chain_that_reuses_its_values,
    "capture": long_capture,
    "knn": search,
    "index": growing_index,
    "concat": lambda n: wl.concat([wl.empty(1000)] * n),
    "live arrays": lambda n: [wl.zeros(1000) for _ in range(n)],
    "sum": lambda n: wl.sum(wl.empty((10_000 * n, 100)), axis=0),
    "softmax": lambda n: wl.softmax(wl.empty((10, 100_000 * n))),
    "topk": lambda n: wl.topk(wl.empty((10, 100_000 * n)), 100),
    "matmul": lambda n: wl.empty((256, 10_000 * n)) @ wl.empty((10_000 * n, 256)),
    "conv": lambda n: wl.conv2d(wl.empty((4 * n, 64, 56, 56)), wl.empty((64, 64, 3, 3))),
    "fft": lambda n: wl.fft.fft(wl.empty((100 * n, 4096), dtype="complex64")),
    "attention": lambda n: wl.attention(wl.empty((1, 8, 256, 64)), *[wl.empty((1, 8, 1000 * n, 64))] * 2),
    "flash attention": lambda n: wl.attention(*[wl.empty((n, 8, 1024, 64), dtype="float16")] * 3),
    "layer_norm": lambda n: wl.layer_norm_backward(*[wl.empty((1000 * n, 768))] * 2, wl.empty(768)),
    "scan": lambda n: wl.cumulative_sum(wl.empty(100_000 * n)),
    "sort": lambda n: wl.argsort(wl.empty(100_000 * n)),
    "index_add": lambda n: wl.index_add(wl.empty((1000, 64)), wl.empty(10_000 * n, dtype="int32"), 1),
    "solve": lambda n: wl.linalg.solve(*[wl.empty((100 * n, 48, 48))] * 2),
    "quant": lambda n: wl.quant.matmul(wl.empty((64, 1024)), wl.quant.quantize(wl.empty((1000 * n, 1024)), "int4")),
    "sampling": lambda n: wl.random.categorical(wl.empty((8, 10_000 * n)), top_p=0.9, seed=0),
    "muon": lambda n: wl.optim.Muon([wl.empty((64, 64)) for _ in range(n)]).step([wl.empty((64, 64))] * n),
}


def memory_taken(work):
    wl.empty_cache()
    wl.reset_peak_memory()
    before = wl.memory_stats().in_use
    work()
    return wl.memory_stats().peak_in_use - before


def cost(work):
    launches = wl.observe_plan(work).launches
    return {
        "launches": len(launches),
        "source": sum(len(launch.source) for launch in launches),
        "threads": sum(launch.workgroups * launch.workgroup_size for launch in launches),
        "memory": memory_taken(work),
    }


@pytest.mark.parametrize("target", ["cuda:sm_90a", "opencl"])
@pytest.mark.parametrize("name", WORK)
def test_cost_grows_in_step_with_the_work(name, target):
    with default_device(wl.offline_device(target)):
        usual, tenfold = cost(lambda: WORK[name](10)), cost(lambda: WORK[name](100))
    # Rounding up can double a count: to whole tiles, and for an index to twice its rows. A square law would give 100.
    assert {what: tenfold[what] / usual[what] for what in usual if tenfold[what] > 20 * usual[what]} == {}


def test_output_times_cost_only_their_results():
    def solve(times):
        y0 = wl.ones((100, 1))
        return wl.ode.solve(lambda t, y, p: [-y[0]], y0, (0, 1), t_eval=np.linspace(0, 1, times))

    with default_device(wl.Device("cpu")):
        assert solve(10_000).steps.tolist() == solve(1000).steps.tolist()
        assert memory_taken(lambda: solve(10_000)) < 1.25 * 4 * 100 * 10_000


def test_each_of_many_groups_takes_its_own_rate():
    params = [wl.zeros(1, device="cpu") for _ in range(300)]
    optimizer = wl.optim.SGD([{"params": [p]} for p in params])
    for rate, group in enumerate(optimizer.param_groups):
        group["lr"] = rate
    optimizer.step([wl.full(1, -1.0, device="cpu")] * len(params))
    assert wl.concat(params).tolist() == list(range(300))
