"""NVIDIA cards that we lack, played by a stand-in driver. Kernels go through a real NVRTC, but do not run."""

import ctypes
import os
from pathlib import Path

import numpy as np
import pytest

import warploom as wl
from harness import workloads
from harness.programs import call_apart, shared_library

# As stand_in_cuda.cpp reads them.
GTX_1080 = "61 20 49152 1"
V100 = "70 80 98304 1"
A100 = "80 108 166912 1"
H100 = "90 132 232448 16"
B300 = "103 148 232448 8"


def nvrtc(version):
    folder = Path(os.environ.get("WARPLOOM_TOOLS", ""), f"nvrtc-{version}/nvidia/cuda_nvrtc/lib")
    if not folder.exists():
        pytest.skip(f"needs NVRTC {version}, which `tools/setup test` installs")
    return folder


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return shared_library(
        Path(__file__).with_name("stand_in_cuda.cpp"), tmp_path_factory.mktemp("cuda") / "libcuda.so.1"
    )


@pytest.fixture
def play(driver, tmp_path):
    """Calls a function in a process that has these cards, and NVRTCs of these versions. "13" compiles nothing."""

    def play(function, cards, compilers, *arguments, **environment):
        folders = [driver.parent, tmp_path, *(nvrtc(version) for version in compilers if version != "13")]
        (tmp_path / "libnvrtc.so.13").symlink_to(driver)
        # Any other NVRTC that this machine has is hidden: 13 by a driver for CUDA 12, and 12 by the stand-in.
        environment["STAND_IN_VERSION"] = "13000" if "13" in compilers else "12090"
        if compilers == ["13"]:
            (tmp_path / "libnvrtc.so.12").symlink_to(driver)
        environment |= {"WARPLOOM_DRIVER_PATH": ":".join(map(str, folders)), "STAND_IN_CARDS": " ".join(cards)}
        call_apart(function, *arguments, **environment, STAND_IN=str(driver), WARPLOOM_DEVICE="cuda")

    return play


def launches(op, *arguments):
    return wl.observe_plan(lambda: op(*arguments)).launches


def use_inline_ptx(compiler):
    """Calls whose kernels hold instructions that not every card or compiler has."""
    assert wl.default_device().info.driver.endswith(f"NVRTC {compiler}")
    weights, gradients = [wl.empty(5000), wl.empty(70)], [wl.empty(5000), wl.empty(70)]
    wl.optim.LAMB(weights, lr=0.1).step(gradients)
    wl.optim.AdamW(weights, lr=0.1).step(gradients, max_grad_norm=1)
    half = wl.empty((256, 256), "float16")
    wl.softmax(wl.gelu(half @ half).astype("bfloat16"))
    with wl.forced_plan({"fft.chain": 1}):
        assert launches(wl.fft.fft2, wl.empty((4, 512, 512), "complex64"))[-1].kernel == "fft_chain"


@pytest.mark.parametrize("card", [GTX_1080, V100], ids=["sm_61", "sm_70"])
def test_an_old_card_takes_the_nvrtc_that_still_knows_it(play, card):
    play(use_inline_ptx, [card], ["13", "12.8"], "12.8")


def test_a_card_that_nvrtc_does_not_list_takes_ptx(play):
    play(use_inline_ptx, [B300], ["12.8"], "12.8")


def name_the_runtimes_types():
    source = 'extern "C" __global__ void own(float* y) { *y = sizeof(cudaTextureObject_t) + sizeof(cudaError_t); }'
    assert len(launches(wl.SourceKernel("own", {"cuda": source}).launch, 1, [], [wl.empty(1)])) == 1


def test_hand_written_source_has_all_of_cuda(play):
    play(name_the_runtimes_types, [A100], ["12.8"])


def call_every_family():
    for name in workloads.FAMILIES.keys() - workloads.READ_BACK:
        workloads.run(name, np.random.default_rng(0), lambda: 12, check=False)


@pytest.mark.parametrize(
    "card",
    [GTX_1080, *(pytest.param(card, marks=pytest.mark.full) for card in (V100, B300, "90 2 232448 2"))],
)
def test_every_family_compiles_and_launches(play, card):
    play(call_every_family, [card], ["12.0"])


def refuse_the_old_card(place):
    with pytest.raises(wl.Unsupported, match=r"sm_61 \(NVRTC 13.0 starts at sm_75.*nvidia-cuda-nvrtc-cu12"):
        wl.ones(3, device=f"cuda:{place}")
    assert ("cuda" in wl.absent_backends()) == (place == 0)


@pytest.mark.parametrize("cards", [[GTX_1080], [A100, GTX_1080]], ids=["alone", "second"])
def test_an_old_card_with_only_nvrtc_13_says_what_to_install(play, cards):
    play(refuse_the_old_card, cards, ["13"], len(cards) - 1)


def use_hoppers_instructions():
    half = wl.empty((256, 256), "float16")
    assert launches(wl.matmul, half, half)[0].kernel == "matmul_hopper"
    for dtype in ("float32", "float64"):
        assert launches(wl.softmax, wl.empty((256, 65536), dtype))[-1].cluster_size > 1


def test_the_first_nvrtc_12_compiles_for_hopper(play):
    play(use_hoppers_instructions, [H100], ["12.0"])


def keep_to_clusters_of(largest):
    assert wl.default_device().info.max_cluster_size == largest
    assert ctypes.CDLL(os.environ["STAND_IN"]).retained_contexts(0) == 0
    half = wl.empty((2048, 2048), "float16")
    calls = [lambda: wl.softmax(wl.empty((64, 400_000))), lambda: half @ half]
    calls += [lambda: wl.fft.fft(wl.empty((4096, 1024), "complex64"), axis=0)]
    assert max(launch.cluster_size for call in calls for launch in launches(call)) <= largest


@pytest.mark.parametrize(
    ("card", "largest", "environment"),
    [("90 16 232448 6", 4, {}), ("90 120 232448 1", 1, {"STAND_IN_MPS": "1"})],
    ids=["mig", "mps"],
)
def test_a_partition_gets_no_cluster_that_it_cannot_hold(play, card, largest, environment):
    play(keep_to_clusters_of, [card], ["12.8"], largest, **environment)


def test_the_chained_fft_waits_a_bounded_time():
    """A tile waits for others, which need not have started. tests/ops/test_fft.py runs it with no patience at all."""
    x = wl.empty((64, 512, 512), "complex64", wl.offline_device("cuda:sm_90a"))
    chain, late_tiles = launches(wl.fft.fft2, x)[-2:]
    assert chain.kernel == late_tiles.kernel == "fft_chain"
    assert "< patience_;" in chain.source
    assert "while (true)" not in chain.source and " bra " not in chain.source
    assert "ld.acquire" not in late_tiles.source


def use_streams_of_two_cards():
    driver = ctypes.CDLL(os.environ["STAND_IN"])
    driver.stream_on.restype = driver.last_launch_stream.restype = ctypes.c_void_p
    arrays = [wl.empty(8, device=f"cuda:{card}") for card in (0, 1)]
    first, second = driver.stream_on(0), driver.stream_on(1)

    def streams_taken():
        taken = []
        for card, x in enumerate(arrays):
            wl.add(x, x)
            assert driver.last_launch_card() == card
            taken.append(driver.last_launch_stream())
        return taken

    with wl.stream(second):
        assert streams_taken() == [None, second]
        with wl.stream(first):
            assert streams_taken() == [first, second]
    assert streams_taken() == [None, None]
    with pytest.raises(wl.InvalidArgument, match="belongs to cuda:1, not to cuda:0"), wl.stream(second, "cuda:0"):
        pass
    callers = ctypes.c_void_p(1)
    driver.cuCtxGetCurrent(ctypes.byref(callers))
    assert callers.value is None


def test_a_stream_takes_the_work_of_its_own_card(play):
    play(use_streams_of_two_cards, [A100, H100], ["12.8"])
