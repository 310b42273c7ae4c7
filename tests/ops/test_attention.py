import numpy as np
import pytest

import warploom as wl
from harness.devices import MATRIX_SIMULATORS, missing_compiler


def drawn(*shapes, dtype="float16", device=None):
    return [wl.random.normal(shape, seed=seed, dtype=dtype, device=device) for seed, shape in enumerate(shapes)]


def both_passes(grad, q, k, v, **options):
    out, lse = wl.attention(q, k, v, return_lse=True, **options)
    return [x.numpy() for x in (out, lse, *wl.attention_backward(grad, q, k, v, out, lse, **options))]


@pytest.mark.parametrize("device", ["cpu", *MATRIX_SIMULATORS[1::3]], indirect=True)
def test_keys_past_a_length_count_for_nothing_even_as_nan(device):
    grad, q, k, v = drawn((2, 2, 3, 16), (2, 2, 3, 16), (2, 1, 40, 16), (2, 1, 40, 16))
    lengths = wl.asarray([33, 5])
    clean = both_passes(grad, q, k, v, lengths=lengths)
    for x in (k, v):
        x[0, :, 33:] = wl.nan
        x[1, :, 5:] = wl.inf
    for got, want in zip(both_passes(grad, q, k, v, lengths=lengths), clean):
        assert np.isfinite(got).all() and np.array_equal(got, want)


@pytest.mark.parametrize("device", ["cpu", "cpu:ampere"], indirect=True)
def test_a_captured_decoding_step_follows_its_lengths(device):
    q, k, v = drawn((1, 4, 1, 16), (1, 2, 50, 16), (1, 2, 50, 16))
    lengths, out = wl.asarray([1]), wl.zeros_like(q)
    step = wl.capture(lambda: wl.copy(wl.attention(q, k, v, causal=True, lengths=lengths), out=out))
    for length in (7, 50):
        wl.fill(lengths, length)
        step()
        np.testing.assert_allclose(
            out.numpy(), wl.attention(q, k[:, :, :length], v[:, :, :length]).numpy(), atol=2**-10
        )


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("size", [64, 128])
def test_errors_are_at_most_twice_those_of_pytorchs_kernels(device, dtype, size):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch on the GPU")
    arrays = drawn(*[(2, 4, 700, size)] * 4, dtype=dtype)

    def pytorch(precision):
        grad, *leaves = (torch.from_numpy(x.astype("float32").numpy()).cuda().to(precision) for x in arrays)
        out = torch.nn.functional.scaled_dot_product_attention(*(x.requires_grad_() for x in leaves), is_causal=True)
        return [x.detach().double().cpu().numpy() for x in (out, *torch.autograd.grad(out, leaves, grad))]

    def ours():
        out, lse = wl.attention(*arrays[1:], causal=True, return_lse=True)
        return [x.astype("float32").numpy() for x in (out, *wl.attention_backward(*arrays, out, lse, causal=True))]

    for got, again, theirs, exact in zip(ours(), ours(), pytorch(getattr(torch, dtype)), pytorch(torch.float64)):
        assert np.array_equal(got, again)
        assert np.linalg.norm(got - exact) <= 2 * np.linalg.norm(theirs - exact)


@pytest.mark.parametrize("device", ["cpu", "cpu:ampere"], indirect=True)
def test_huge_scores_choose_one_key(device):
    q, k, v = drawn((1, 1, 40, 16), (1, 1, 100, 16), (1, 1, 100, 16))
    q, k = q * 8192, k * 8192
    chosen = (q.numpy().astype(float) @ k.numpy().astype(float).swapaxes(-1, -2)).argmax(-1)[0, 0]
    assert np.array_equal(wl.attention(q, k, v).numpy()[0, 0], v.numpy()[0, 0, chosen])


@pytest.mark.parametrize("variant", ["host", "blocked"])
def test_a_score_that_is_nan_spoils_the_queries_that_see_it_and_no_others(variant):
    q, k, v = drawn(*[(1, 1, 150, 8)] * 3, dtype="float32", device="cpu")
    k[0, 0, 70, 3] = wl.nan
    with wl.forced_plan({"attention": variant}):
        out, lse = wl.attention(q, k, v, causal=True, window=10, return_lse=True)
    sees = [70 <= query < 80 for query in range(150)]
    assert np.isnan(lse.numpy()[0, 0]).tolist() == sees
    assert np.isnan(out.numpy()[0, 0]).tolist() == [[each] * 8 for each in sees]


@pytest.mark.parametrize("size", [64, 128])
def test_on_hopper_the_products_overlap_and_nothing_spills(size):
    if reason := missing_compiler("cuda:sm_90a"):
        pytest.skip(reason)
    target = wl.offline_device("cuda:sm_90a")
    x = wl.empty((4, 16, 4096, size), dtype=wl.bfloat16, device=target)
    (launch,) = wl.observe_plan(lambda: wl.attention(x, x, x)).launches
    log = wl.compile_offline(target, launch.source)
    assert "wgmma" in launch.source and " 0 bytes spill stores" in log and "Performance Loss" not in log


@pytest.mark.parametrize("variant", ["host", "blocked"])
def test_the_scores_are_never_held_whole(variant):
    q, k, v = drawn(*[(1, 1, 4096, 8)] * 3, dtype="float32", device="cpu")
    wl.reset_peak_memory("cpu")
    before = wl.memory_stats("cpu").in_use
    with wl.forced_plan({"attention": variant}):
        wl.attention(q, k, v)
    two_blocks = 2 * 2**20 * 4  # all the scores would take 64 MiB
    assert wl.memory_stats("cpu").peak_in_use - before <= two_blocks + 2 * (q.nbytes + k.nbytes + v.nbytes)


@pytest.mark.parametrize(
    ("k", "options", "message"),
    [
        ((2, 4, 5, 8), {}, "k's 4 heads must divide q's 6"),
        ((2, 3, 5, 9), {}, "the same size"),
        ((3, 5, 8), {}, r"must be \[batch, heads, tokens, size\]"),
        ((2, 3, 5, 8), {"mask": np.ones((4, 5), bool)}, r"mask is \[4, 5\], which does not broadcast"),
        ((2, 3, 5, 8), {"mask": np.ones(5, int)}, "mask must be bool, or real"),
        ((2, 3, 5, 8), {"window": 0}, "window must be at least 1"),
        ((2, 3, 5, 8), {"lengths": [5]}, "one integer for each of the 2 sequences"),
        ((2, 3, 5, 8), {"lengths": [5, 6]}, "a length is negative, or above the number of keys"),
    ],
)
def test_bad_input_is_named(k, options, message):
    q, k = drawn((2, 6, 3, 8), k, device="cpu")
    with pytest.raises(wl.InvalidArgument, match=message):
        wl.attention(q, k, k, **options).numpy()
