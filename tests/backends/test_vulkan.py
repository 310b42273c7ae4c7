"""The vulkan back end's host code, watched through stand_in_vulkan.c, and its kernels under the validation layers."""

import json
import os
import re
import sys
import textwrap
from pathlib import Path

import pytest

import warploom as wl
from harness import vulkan
from harness.devices import missing_device
from harness.programs import BUILD, run, shared_library

PRELUDE = """
import ctypes, os, numpy as np, pytest, warploom as wl
wl.set_default_device("vulkan")
loader = ctypes.CDLL(os.environ["WARPLOOM_DRIVER_PATH"] + "/libvulkan.so.1")
OUT_OF_DEVICE_MEMORY, DEVICE_LOST, UNKNOWN = -2, -4, -13
def cell(name):
    return ctypes.c_int.in_dll(loader, name)
def count(work, *names):
    wl.synchronize()
    before = [cell(name).value for name in names]
    work()
    wl.synchronize()
    return [cell(name).value - start for name, start in zip(names, before)]
"""


def loader_from(name, folder):
    """The environment in which a stand-in is our loader."""
    source = Path(__file__).with_name(name)
    real = ["-Wl,--no-as-needed", vulkan.tool("lib/libvulkan.so.1"), f"-Wl,-rpath,{vulkan.tool('lib')}"]
    run("cc", "-shared", "-fPIC", "-I", vulkan.tool("include"), source, *real, "-o", folder / "libvulkan.so.1")
    return {"WARPLOOM_DRIVER_PATH": str(folder), "WARPLOOM_POISON": "0"}


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    return vulkan.recent_lavapipe() | loader_from("stand_in_vulkan.c", tmp_path_factory.mktemp("loader"))


@pytest.fixture
def watch(stand_in):
    return lambda script, **more: run(sys.executable, "-c", PRELUDE + textwrap.dedent(script), **stand_in | more)


def test_launches_share_submissions_and_wait_only_where_they_depend(watch):
    watch("""
        x = wl.ones(256)
        outs = [wl.empty(256) for _ in range(20)]
        independent = lambda: [wl.add(x, x, out=out) for out in outs]
        chained = lambda: [wl.add(a, x, out=b) for a, b in zip([x, *outs], outs)]
        assert count(independent, "submissions", "dispatches", "barriers") == [1, 20, 1]
        assert count(chained, "submissions", "dispatches", "barriers") == [1, 20, 20]
        assert outs[-1].numpy()[0] == 21
        overwriting = lambda: (wl.add(x, x, out=outs[0]), wl.add(outs[1], outs[1], out=x))
        assert count(overwriting, "barriers") == [2]
    """)


def test_a_capture_is_recorded_once_with_independent_chains_side_by_side(watch):
    watch("""
        xs = [wl.ones(256) for _ in range(5)]
        def chains():
            for x in xs:
                for _ in range(3):
                    wl.add(x, x, out=x)
        graphs = []
        assert count(lambda: graphs.append(wl.capture(chains)), "dispatches", "barriers") == [15, 3]
        before = xs[0].numpy()[0]
        assert count(lambda: (graphs[0](), graphs[0](), graphs.clear()), "submissions", "dispatches") == [2, 0]
        assert all((x.numpy() == 64 * before).all() for x in xs)
    """)


def test_small_arrays_share_an_allocation_and_all_of_it_is_given_back(watch):
    watch("""
        rng = np.random.default_rng(0)
        arrays = {}
        def churn():
            for step in range(600):
                host = np.full(rng.integers(1, 50_000), step % 256, np.uint8)
                arrays[rng.integers(100)] = (host[0], wl.asarray(host))
                if step % 7 == 0:
                    wl.empty_cache()
        assert count(churn, "allocations") == [1]
        assert all((x.numpy() == value).all() for value, x in arrays.values())
        arrays.clear()
        wl.empty_cache()
        assert cell("live_allocations").value == 0
    """)


def test_a_discrete_gpu_stages_its_transfers(watch):
    script = """
        host = np.random.default_rng(0).integers(0, 256, (9 << 20) + 3, np.uint8)
        x = wl.asarray(host)
        assert count(lambda: np.testing.assert_array_equal(x[1:].numpy(), host[1:]), "submissions") == [3]
        total = wl.zeros(100)
        for step in range(2000):
            total += wl.asarray(np.full(100, step, np.float32))
        assert (total.numpy() == 1999000).all()
    """
    watch(script, STAND_IN_DISCRETE="1")


def test_a_long_launch_is_submitted_in_slices(watch):
    watch("""
        rows = 2048 * wl.default_device().info.compute_units
        a, b = wl.ones((rows, 1024)), wl.ones((1024, 512))
        out = wl.zeros((rows, 512))
        submissions, = count(lambda: wl.matmul(a, b, out=out), "submissions")
        assert submissions > 1 and (out.numpy() == 1024).all()
        assert count(lambda: wl.matmul(a[:, :64], b[:64], out=out), "submissions") == [1]
    """)


def test_pipelines_come_back_from_the_disk(watch, tmp_path):
    script = "wl.ones(3).numpy(); assert (cell('cache_bytes_given').value > 0) == {}"
    watch(script.format(False), WARPLOOM_CACHE_DIR=str(tmp_path))
    watch(script.format(True), WARPLOOM_CACHE_DIR=str(tmp_path))


def test_the_device_outlives_refused_memory_and_kernels(watch):
    watch("""
        x = wl.ones(3)
        cell("allocation_failure").value = OUT_OF_DEVICE_MEMORY
        with pytest.raises(wl.OutOfMemory, match="bytes were asked for"):
            wl.empty(1 << 27)
        cell("pipeline_failure").value = UNKNOWN
        with pytest.raises(wl.CompileError, match="refused it with error -13"):
            wl.exp(x)
        cell("allocation_failure").value = cell("pipeline_failure").value = 0
        assert wl.empty(1 << 27).size == 1 << 27 and wl.exp(x - 1).numpy().tolist() == [1, 1, 1]
    """)


@pytest.mark.parametrize("failure", ["submission_failure", "wait_failure"])
def test_a_lost_device_raises_from_then_on(watch, failure):
    watch(f"""
        x = wl.ones(3)
        cell("{failure}").value = DEVICE_LOST
        for work in (x.numpy, wl.synchronize, lambda: (x + x).numpy(), lambda: wl.asarray([1.0], copy=True)):
            with pytest.raises(wl.DeviceError, match="the device was lost"):
                work()
            cell("{failure}").value = 0
        del x
        wl.empty_cache()
    """)


def test_a_forked_child_refuses_a_replay(watch):
    watch("""
        x = wl.ones(3)
        graph = wl.capture(lambda: wl.add(x, x, out=x))
        if os.fork() == 0:
            with pytest.raises(wl.DeviceError, match="forked"):
                graph()
            os._exit(7)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
    """)


def test_a_card_keeps_opencl_as_its_default_unless_the_fastest_is_asked_for(stand_in, tmp_path):
    if wl.default_device().info.is_gpu or missing_device("opencl"):
        pytest.skip("needs OpenCL, on a machine whose only GPU is the stand-in")
    assert wl.Device("fastest") == wl.Device("cpu")
    shared_library(
        Path(__file__).with_name("disguised_opencl.cpp"),
        tmp_path / "libOpenCL.so.1",
        "-Wl,--no-as-needed",
        "-l:libOpenCL.so.1",
    )
    drivers = f"{stand_in['WARPLOOM_DRIVER_PATH']}:{tmp_path}"
    environment = stand_in | {"STAND_IN_DISCRETE": "Card", "WARPLOOM_DRIVER_PATH": drivers}
    usual, fastest = (
        run(BUILD / "bin/warploom", "devices", **environment, WARPLOOM_DEVICE=name).stdout for name in ("", "fastest")
    )
    assert re.search(r"\* opencl:0 .*\n(.*\n)*  vulkan:0 +Card, .*the same card as opencl:0\n", usual)
    assert "vulkan:0 is likely to be faster than opencl:0. WARPLOOM_DEVICE=fastest" in usual
    assert "* vulkan:0" in fastest and "likely" not in fastest


@pytest.mark.parametrize("target", ["vulkan", "vulkan:baseline"])
def test_the_command_prints_what_the_assembler_reads(target):
    source = run(BUILD / "bin/warploom", "source", "relu", "--target", target).stdout
    assert re.search(r";   x, at byte \d+: float32 array.* = x", source)
    vulkan.validate(source)


def test_the_validation_layers_would_find_a_missing_barrier(stand_in, tmp_path):
    environment = (
        vulkan.validation(tmp_path) | stand_in | {"WARPLOOM_VULKAN_BASELINE": "1", "STAND_IN_NO_BARRIERS": "1"}
    )
    report = run(sys.executable, "-c", PRELUDE + "(wl.ones(3) + 1).numpy()", **environment).stdout
    assert "Validation" in report and "READ-AFTER-WRITE" in report


def test_a_fork_while_other_threads_are_stuck_in_first_calls(watch):
    """The fork gives up waiting for them. In the child, the same calls must be refused, and not wait for them too."""
    watch(
        """
        import signal, threading, time
        x = wl.empty((64, 64), dtype="float16")
        out = wl.empty_like(x)
        def learns_layouts():
            with wl.forced_plan({"matmul": "mma"}):
                wl.matmul(x, x, out=out)
        calls = [learns_layouts, lambda: wl.exp(x, out=out)]
        threads = [threading.Thread(target=call, daemon=True) for call in calls]
        cell("stalls_pipelines").value = 1
        for started, thread in enumerate(threads):
            thread.start()
            while cell("stalled_threads").value == started:
                time.sleep(0.01)
        if (child := os.fork()) == 0:
            signal.alarm(20)
            for call in calls:
                with pytest.raises(wl.DeviceError, match="forked process"):
                    call()
            os._exit(0)
        cell("stalls_pipelines").value = 0
        for thread in threads:
            thread.join()
        assert os.waitpid(child, 0)[1] == 0
        """,
        WARPLOOM_CACHE_DIR="off",
    )


def test_learned_layouts_keep_fragments_out_of_shared_memory(watch):
    watch("""
        grad, q, k, v = (wl.random.normal((1, 2, 40, 16), seed=seed, dtype="float16") for seed in range(4))
        def attend():
            out, lse = wl.attention(q, k, v, causal=True, return_lse=True)
            return out, *wl.attention_backward(grad, q, k, v, out, lse, causal=True)
        results, sources = [], []
        for learns in (1, 0):
            with wl.forced_plan({"tiles.learn_layouts": learns, "attention.tile": 16016, "attention.key_tile": 16016}):
                # The probe runs at once, even in here.
                wl.warm(attend)
                results.append([x.numpy() for x in attend()])
                sources.append("".join(launch.source for launch in wl.observe_plan(attend).launches))
        assert ["OpCooperativeMatrixStoreKHR" in source for source in sources] == [False, True]
        assert "OpConstantNull" not in sources[0]
        for learned, staged in zip(*results):
            np.testing.assert_allclose(learned, staged, rtol=2**-9, atol=2**-10)
    """)


def test_a_fragment_in_a_learned_layout_can_be_stored():
    test = "--gtest_filter=Tiles.AFragmentIsStored*"
    report = run(BUILD / "bin/warploom_tests", test, **vulkan.recent_lavapipe(), WARPLOOM_DEVICE="vulkan").stdout
    assert "PASSED  ] 1 test" in report


def test_pairwise_on_matrix_units_mends_every_tile_where_loops_are_limited(watch):
    watch("""
        # The base has more tiles of 64 rows than the four for each compute unit that other devices take at once.
        base = np.random.default_rng(0).standard_normal((64 * 4 * wl.default_device().info.compute_units + 1, 48))
        query = np.full((1, 48), 1e30)
        with wl.forced_plan({"pairwise": "mma"}):
            got = wl.search.pairwise(*(wl.asarray(x.astype("float32")) for x in (query, base)))
        np.testing.assert_allclose(got.numpy(), 48**0.5 * 1e30, rtol=1e-5)
    """)


BENEATH_THE_OPS = ["tests/backends/test_emulation.py", "tests/ops/test_capture.py", "tests/backends/test_drivers.py"]


@pytest.mark.parametrize("baseline", ["0", "1"], ids=["everything", "baseline"])
@pytest.mark.parametrize("extent", ["sample", pytest.param("whole", marks=pytest.mark.full)])
def test_the_validation_layers_find_nothing(baseline, extent, tmp_path):
    """Only the baseline's launches show their arrays to the synchronisation checks, which do not follow addresses."""
    options = [
        "-q",
        "-s",
        "-p",
        "no:cacheprovider",
        "--device",
        "vulkan",
        "-k",
        "vulkan and not (running_out or baseline)",
    ]
    if extent == "whole":
        options += ["--full", "-m", "not full"]
    environment = vulkan.recent_lavapipe() | vulkan.validation(tmp_path) | {"WARPLOOM_VULKAN_BASELINE": baseline}
    # Looking for the default device would load HIP, whose LLVM shares symbols with this lavapipe's and crashes it.
    environment["WARPLOOM_DEVICE"] = "vulkan"
    output = run(sys.executable, "-m", "pytest", *options, "tests/ops/test_cases.py", *BENEATH_THE_OPS, **environment)
    assert "Validation" not in output.stdout, output.stdout


@pytest.mark.parametrize(
    "call",
    ["x @ x.T", "wl.conv2d(images, filters, padding=1)", "wl.search.knn(base[:1024], base, 10, 'dot')"],
    ids=["matmul", "conv", "search"],
)
def test_amds_compiler_uses_its_matrix_cores_and_spills_nothing(call, tmp_path):
    """RADV compiles for a Radeon RX 7900 that is not there. RADV_MANIFEST names another copy than the system's."""
    manifests = [
        *Path("/usr/share/vulkan/icd.d").glob("radeon_icd*.json"),
        *filter(None, [os.environ.get("RADV_MANIFEST")]),
    ]
    if not manifests or json.loads(Path(manifests[-1]).read_text())["ICD"]["api_version"] < "1.3.267":
        pytest.skip("needs RADV from Mesa 23.3 or later")
    script = f"""
        def empty(*shape):
            return wl.empty(shape, dtype="float16")
        x, base = empty(4096, 4096), empty(1_000_000, 384)
        images, filters = (wl.moveaxis(empty(128, side, side, 128), -1, 1) for side in (28, 3))
        # A capture that fails has compiled its kernels, but records no command, which this device could not take.
        # Nor could it run the probe for layouts, which would find none of use on RDNA 3.
        with pytest.raises(ZeroDivisionError), wl.forced_plan({{"tiles.learn_layouts": 0}}):
            wl.capture(lambda: ({call}, 1 / 0))
    """
    radv = {
        "VK_DRIVER_FILES": str(manifests[-1]),
        "RADV_FORCE_FAMILY": "navi31",
        "RADV_DEBUG": "shaders,shaderstats,nocache",
    }
    environment = loader_from("stand_in_radeon.c", tmp_path) | radv | {"WARPLOOM_CACHE_DIR": "off"}
    listing = run(sys.executable, "-c", PRELUDE + textwrap.dedent(script), **environment).stderr
    assert "v_wmma_f32_16x16x16_f16" in listing
    assert set(re.findall(r"(?:Spilled [SV]GPRs|Scratch size): (\d+)", listing)) == {"0"}
