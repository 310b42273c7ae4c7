from harness import EXACT, FLOATS, LAYOUTS, Case, Tolerance, normal, windows

OPS = ("max_pool", "avg_pool", "max_pool_backward", "avg_pool_backward")


def case(op, shape, size, dtype="float32", layout="contiguous", variant=None, full=False, **options):
    reference = getattr(windows, op)
    geometry = {"stride": size} | {name: value for name, value in options.items() if name != "count_include_pad"}
    args = [normal(shape, dtype, layout=layout), size]
    if op.endswith("backward"):
        args.insert(0, normal((*shape[:2], *windows.result_shape(shape, size, **geometry)), dtype, layout=layout))
    scale = "max" if op.startswith("max") else windows.of_magnitudes(reference)
    tolerance = EXACT if op == "max_pool" else Tolerance(4, scale=scale, why="a running sum, and a division")
    name = op.replace("pool", f"pool{len(shape) - 2}d")
    return Case(name, args, reference, options, tolerance, plan={"pool": variant} if variant else {}, full=full)


def cases():
    for op in OPS:
        own = {"dilation": (1, 2)} if op.startswith("max") else {"count_include_pad": False}
        yield case(op, (2, 3, 12, 16), 3, variant="unrolled", stride=2, padding=1)
        yield case(op, (2, 8, 33), 4, "bfloat16", "channels_last", stride=3, ceil_mode=True)
        yield case(op, (2, 3, 11, 10), (3, 4), variant="portable", stride=(2, 3), padding=1, ceil_mode=True, **own)
        yield case(op, (0, 3, 4, 4), 2)
        for variant in ("unrolled", "portable"):
            for layout in LAYOUTS:
                yield case(op, (2, 8, 9, 12), 3, "float32", layout, variant, True, stride=(1, 2), padding=1, **own)
        for dtype in FLOATS:
            yield case(op, (2, 8, 16, 16), 2, dtype, full=True)
        yield case(op, (2, 3, 40, 37), 17, stride=9, padding=8, ceil_mode=True, full=True)
        yield case(op, (2, 3, 9, 9), 2, stride=4, full=True)
    yield case("max_pool", (2, 8, 14, 15), (9, 7), "bfloat16", "channels_last", "separable", stride=(1, 2), padding=3)
    yield case("avg_pool_backward", (2, 3, 10, 7), (5, 7), variant="broadcast")
    for op in OPS[:2]:
        yield case(op, (2, 5, 20, 21), (10, 9), variant="reduction", stride=3)
        yield case(op, (3, 16, 7, 7), 7, "float16", "channels_last", full=True)
