"""What every back end must do beneath the ops: transfers, long grids, limits, and failing cleanly."""

import concurrent.futures
import sys

import numpy as np
import pytest

import warploom as wl
from harness import skip_unless
from harness.devices import missing_device
from harness.programs import BUILD, run


def has_short_bindings(info):
    return info.max_buffer_bytes <= 1 << 27


def test_transfers_at_any_offset_and_length(device):
    for length in (1, 2, 3, 5, 255, 1027):
        host = np.arange(length).astype(np.uint8)
        x = wl.asarray(host, copy=True)
        for start in range(min(length, 4)):
            assert x[start:].numpy().tolist() == host[start:].tolist()


def test_a_narrow_store_spares_its_neighbours(device):
    for dtype in ("uint8", "float16"):
        host = np.arange(64).astype(dtype)
        x = wl.asarray(host, copy=True)
        x[1::3] = x[:21] + x[1:22]
        host[1::3] = host[:21] + host[1:22]
        assert x.numpy().tolist() == host.tolist()


def test_input_and_output_in_one_buffer(device):
    x = wl.asarray(np.arange(4096, dtype=np.float32), copy=True)
    wl.add(x[:2048], x[:2048], out=x[2048:])
    wl.add(x, x, out=x)
    assert x.numpy().tolist() == [*range(0, 4096, 2), *range(0, 8192, 4)]


def test_outputs_that_interleave_with_each_other_and_with_an_input(device):
    """At WebGPU's baseline, as in a browser, all of them go through one binding."""
    rows = wl.asarray(np.arange(3000, dtype=np.float32).reshape(1000, 3), copy=True)
    wl.fuse(lambda x: (x + 1000, -x))(rows[:, 0], out=(rows[:, 1], rows[:, 2]))
    assert rows.numpy().tolist() == [[x, x + 1000, -x] for x in range(0, 3000, 3)]


@pytest.mark.parametrize("dtype", ["float16", "int8", "int64", "complex64"])
def test_an_update_in_place(device, dtype):
    x = (wl.arange(1001) % 50).astype(dtype)
    before = x.numpy()
    wl.add(x[1:], x[1:], out=x[1:])
    assert x.numpy().tolist() == (2 * before).tolist()


def test_a_cast_in_place(device):
    x = wl.arange(1001.0)
    wl.copy(x, out=x.view(wl.int32))
    assert x.view(wl.int32).numpy().tolist() == list(range(1001))


def test_an_upload_waits_for_launches_that_read_its_memory(device):
    # Each upload is likely to get the buffer that the add before it reads.
    total = wl.zeros(100)
    for step in range(100):
        total += wl.asarray(np.full(100, step, np.float32), copy=True)
    assert (total.numpy() == 4950).all()


def test_threads_share_a_device(device):
    def count(step):
        x = wl.zeros(1000, device=device)
        for _ in range(50):
            x += step
        return x.numpy().mean()

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count, [1.0, 2.0, 3.0, 4.0])) == [50, 100, 150, 200]


def test_running_out_of_memory_leaves_the_device_usable(device):
    with pytest.raises(wl.OutOfMemory, match="bytes"):
        wl.empty(1 << 46, dtype="uint8")
    assert wl.zeros(3).numpy().tolist() == [0, 0, 0]


def test_a_software_driver_recovers_from_running_out(device):
    if device.info.is_gpu or device.backend == "cpu":
        pytest.skip("needs a software driver, whose memory a limit on the process can bound")
    script = f"""
import resource, pytest, warploom as wl
wl.set_default_device("{device}")
wl.ones(3).numpy()
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + (3 << 30), -1))
with pytest.raises(wl.OutOfMemory):
    [wl.empty(1 << 28) for _ in range(4)]
assert wl.ones(3).numpy().tolist() == [1, 1, 1]
"""
    run(sys.executable, "-c", script, WARPLOOM_POISON="0")


@pytest.mark.full
def test_a_grid_of_more_than_65535_workgroups(device):
    def add_one(x):
        with wl.forced_plan({"elementwise.threads": 128, "elementwise.unroll": 1}):
            # An unaligned output takes one element a thread.
            return wl.observe_plan(lambda: wl.add(x[1:], 1, out=x[1:])).launches[0]

    # cpu has a size of its own.
    length = 65537 * add_one(wl.zeros(1 << 16, dtype="int32")).workgroup_size + 1
    x = wl.zeros(length + 1, dtype="int32")
    assert add_one(x).workgroups > 65535
    assert np.bincount(x.numpy()).tolist() == [1, length]


@pytest.mark.full
def test_an_array_longer_than_a_binding(device):
    skip_unless(device, has_short_bindings)
    host = np.arange(device.info.max_buffer_bytes // 4 + 1000, dtype=np.int32)
    x = wl.asarray(host, copy=True)
    assert np.array_equal((x + 1).numpy(), host + 1)
    assert np.array_equal(x[::-100_000].numpy(), host[::-100_000])
    with pytest.raises(wl.Unsupported, match=f"limit .* is {device.info.max_buffer_bytes}"):
        wl.max(x)


def test_a_software_driver_is_never_the_default():
    script = "import warploom as wl; d = wl.default_device(); assert d.info.is_gpu or d.backend == 'cpu', d"
    run(sys.executable, "-c", script, WARPLOOM_DEVICE="")


def test_the_command_runs_with_no_driver_at_all(tmp_path):
    # Every driver is loaded through dlopen, so a dlopen that finds nothing is a machine without them.
    (tmp_path / "bare.c").write_text('void* dlopen() { return 0; }\nchar* dlerror() { return "no such file"; }\n')
    run("cc", "-shared", "-fPIC", tmp_path / "bare.c", "-o", tmp_path / "bare.so")
    bare = {"LD_PRELOAD": str(tmp_path / "bare.so"), "WARPLOOM_DEVICE": ""}
    command = BUILD / "bin/warploom"
    needed = run("ldd", command).stdout
    assert not any(name in needed for name in ("libcuda", "libnvrtc", "hip", "OpenCL", "wgpu", "vulkan"))

    listing = run(command, "devices", **bare).stdout
    for remedy in ("NVIDIA's driver", "ROCm", "Vulkan loader", "OpenCL loader", "wgpu-native"):
        assert remedy in listing
    np.save(tmp_path / "x.npy", np.float32([1, 2, 3]))
    run(command, "run", "sum", tmp_path / "x.npy", "-o", tmp_path / "sum.npy", **bare)
    assert np.load(tmp_path / "sum.npy") == 6


@pytest.mark.parametrize(
    "tests",
    [
        ["tests/backends/test_emulation.py"],
        ["tests/backends/test_drivers.py", "-k", "one_buffer or interleave or in_place"],
        ["tests/ops/test_cases.py", "-k", "fuse-many or argmax or cross_entropy"],
        pytest.param(["tests/ops/test_cases.py", "-k", "int64 or astype", "--full"], marks=pytest.mark.full),
    ],
    ids=["emulation", "overlap", "sample", "full"],
)
def test_webgpu_with_nothing_beyond_its_baseline(tests):
    """int64 in two words, halves rounded in integers, 8 buffers and no subgroups, as on the poorest adapter."""
    if reason := missing_device("webgpu"):
        pytest.skip(reason)
    options = ["-q", "-p", "no:cacheprovider", "--device", "webgpu"]
    run(sys.executable, "-m", "pytest", *options, *tests, WARPLOOM_WEBGPU_BASELINE="1")


def test_a_driver_that_is_there_but_does_not_load_says_why(tmp_path):
    (tmp_path / "libamdhip64.so.6").write_text("not a library")
    listing = run(BUILD / "bin/warploom", "devices", WARPLOOM_DRIVER_PATH=str(tmp_path))
    assert str(tmp_path / "libamdhip64.so.6") in listing.stdout or missing_device("hip") is None
    assert listing.stderr == ""


def test_wgsl_reads_an_unrolled_tile_at_constant_rows():
    """wgpu clamps every other index, at three instructions for each read."""
    x = wl.empty((4096, 4096), device=wl.offline_device("wgsl"))
    source = wl.observe_plan(lambda: x @ x.T).launches[0].source
    assert "tile_[7][" in source
    assert "tile_2[7][" in source


def test_exported_wgsl_binds_each_buffer_once():
    """Browsers refuse writable bindings that overlap."""
    x = wl.empty(1001, dtype=wl.float16, device=wl.offline_device("wgsl"))
    source = wl.observe_plan(lambda: wl.exp(x)).launches[0].source
    assert "atomicOr" in source
    assert source.count("var<storage, read_write>") == 1
