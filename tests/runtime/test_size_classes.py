"""How many kernels a stream of growing sizes compiles for an H100. Planning needs no GPU."""

import pytest

import warploom as wl
from harness.programs import call_apart

# Every length up to 33, then every alignment at each step in size.
LENGTHS = [
    *range(1, 34),
    *(n + more for n in (48, 64, 96, 128, 192, 256, 384, 512, 768, 1016) for more in (0, 1, 2, 4, 8)),
]


def half(*shape):
    return wl.empty(shape, dtype="bfloat16")


def single(*shape):
    return wl.empty(shape, dtype="float32")


def ids(*shape):
    return wl.empty(shape, dtype="int32")


def decode(n, array):
    q = array(1, 12, 1, 64)
    cache = wl.concat([array(1, 12, n - 1, 64), q], axis=2)
    return wl.softmax(q @ cache.mT * 0.125) @ cache


def train_attention(n):
    q = half(2, 8, n, 64)
    return wl.attention_backward(q, q, q, q, *wl.attention(q, q, q, causal=True, return_lse=True), causal=True)


# The most kernels, and the call for each length. Decoding's is a budget. The others are the counts, with room for
# two more where a cost model picks the tiles.
STREAMS = {
    "decode": (12, lambda n: decode(n, half)),
    "decode in float32": (12, lambda n: decode(n, single)),
    "add": (3, lambda n: half(12, n) + half(n)),
    "concat": (1, lambda n: wl.concat([half(12, n), half(12, 1)], axis=1)),
    "sum of rows": (2, lambda n: wl.sum(half(12, n), axis=1)),
    "sum of columns": (2, lambda n: wl.sum(single(12, n), axis=0)),
    "argmax": (2, lambda n: wl.argmax(single(n))),
    "softmax": (2, lambda n: wl.softmax(half(12, n))),
    "softmax of squares": (20, lambda n: wl.softmax(half(12, n, n))),
    "cross_entropy": (5, lambda n: wl.cross_entropy(half(n, 32000), ids(n))),
    "layer_norm": (3, lambda n: wl.layer_norm(half(n, 768), half(768), half(768))),
    "rms_norm_backward": (4, lambda n: wl.rms_norm_backward(half(12, n), half(12, n), half(n))),
    "rope": (2, lambda n: wl.rope(half(1, 12, n, 64), ids(n))),
    "attention, decoding": (3, lambda n: wl.attention(half(1, 32, 1, 128), *[half(1, 8, n, 128)] * 2)),
    "attention, decoding in float32": (7, lambda n: wl.attention(single(1, 12, 1, 64), *[single(1, 12, n, 64)] * 2)),
    "attention, training": (17, train_attention),
    "matmul": (14, lambda n: half(n, 768) @ half(2304, 768).T),
    "quant.matmul": (15, lambda n: wl.quant.matmul(half(n, 768), wl.quant.quantize(half(2304, 768), "int4"))),
    "conv2d": (6, lambda n: wl.conv2d(half(n, 64, 28, 28), half(64, 64, 3, 3))),
    "rfft": (1, lambda n: wl.fft.rfft(single(n, 512))),
    "sort": (4, lambda n: wl.sort(single(12, n))),
    "cumulative_sum": (6, lambda n: wl.cumulative_sum(single(12, n), axis=1)),
    "topk": (2, lambda n: wl.topk(single(12, n + 4), 5)),
    "knn": (6, lambda n: wl.search.knn(single(4, 384), single(37 * n, 384), 5)),
    "qr": (14, lambda n: wl.linalg.qr(single(n + 16, 16))),
    "cholesky": (27, lambda n: wl.linalg.cholesky(single(n // 4 + 1, n // 4 + 1))),
}


def run_stream(name):
    wl.set_default_device(wl.offline_device("cuda:sm_90a"))
    for n in LENGTHS:
        STREAMS[name][1](n)


@pytest.mark.parametrize("name", STREAMS)
def test_growing_sizes_compile_few_kernels(name):
    log = call_apart(run_stream, name, WARPLOOM_LOG="1", WARPLOOM_POISON="0").stderr
    assert 0 < log.count("warploom: compiled ") <= STREAMS[name][0]
