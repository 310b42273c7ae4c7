from harness import FLOATS, LAYOUTS, Case, Tolerance, normal, uniform, windows
from harness.devices import has_matrix_units

PASSES = ("", "_backward_input", "_backward_weight")
LAST = "channels_last"


def case(suffix, shape, filters, size, dtype="float32", layout="contiguous", variant=None, plan=None, **options):
    settings = {name: options.pop(name) for name in ("full", "needs", "slow") if name in options}
    draw = options.pop("draw", normal)
    axes = len(shape) - 2
    w_shape = (filters, shape[1] // options.get("groups", 1), *((size,) * axes if isinstance(size, int) else size))
    geometry = {name: options[name] for name in ("stride", "padding", "dilation") if name in options}
    y_shape = (shape[0], filters, *windows.result_shape(shape, size, **geometry))
    x, w, grad = (draw(each, dtype, layout=layout) for each in (shape, w_shape, y_shape))
    args = {"": [x, w, draw(filters, dtype)], PASSES[1]: [grad, w, shape], PASSES[2]: [grad, x, w_shape]}[suffix]
    reference = getattr(windows, "conv" + suffix)
    tolerance = Tolerance(8, scale=windows.of_magnitudes(reference), why="a sum of up to a few thousand products")
    if options.get("precision") == "tf32":
        tolerance = Tolerance(1, scale=tolerance.scale, of="float16", why="both operands are rounded to 11 bits")
    plan = ({"conv": variant} if variant else {}) | (plan or {})
    if variant and suffix == PASSES[1] and options.get("stride", 1) != 1:
        plan["conv.phases"] = "apart"
    return Case(f"conv{axes}d{suffix}", args, reference, options, tolerance, plan=plan, **settings)


def transposed(shape, w_shape, dtype="float32", layout="contiguous", full=True, **options):
    bias = normal(w_shape[1] * options.get("groups", 1), dtype)
    args = [normal(shape, dtype, layout=layout), normal(w_shape, dtype, layout=layout), bias]
    tolerance = Tolerance(8, scale=windows.of_magnitudes(windows.conv_transpose), why="a sum of hundreds of products")
    return Case(f"conv_transpose{len(shape) - 2}d", args, windows.conv_transpose, options, tolerance, full=full)


def every_transposed():
    yield transposed((3, 4, 12, 11), (4, 3, 4, 4), full=False, stride=2, padding=1, groups=2)
    yield transposed((2, 5, 20), (5, 7, 2), full=False, stride=3, output_padding=2)
    yield transposed((2, 16, 6, 7), (16, 8, 3, 3), "bfloat16", LAST, stride=2, padding=1, output_padding=(1, 0))
    yield transposed((2, 6, 9, 5), (6, 1, 2, 3), "float16", dilation=3, padding=(0, 4), output_padding=2, groups=6)
    yield transposed((4, 32, 100), (32, 16, 16), "float16", stride=8, padding=4, output_padding=7)
    yield transposed((2, 0, 5), (0, 3, 2))


def every_option():
    for suffix in PASSES:
        yield case(suffix, (2, 6, 9, 11), 10, (3, 2), stride=(2, 1), padding=(1, 2), dilation=(1, 3), groups=2)
        yield case(suffix, (3, 5, 40), 7, 4, "float16", padding=5)
        yield case(suffix, (0, 4, 5, 5), 3, 3)
        yield case(suffix, (2, 0, 5, 5), 3, 3)
        yield case(suffix, (2, 4, 5, 5), 0, 3)
        yield case(suffix, (2, 12, 13, 13), 9, 2, stride=5, dilation=2, full=True)
        yield case(suffix, (2, 12, 1, 1), 9, 3, padding=4, stride=2, full=True)
        yield case(suffix, (3, 6, 25, 22), 4, (4, 6), stride=(2, 3), padding=(1, 4), groups=2, full=suffix != PASSES[1])
        yield case(suffix, (3, 16, 24, 17), 4, 4, "bfloat16", LAST, stride=2, padding=3, groups=2, full=True)
        yield case(suffix, (2, 3, 37, 32), 5, 16, "float16", LAST, stride=16, full=True)
        for dtype in FLOATS:
            yield case(suffix, (2, 16, 7, 8), 24, 3, dtype, LAST, padding=1, full=True)
        for layout in LAYOUTS:
            yield case(suffix, (2, 12, 6, 8), 12, 3, layout=layout, padding=1, full=True)
            yield case(suffix, (2, 4, 6, 8), 4, 3, layout=layout, padding=1, groups=4, full=True)


def every_portable_variant():
    for suffix in PASSES:
        for layout in ("contiguous", LAST):
            full = suffix == PASSES[1]
            options = {"layout": layout, "padding": 1, "full": full}
            yield case(suffix, (3, 8, 9, 12), 20, 3, variant="portable", **options)
            yield case(suffix, (3, 16, 9, 12), 6, 3, variant="portable", plan={"conv.parts": 3}, groups=2, **options)
            yield case(suffix, (3, 8, 9, 12), 20, 3, variant="strips", groups=2, **options)
            yield case(suffix, (2, 8, 9, 12), 8, 3, variant="direct", groups=8, **options)
            yield case(suffix, (2, 8, 19, 10), 8, 3, "bfloat16", variant="rolling", groups=8, **options)
            options["full"] = True
            yield case(suffix, (2, 6, 21, 16), 6, 7, "float16", variant="rolling", groups=6, **options)
            yield case(suffix, (2, 12, 18, 9), 12, 3, variant="rolling", groups=3, stride=2, **options)
            yield case(
                suffix, (2, 2, 20, 8), 8, (2, 3), "bfloat16", variant="rolling", dilation=2, stride=(3, 1), **options
            )
            yield case(suffix, (2, 24, 15, 16), 24, 5, "bfloat16", variant="direct", groups=24, stride=2, **options)
            yield case(suffix, (2, 6, 9, 7), 8, (2, 3), variant="direct", groups=2, dilation=2, **options)
            yield case(suffix, (2, 1, 28, 28), 32, 3, "float64", variant="direct", **options)
        yield case(suffix, (3, 10, 5, 6), 14, 1, layout=LAST, variant="pointwise", groups=2, full=suffix != "")
    yield case("", (3, 10, 5, 6), 14, 1, variant="pointwise", full=True)
    yield case("", (2, 1, 1001), 1, 31, variant="rows", padding=15)
    yield case("", (2, 4, 2500), 8, 70, "bfloat16", variant="rows", groups=2, stride=2, dilation=3, full=True)
    yield case("", (1, 2, 4, 9000), 1, (3, 64), layout="offset", variant="rows", padding=2, full=True)
    yield case(PASSES[1], (2, 2, 3000), 2, 9, variant="rows", stride=2, padding=4, full=True)


def every_tensor_core_variant():
    for variant, needs in (("hopper", "warpgroup_mma"), ("mma", has_matrix_units)):
        third = "float32" if variant == "hopper" else "float64"
        for suffix in PASSES:
            common = {"variant": variant, "needs": needs}
            yield case(suffix, (5, 64, 14, 13), 128, 3, "bfloat16", LAST, padding=1, **common)
            yield case(suffix, (3, 40, 9, 11), 72, 3, third, padding=1, **common)
            common["full"] = True
            yield case(suffix, (3, 128, 15, 14), 64, 3, "float16", LAST, padding=1, stride=2, **common)
            yield case(suffix, (2, 3, 37, 40), 64, 7, "bfloat16", LAST, padding=3, stride=2, **common)
            yield case(suffix, (2, 5, 17, 19), 30, (3, 5), third, padding=(0, 2), **common)
            yield case(suffix, (2, 70, 17, 19), 50, (2, 3), "float16", groups=2, stride=(3, 1), dilation=2, **common)
            yield case(suffix, (2, 128, 9, 9), 128, 3, "bfloat16", LAST, groups=2, padding=3, **common)
            yield case(suffix, (4, 64, 12, 12), 96, 1, "bfloat16", LAST, stride=2, **common)
            yield case(suffix, (3, 32, 700), 48, 9, "float32", LAST, padding=4, precision="tf32", **common)
            if variant == "hopper":  # Tensor cores truncate, which shows in sums of one sign.
                yield case(suffix, (6, 64, 20, 20), 64, 3, third, LAST, draw=uniform, **common)
    yield case("", (2, 16, 9, 11), 24, 3, "float16", LAST, variant="ampere", needs="warp_mma")
    # Transposed filters that are padded to whole steps.
    common = {"variant": "hopper", "needs": "warpgroup_mma", "full": True}
    yield case(PASSES[1], (8, 64, 40, 40), 24, 3, "float16", LAST, **common)
    for tile in (128256, 256128, 128192, 256096, 128128, 256064, 64256, 64192, 128064, 64128, 128032, 64064, 256016):
        common = {"variant": "hopper", "needs": "warpgroup_mma", "plan": {"conv.tile": tile}, "full": True}
        for suffix in PASSES if tile % 1000 % 64 == 0 else PASSES[:1]:
            yield case(suffix, (4, 136, 11, 13), 264, 3, "bfloat16", LAST, padding=1, **common)


def every_halo():
    common = {"variant": "halo", "needs": "warpgroup_mma"}
    yield case("", (5, 136, 14, 13), 120, 3, "bfloat16", LAST, padding=1, **common)
    yield case("", (3, 45, 9, 11), 131, 3, padding=1, **common)
    common["full"] = True
    yield case(PASSES[1], (5, 128, 14, 13), 64, 3, "bfloat16", LAST, padding=1, **common)
    yield case(PASSES[1], (3, 24, 14, 12), 40, 4, "float16", LAST, padding=1, stride=2, **common)
    yield case("", (10, 70, 9, 12), 50, (2, 3), "float16", groups=2, dilation=2, **common)
    yield case("", (2, 3, 37, 40), 64, (7, 5), "bfloat16", LAST, padding=(3, 0), **common)
    yield case("", (2, 67, 4, 700), 24, 3, "float16", LAST, padding=1, **common)
    yield case("", (3, 36, 700), 48, 9, "float32", LAST, padding=4, precision="tf32", **common)
    yield case("", (6, 64, 20, 20), 64, 3, "float32", LAST, draw=uniform, **common)
    for layout in LAYOUTS:
        yield case("", (2, 12, 6, 8), 12, 3, layout=layout, padding=1, **common)
    for tile in (256128, 256080, 256016, 128256, 128144, 128032):
        yield case("", (4, 136, 11, 13), 264, 3, "bfloat16", LAST, padding=1, plan={"conv.tile": tile}, **common)


def every_merged():
    common = {"variant": "merged", "needs": "warpgroup_mma", "full": True, "padding": 1}
    for suffix in PASSES:
        yield case(suffix, (3, 128, 10, 9), 128, 3, "bfloat16", LAST, groups=16, **common)
        yield case(suffix, (3, 18, 10, 9), 30, 3, groups=6, stride=2, **common)


def every_phases():
    for dtype, shape, filters, size, options in [
        ("bfloat16", (3, 64, 15, 14), 128, 3, {"stride": 2, "padding": 1}),
        ("float16", (2, 72, 12, 17), 80, (4, 5), {"stride": (2, 3), "padding": (1, 4), "groups": 2}),
        ("float32", (2, 33, 9, 9), 64, 2, {"stride": 2, "precision": "tf32"}),
        ("bfloat16", (2, 40, 301), 64, 16, {"stride": 8, "padding": 4}),
    ]:
        plan = {"conv.phases": "hopper"}
        yield case(PASSES[1], shape, filters, size, dtype, LAST, plan=plan, needs="warpgroup_mma", full=True, **options)


def every_bundled():
    common = {"variant": "bundled", "needs": "warpgroup_mma", "layout": LAST, "full": True}
    yield case(PASSES[2], (3, 24, 10, 14), 32, 3, "bfloat16", padding=1, **common)
    yield case(PASSES[2], (3, 5, 11, 12), 12, (2, 5), "float32", stride=(2, 1), **common)
    yield case(PASSES[2], (2, 16, 93), 8, 8, "float16", padding=5, **common)


def cases():
    yield from every_option()
    yield from every_transposed()
    yield from every_portable_variant()
    yield from every_tensor_core_variant()
    yield from every_halo()
    yield from every_merged()
    yield from every_bundled()
    yield from every_phases()
