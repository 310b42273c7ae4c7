import numpy as np

import warploom as wl
from harness import Case, Tolerance, normal, values
from harness.devices import has_matrix_units

HEADS_LAST = (0, 2, 1, 3)
WIDE = Tolerance(24, scale="max", why="scores of up to 5 carry their rounding errors into an exponential")


def halves(dtype):
    """For the result, and for the gradients."""
    return (
        Tolerance(0.5, scale="max", of=dtype, why="the weights are rounded to the dtype"),
        Tolerance(1.5, scale="max", of=dtype, why="so are the scores' gradients, and the result that enters them"),
    )


def softmax_parts(q, k, causal=False, scale=None, mask=None, window=None, lengths=None):
    """The weights, their log-sum-exp, and the scale."""
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    queries, keys = q.shape[2], k.shape[2]
    scores = scale * q @ np.repeat(k, q.shape[1] // k.shape[1], 1).swapaxes(-1, -2)
    length = np.reshape(keys if lengths is None else lengths, (-1, 1, 1, 1))
    ahead = np.arange(keys) - (np.arange(queries)[:, None] + length - queries)
    seen = (np.arange(keys) < length) & ((ahead <= 0) | (not causal)) & (abs(ahead) < (window or np.inf))
    if mask is not None:
        scores = scores + (np.where(mask, 0, -np.inf) if mask.dtype == bool else mask)
    scores = np.where(seen, scores, -np.inf)
    lse = np.logaddexp.reduce(scores, -1, initial=-np.inf)
    return np.where(scores == -np.inf, 0, np.exp(scores - lse[..., None])), lse, scale


def attention(q, k, v, return_lse=False, **options):
    weights, lse, _ = softmax_parts(q, k, **options)
    out = weights @ np.repeat(v, q.shape[1] // v.shape[1], 1)
    return (out, lse) if return_lse else out


def gradients(grad, q, k, v, **options):
    weights, _, scale = softmax_parts(q, k, **options)
    group = q.shape[1] // k.shape[1]
    shared = lambda x: x.reshape(*k.shape[:2], group, *x.shape[2:]).sum(2)
    pull = grad @ np.repeat(v, group, 1).swapaxes(-1, -2)
    ds = scale * weights * (pull - (weights * pull).sum(-1, keepdims=True))
    return ds @ np.repeat(k, group, 1), shared(ds.swapaxes(-1, -2) @ q), shared(weights.swapaxes(-1, -2) @ grad)


def both_passes(grad, q, k, v, **options):
    return tuple(wl.attention_backward(grad, q, k, v, *wl.attention(q, k, v, return_lse=True, **options), **options))


def passes(
    variant, dtype, shape, key_heads, keys, value_size=None, layout="contiguous", full=True, plan=None, **options
):
    value_size = value_size or shape[3]
    shapes = shape, (shape[0], key_heads, keys, shape[3]), (shape[0], key_heads, keys, value_size)
    args = [normal(each, dtype, layout=layout) for each in shapes]
    is_half = dtype in ("float16", "bfloat16")
    settings = {"plan": ({"attention": variant} if variant else {}) | (plan or {}), "full": full}
    settings["needs"] = has_matrix_units if variant == "flash" else ()
    if "attention.warpgroups" in settings["plan"]:
        settings["needs"] = lambda info: info.capabilities.warpgroup_mma
    tolerance, wide = halves(dtype)[0] if is_half else WIDE, "float32" if is_half else dtype
    if full:
        yield Case(
            "attention", args, attention, options | {"return_lse": True}, (tolerance, WIDE), (dtype, wide), **settings
        )
    else:
        yield Case("attention", args, attention, options, tolerance, **settings)
    if variant == "host":
        return
    if "attention.tile" in settings["plan"]:
        settings["plan"] = settings["plan"] | {"attention.key_tile": plan["attention.tile"]}
    grad = normal((*shape[:3], value_size), dtype, layout=layout)
    tolerance = halves(dtype)[1] if is_half else WIDE
    yield Case(both_passes, [grad, *args], gradients, options, tolerance, name="attention_backward", **settings)


def given(*lengths):
    return values(lengths, "int64")


def by_warpgroups():
    """Blocks come by TMA, but by cp.async with lengths, with broadcasting, and for heads in threes."""
    for tile in (128064, 64064):
        plan = {"attention.warpgroups": 1, "attention.tile": tile}
        yield from passes("flash", "bfloat16", (2, 4, 300, 80), 2, 521, 64, HEADS_LAST, plan=plan, causal=True)
    plan = {"attention.warpgroups": 1}
    yield from passes("flash", "float16", (1, 3, 200, 64), 1, 700, 128, plan=plan, window=150)
    yield from passes("flash", "float16", (3, 2, 70, 128), 1, 600, plan=plan, lengths=given(600, 0, 141))
    yield from passes("flash", "float16", (2, 2, 70, 64), 2, 150, layout="broadcast", plan=plan)
    yield from passes("flash", "float16", (1, 2, 70, 64), 2, 450, plan=plan, mask=normal((2, 70, 450), "float16"))
    yield from passes("flash", "float16", (1, 1, 70, 64), 1, 900, plan=plan | {"attention.parts": 3}, causal=True)


def cases():
    yield from by_warpgroups()
    for variant, dtype in (("flash", "float16"), ("host", "float32"), ("blocked", "float32")):
        yield from passes(variant, dtype, (2, 4, 37, 24), 2, 70, full=False, causal=True)
        yield from passes(variant, "bfloat16", (1, 2, 70, 16), 2, 130, 40, HEADS_LAST)
        yield from passes(variant, dtype, (1, 3, 90, 13), 1, 50, layout="strided", causal=True, scale=0.5)
        yield from passes(variant, dtype, (1, 1, 150, 16), 1, 150, window=20)
        yield from passes(variant, dtype, (1, 1, 20, 16), 1, 50, causal=True, scale=-0.25)
        yield from passes(variant, dtype, (3, 2, 9, 16), 1, 100, causal=True, window=40, lengths=given(100, 0, 41))
        yield from passes(variant, dtype, (2, 2, 20, 16), 2, 45, mask=normal((2, 1, 20, 45), "bool"))
        yield from passes(variant, dtype, (2, 2, 20, 16), 1, 45, layout="broadcast", mask=normal((2, 20, 45), dtype))
    yield from passes("flash", "float16", (2, 4, 1, 32), 1, 300, plan={"attention.parts": 3}, lengths=given(300, 7))
    yield from passes("host", "float32", (2, 6, 70, 20), 2, 200, 7, causal=True, window=90, lengths=given(200, 50))
    yield from passes("host", "float16", (2, 4, 1, 32), 2, 300, mask=normal((2, 1, 1, 300), "float16"))
    small_blocks = {"attention.log_block": 10}
    yield from passes("blocked", "float32", (2, 4, 40, 8), 2, 60, plan=small_blocks, causal=True, window=25)
    yield from passes("blocked", "float64", (3, 2, 5, 8), 2, 60, plan=small_blocks, lengths=given(60, 3, 59))
    for size in (128, 256):
        yield from passes(None, "bfloat16", (1, 2, 130, size), 1, 200, causal=True)
    yield from passes(None, "float32", (2, 2, 3, 8), 1, 0)
    yield from passes(None, "float32", (2, 2, 0, 8), 1, 3)
