"""Threads that share a device. threads_test.cpp has the same for ThreadSanitizer."""

import concurrent.futures
import sys
import threading

import numpy as np
import pytest

import warploom as wl
from harness.devices import is_real_gpu
from harness.scripts import run_script

THREADS = 8


def together(work):
    """The results of `work(0)` to `work(7)`, which start at once."""
    barrier = threading.Barrier(THREADS)

    def start(index):
        barrier.wait()
        return work(index)

    with concurrent.futures.ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(start, range(THREADS)))


def test_eight_threads_run_every_family_from_cold(device, request):
    if not (device.info.is_gpu or str(device) in ("cpu", "cpu:wide32") or request.config.getoption("full")):
        pytest.skip("needs --full")
    script = """
import concurrent.futures
def work(seed):
    for round in range(int(sys.argv[1])):
        workloads.run_all(100 * seed + round)
        wl.empty_cache()
with concurrent.futures.ThreadPoolExecutor(8) as pool:
    list(pool.map(work, range(8)))
assert wl.memory_stats().in_use < 1 << 20
"""
    run_script(script, 20 if is_real_gpu(device.info) else 2, WARPLOOM_DEVICE=str(device), WARPLOOM_CACHE_DIR="off")


def test_captures_survive_other_threads_giving_memory_back(device):
    def work(index):
        for _ in range(100 if is_real_gpu(device.info) else 5):
            x = wl.zeros(100)
            if index % 2:
                del x
                wl.empty_cache()
            else:
                assert wl.capture(lambda x=x: sum([x + 1] * 20, x))().numpy()[-1] == 20

    together(work)


def test_threads_share_an_optimizer(device):
    weights, grad = wl.zeros(100), wl.ones(100)
    optimizer = wl.optim.SGD([weights], lr=0.5)

    def work(index):
        for _ in range(25):
            optimizer.lr = 0.5
            optimizer.step([grad + 0])
            assert optimizer.lr == 0.5

    together(work)
    assert np.array_equal(weights.numpy(), np.full(100, -100))


def test_threads_add_to_an_index_and_remove_from_it(device):
    index = wl.search.Index(wl.zeros((1, 4)), ids=[0])

    def work(thread):
        kept, dropped = 1 + thread, 100 + thread
        index.add(np.full((2, 4), [[kept], [dropped]], "float32"), ids=[kept, dropped])
        index.remove([dropped])
        assert index.search(np.full(4, kept, "float32"), 1).indices.tolist() == [kept]

    together(work)
    assert sorted(index.ids().tolist()) == list(range(THREADS + 1))


def test_another_threads_wait_does_not_lose_a_fault(device):
    x, outside = wl.zeros(10), wl.full(1 << 16, 10, dtype="int32")
    raised, done = [], threading.Event()

    def wait():
        try:
            wl.synchronize()
        except wl.InvalidArgument as error:
            raised.append(error)

    def keep_waiting():
        while not done.is_set():
            wait()

    for _ in range(5):
        raised.clear()
        done.clear()
        waiter = threading.Thread(target=keep_waiting)
        waiter.start()
        wl.take(x, outside)
        wait()
        done.set()
        waiter.join()
        assert raised


def forced_threads(x):
    return wl.observe_plan(lambda: x + x).launches[0].workgroup_size


def test_threads_share_a_scope():
    x = wl.empty(1 << 20, device=wl.offline_device("cuda"))
    usual, scope = forced_threads(x), wl.forced_plan({"elementwise.threads": 512})
    barrier = threading.Barrier(THREADS)

    def work(index):
        with scope:
            barrier.wait()
            inside = forced_threads(x)
        return inside, forced_threads(x)

    assert together(work) == [(512, usual)] * THREADS


def test_scopes_may_end_in_any_order():
    x = wl.empty(1 << 20, device=wl.offline_device("cuda"))
    usual = forced_threads(x)

    def coroutine(threads):
        with wl.forced_plan({"elementwise.threads": threads}):
            yield

    first, second = coroutine(128), coroutine(512)
    next(first), next(second)
    first.close()
    assert forced_threads(x) == 512
    second.close()
    assert forced_threads(x) == usual


def lets_others_run(call, tries=20_000):
    """Whether this thread gets a turn while another is inside `call`, however the system schedules the two."""
    inside, seen = [False], threading.Event()

    def work():
        for _ in range(tries):
            inside[0] = True
            call()
            inside[0] = False
            if seen.is_set():
                return

    # With so long an interval, a thread gives up the GIL only of its own accord.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        worker = threading.Thread(target=work)
        worker.start()
        if inside[0]:
            seen.set()
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    return seen.is_set()


def calls_that_wait_or_compile(file):
    x = wl.ones((300, 300), device="cpu")
    optimizer, index, graph = wl.optim.SGD([x.copy()]), wl.search.Index(x), wl.capture(lambda: x @ x)
    offline = wl.empty(10, device=wl.offline_device("cuda"))
    numbers = iter(range(1 << 30))
    quantized, squared = wl.quant.quantize(x, "int8"), wl.fuse(lambda x: x * x)
    return {
        "op": lambda: wl.exp(x),
        "operator": lambda: x @ x,
        "numpy": x.T.numpy,
        "astype": lambda: x.astype("float16"),
        "to": lambda: x.to("cpu:wide32"),
        "assign": lambda: x.__setitem__(..., 1),
        "synchronize": lambda: wl.synchronize("cpu"),
        "step": lambda: optimizer.step([x]),
        "search": lambda: index.search(x, 3),
        "replay": graph,
        "solve": lambda: wl.ode.solve(lambda t, y, p: [-y[0]], x[:, :1], (0, 1)),
        "compile": lambda: wl.fuse(lambda x: x + next(numbers))(offline),
        "vjp": lambda: squared.vjp(x, x),
        "quantize": lambda: wl.quant.quantize(x, "int4"),
        "quant.matmul": lambda: wl.quant.matmul(x, quantized),
        "kmeans": lambda: wl.search.kmeans(x, 2, iterations=1),
        "Index.save": lambda: index.save(file),
        "export_cache": lambda: wl.export_cache(file),
        "import_cache": lambda: wl.import_cache(file),
    }


def test_the_gil_is_released(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPLOOM_CACHE_DIR", str(tmp_path))
    calls = calls_that_wait_or_compile(tmp_path / "file")
    assert [name for name, call in calls.items() if not lets_others_run(call)] == []
    assert not lets_others_run(lambda: wl.float32.itemsize, tries=100)
