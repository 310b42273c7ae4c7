"""The scratch memory that each family's page promises, measured on offline devices, where nothing has to run."""

import pytest

import warploom as wl
from harness.devices import default_device

KIB, MIB = 2**10, 2**20
SQUARE = (2048, 2048)  # 16 MiB of float32
IMAGES, FILTERS = (16, 64, 64, 64), (64, 64, 3, 3)  # 16 MiB, and 144 KiB
POOL_ROUNDING = 9 / 8


def case(name, call, *shapes, most, dtype="float32"):
    return pytest.param(call, shapes, dtype, most, id=name)


CASES = [
    case("transposed add", lambda x: x + x.T, SQUARE, most=0),
    case("add in place", lambda x: wl.add(x, 1, out=x), SQUARE, most=0),
    case("add onto its input", lambda x: wl.add(x.T, 1, out=x), SQUARE, most=16 * MIB),
    case("std", wl.std, SQUARE, most=16 * MIB / 8),
    case("column std", lambda x: wl.std(x, 0), SQUARE, most=16 * MIB / 8),
    case("fused row norms", wl.fuse(lambda x, y: wl.norm(x - y, axis=1)), SQUARE, SQUARE, most=0),
    case("softmax", wl.softmax, SQUARE, most=0),
    case("long softmax in place", lambda x: wl.softmax(x, out=x), (2, 2**21), most=64 * KIB),
    case("bfloat16 matmul", wl.matmul, SQUARE, SQUARE, dtype="bfloat16", most=0),
    case("float32 matmul", wl.matmul, SQUARE, SQUARE, most=1.5 * 16 * MIB),
    case("complex matmul", wl.matmul, SQUARE, SQUARE, dtype="complex64", most=3 * 32 * MIB),
    case("matmul in parts", wl.matmul, (64, 65536), (65536, 64), dtype="bfloat16", most=16 * MIB),
    case("conv2d", lambda x, w: wl.conv2d(x, w, padding=1), IMAGES, FILTERS, most=2 * (32 * MIB + 144 * KIB)),
    case("max_pool2d_backward", lambda g, x: wl.max_pool2d_backward(g, x, 2), (16, 64, 32, 32), IMAGES, most=MIB),
    case("short fft", wl.fft.fft, (2048, 1024), dtype="complex64", most=0),
    case("long fft", wl.fft.fft, (2, 2**20), dtype="complex64", most=16 * MIB),
    case("long prime fft", wl.fft.fft, (4, 100003), dtype="complex64", most=2.5 * 8 * 4 * 100003),
    case("knn of one query", lambda q, base: wl.search.knn(q, base, 10), 128, (2**18, 128), most=MIB),
    case("knn of a batch", lambda q, base: wl.search.knn(q, base, 10), (4096, 128), (2**18, 128), most=193 * MIB),
    case("pairwise", wl.search.pairwise, (4096, 128), (4096, 128), most=4 * MIB),
]


@pytest.mark.parametrize("target", ["cuda:sm_90a", "wgsl"])
@pytest.mark.parametrize(("call", "shapes", "dtype", "most"), CASES)
def test_scratch_stays_within_what_the_page_says(target, call, shapes, dtype, most):
    with default_device(wl.offline_device(target)):
        arrays = [wl.empty(shape, dtype) for shape in shapes]
        wl.reset_peak_memory()
        result = call(*arrays)
        stats = wl.memory_stats()
        del result
    assert stats.peak_in_use - stats.in_use <= most * POOL_ROUNDING
