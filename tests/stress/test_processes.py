"""Processes that share a kernel cache, fork, are interrupted, or exit at an awkward moment."""

import concurrent.futures
import sys

import pytest

from harness.devices import missing_compiler
from harness.programs import run
from harness.scripts import run_script
from harness.stand_ins import pytest_under


def at_once(count, script, **environment):
    with concurrent.futures.ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda seed: run_script(script, seed, **environment).stdout, range(count)))


def damage(entries):
    """Each entry in one of the ways that a crash, a disk or a person might."""
    for position, entry in enumerate(entries):
        content = entry.read_bytes()
        flipped = content[:-1] + bytes([content[-1] ^ 1])
        if position % 4 == 3:
            entry.unlink()
            entry.mkdir()
        else:
            entry.write_bytes([content[: len(content) // 2], flipped, b""][position % 4])


def check_shared_cache(script, folder, **environment):
    """Eight processes fill a cold cache. Later ones print the same from it: whole, damaged, and unwritable."""
    environment["WARPLOOM_CACHE_DIR"] = str(folder)
    (folder / "kernels").mkdir()
    with open(folder / "kernels" / f"{0:032}.{0:08}.part", "wb") as sparse:  # left by a killed process, and too large
        sparse.truncate(1 << 30)
    (printed,) = set(at_once(8, script, **environment))
    entries = sorted((folder / "kernels").iterdir())
    assert len(entries) >= 4
    assert [entry for entry in entries if entry.suffix] == []

    files = [entry.stat().st_ino for entry in entries]
    assert at_once(1, script, **environment) == [printed]
    assert [entry.stat().st_ino for entry in sorted((folder / "kernels").iterdir())] == files

    damage(entries[:4])
    assert at_once(2, script, **environment) == [printed] * 2
    assert all(entry.stat().st_size > 32 for entry in entries[:3])

    # Permissions do not bind root, but nobody can make a folder inside a file.
    assert at_once(1, script, **environment | {"WARPLOOM_CACHE_DIR": str(entries[0])}) == [printed]


@pytest.mark.gpu
def test_eight_processes_run_every_family_from_a_cold_cache(device, tmp_path):
    if device.backend == "webgpu":
        pytest.skip("WebGPU gives out no binaries")
    check_shared_cache("workloads.run_all(int(sys.argv[1]))", tmp_path, WARPLOOM_DEVICE=str(device))


def test_eight_processes_compile_into_a_cold_cache(tmp_path):
    if reason := missing_compiler("cuda:sm_80"):
        pytest.skip(reason)
    script = """
target = wl.offline_device("cuda:sm_80")
for name in "abcd":
    print(wl.compile_offline(target, f'extern "C" __global__ void {name}() {{}}').split("'")[1])
"""
    check_shared_cache(script, tmp_path)


def skip_simulators(device):
    if str(device).startswith("cpu:"):
        pytest.skip("the same as on cpu")


def test_exit_with_arrays_alive_and_work_queued(device):
    skip_simulators(device)
    script = """
import numpy as np
x = wl.asarray(np.ones(1000, "float32"))
graph, fused, optimizer = wl.capture(lambda: x + x), wl.fuse(lambda x: x + x), wl.optim.SGD([x])
cycle = [x, graph, fused, optimizer, wl.asarray(np.ones(3), device="cpu").__dlpack__()]
cycle.append(cycle)
wl.forced_plan({}).__enter__()

class Late:
    def __del__(self, fused=fused, x=x, print=print):
        print(fused(x)[0].item())

late = Late()
for _ in range(100):
    graph()
"""
    result = run_script(script, WARPLOOM_DEVICE=str(device))
    assert (result.stdout, result.stderr) == ("2.0\n", "")


@pytest.mark.skipif(sys.platform != "linux", reason="it adds an exit handler through glibc")
@pytest.mark.parametrize("importer", ["main thread", "other thread"])
def test_exit_just_after_a_kernels_first_launch(device, importer, tmp_path):
    """A driver may compile on a thread of its own. Here the process lingers after the compiler's exit handlers."""
    skip_simulators(device)
    script = """
import concurrent.futures, ctypes, sys
if sys.argv[1] == "other thread":
    with concurrent.futures.ThreadPoolExecutor() as pool:
        pool.submit(__import__, "warploom")
import warploom as wl
libc = ctypes.CDLL(None)
libc["__cxa_atexit"](libc.sleep, ctypes.c_void_p(1), None)
small, large = wl.ones(1 << 10), wl.ones(1 << 20)
functions = [wl.fuse(lambda x, shift=shift: wl.sin(x) + shift) for shift in range(2)]
functions[0](small).numpy()
wl.warm(lambda: [function(large) for function in functions])
results = [function(large) for function in functions]
"""
    cold = {"POCL_CACHE_DIR": str(tmp_path), "MESA_SHADER_CACHE_DISABLE": "true"}
    assert run(sys.executable, "-c", script, importer, WARPLOOM_DEVICE=str(device), **cold).stderr == ""


def test_exit_with_daemon_threads_in_the_middle_of_calls(device):
    skip_simulators(device)
    script = """
import itertools, threading, time
import numpy as np
x, host, numbers = wl.ones(1 << 16), np.ones(1 << 18), itertools.count()
calls = [
    lambda: (x + x).numpy(),
    lambda: wl.asarray(host, dtype="float32"),
    lambda: wl.fuse(lambda x: x + next(numbers))(x),
    lambda: wl.fuse(lambda x: time.sleep(0.001) or x + x)(x),
    lambda: wl.warm(lambda: (wl.fuse(lambda x: x + next(numbers))(x), time.sleep(0.001))),
]
def repeat(call, started):
    while True:
        call()
        started.set()
for call in calls:
    started = threading.Event()
    threading.Thread(target=repeat, args=(call, started), daemon=True).start()
    started.wait()

class Slow:
    def __del__(self, sleep=time.sleep):
        sleep(0.05)

sys.slow = Slow()
"""
    assert run_script(script, WARPLOOM_DEVICE=str(device)).stderr == ""


FORK = """
import os, signal, warnings
warnings.simplefilter("ignore", DeprecationWarning)

def in_child(work):
    if (child := os.fork()) == 0:
        signal.alarm(100)
        work()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


def test_cpu_works_after_a_fork_among_busy_threads():
    script = """
import threading
import numpy as np
large, done = wl.ones((300, 300)), threading.Event()
def calls():
    assert wl.sum(large @ large * 0 + 1).item() == 90_000
    workloads.run("fft", np.random.default_rng(), lambda: 12)
    wl.empty_cache()
def repeat():
    while not done.is_set():
        calls()
calls()
threads = [threading.Thread(target=repeat) for _ in range(3)]
for thread in threads:
    thread.start()
try:
    for _ in range(int(sys.argv[1])):
        in_child(calls)
finally:
    done.set()
"""
    assert run_script(FORK + script, 10, WARPLOOM_DEVICE="cpu", WARPLOOM_CHECK="0").stderr == ""


def test_a_fork_while_another_thread_makes_each_familys_first_call():
    script = """
import threading
import numpy as np
import numpy.fft, numpy.ma, numpy.random, numpy.testing  # A child would wait for an import that was under way.
for name in workloads.FAMILIES:
    call = lambda: workloads.run(name, np.random.default_rng(0), lambda: 12)
    thread = threading.Thread(target=call)
    thread.start()
    in_child(call)
    thread.join()
"""
    assert run_script(FORK + script, WARPLOOM_DEVICE="cpu").stderr == ""


@pytest.mark.parametrize("call", ["wl.optim.SGD([x])", "wl.topk(x, 1)", "x.__array_namespace__()"])
def test_a_fork_while_another_thread_imports_one_of_our_modules(call):
    script = """
import threading, time
x, importing = wl.ones(4), threading.Event()
def linger_in_import(event, arguments):
    if event == "exec" and "warploom" in arguments[0].co_filename and not importing.is_set():
        importing.set()
        time.sleep(0.2)
sys.addaudithook(linger_in_import)
call = lambda: eval(sys.argv[1])
threading.Thread(target=call).start()
assert importing.wait(60)
in_child(call)
"""
    assert run_script(FORK + script, call, WARPLOOM_DEVICE="cpu").stderr == ""


def test_a_fork_first_imports_each_of_our_modules_that_needs_no_pytorch():
    script = """
import pkgutil
in_child(lambda: None)
names = {module.name for module in pkgutil.iter_modules(wl.__path__) if "torch" not in module.name}
assert {name for name in names if f"warploom.{name}" not in sys.modules} == {"__main__"}
"""
    assert run_script(FORK + script, WARPLOOM_DEVICE="cpu").stderr == ""


def test_a_fork_while_another_thread_is_in_a_function_that_we_called():
    """A fork does not wait for such a thread, so we must hold no lock there, and leave no work under way."""
    script = """
import threading
x, parent = wl.ones((4, 4)), os.getpid()
paused, resume = threading.Event(), threading.Event()
def pause(value=None):
    if os.getpid() == parent:
        paused.set()
        resume.wait()
    return value
def slow_to_compile(x):
    for _ in range(100):
        x = wl.sin(x)
    return x
rows, derived = (wl.fuse(lambda x: pause(x - wl.mean(x, axis=0, keepdims=True))) for _ in range(2))
long = wl.fuse(slow_to_compile)
for call in (
    lambda: rows(x),
    lambda: derived.vjp(x, x),
    lambda: wl.gemm(x, x, epilogue=lambda total: pause(total + 1)),
    lambda: wl.ode.solve(lambda t, y, p: pause([-y[0]]), x[:, :1], (0, 1), method="rodas5"),
    lambda: wl.search.kmeans(x, 1, progress=lambda *_: pause()),
    lambda: wl.capture(lambda: pause(x * x))(),
    lambda: wl.warm(lambda: pause(long(x))),
):
    paused.clear(), resume.clear()
    thread = threading.Thread(target=call, daemon=True)
    thread.start()
    paused.wait()
    in_child(lambda: (call(), long(x)))
    resume.set()
    thread.join()
"""
    assert run_script(FORK + script, WARPLOOM_DEVICE="cpu").stderr == ""


def test_a_driver_refuses_work_after_a_fork(device):
    if device.backend == "cpu":
        pytest.skip("cpu has no driver")
    script = """
x = wl.ones(5)
assert (x + x).tolist() == [2] * 5
graph, warm = wl.capture(lambda: x + x), lambda: wl.warm(lambda: x * x)
def child():
    for call in (lambda: x + x, lambda: wl.exp(x), x.numpy, lambda: wl.empty(1 << 20), wl.synchronize, graph, warm):
        try:
            call()
        except wl.DeviceError as error:
            print(error, flush=True)
    assert wl.sum(wl.ones(5, device="cpu")).item() == 5
in_child(child)
assert (x + x).tolist() == [2] * 5
"""
    lines = run_script(FORK + script, WARPLOOM_DEVICE=str(device)).stdout.splitlines()
    assert [line.startswith(f"{device} cannot be used in a forked process") for line in lines] == [True] * 7


def test_an_interrupt_leaves_the_device_usable(device):
    skip_simulators(device)
    script = """
import os, signal, threading, time
signal.signal(signal.SIGINT, signal.default_int_handler)
x = wl.ones((1000, 2))
def calls():
    while True:
        (x + x).numpy()
def solving():
    wl.ode.solve(lambda t, y, p: [y[1], -y[0]], x, (0, 1e6), method="rk4", dt=0.01, step_limit=1 << 30)
def tracing():
    wl.fuse(lambda x: [time.sleep(0.01) for _ in range(100_000)])(x)
def warming():
    wl.warm(lambda: (wl.sin(x), tracing()))
for work in (calls, solving, tracing, warming):
    before = wl.memory_stats().in_use
    try:
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        work()
    except KeyboardInterrupt:
        print("interrupted")
    assert wl.memory_stats().in_use == before
assert (x + x).numpy().sum() == 4000
"""
    assert run_script(script, WARPLOOM_DEVICE=str(device)).stdout.split() == ["interrupted"] * 4


@pytest.mark.full
@pytest.mark.parametrize("target", ["metal", "hip:gfx942"])
def test_threads_forks_and_exits_on_a_stand_in(target):
    pytest_under(target, "tests/stress/test_threads.py", __file__, "-k", target.split(":")[0])
