import warploom as wl


def matrix_kernels(target):
    """The source of each kernel on matrix units that a large float16 matmul, convolution and search use, by name."""
    empty = lambda *shape: wl.empty(shape, dtype="float16", device=target)
    x, base = empty(4096, 4096), empty(1_000_000, 384)
    images, filters = (wl.moveaxis(empty(128, side, side, 128), -1, 1) for side in (28, 3))
    calls = lambda: (x @ x.T, wl.conv2d(images, filters, padding=1), wl.search.knn(base[:1024], base, 10, "dot"))
    return {launch.kernel: launch.source for launch in wl.observe_plan(calls).launches if "_mma" in launch.kernel}
