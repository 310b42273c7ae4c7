"""`warploom.torch`'s functions against PyTorch's own, in eager mode and under torch.compile."""

import pytest

import warploom as wl

torch = pytest.importorskip("torch")
functional = torch.nn.functional

import warploom.torch as wt  # noqa: E402

PLACES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"))]


@wt.fuse
def gate(x, weight, scale):
    y = wl.swish(x * weight) * scale
    return y, wl.logsumexp(y, axis=-1), wl.argmax(y, axis=-1)


def ours(x, weight, bias, labels):
    y, sums, best = gate(wt.layer_norm(x, weight, bias), weight, 0.5)
    y = wt.rms_norm(wt.layer_norm(y.T, bias=x[:, 0]).T, weight)
    return wt.cross_entropy(y, labels) + (wt.cross_entropy(y.T, best, "none", axis=0) * sums).sum()


def theirs(x, weight, bias, labels):
    y = functional.silu(functional.layer_norm(x, weight.shape, weight, bias) * weight) * 0.5
    sums, best = y.logsumexp(-1), y.argmax(-1)
    y = functional.rms_norm(functional.layer_norm(y.T, y.shape[:1], bias=x[:, 0]).T, weight.shape, weight, 1e-6)
    return functional.cross_entropy(y, labels) + (functional.cross_entropy(y, best, reduction="none") * sums).sum()


def assert_same_gradients(function, place, rows, columns):
    generator = torch.Generator().manual_seed(0)
    shapes = (rows, columns), (columns,), (columns,)
    leaves = [torch.randn(s, dtype=torch.float64, generator=generator).to(place).requires_grad_() for s in shapes]
    labels = torch.arange(rows, device=place) % columns
    got, want = function(*leaves, labels), theirs(*leaves, labels)
    torch.testing.assert_close((got, torch.autograd.grad(got, leaves)), (want, torch.autograd.grad(want, leaves)))


@pytest.mark.parametrize("place", PLACES)
def test_eager_gradients(place):
    assert_same_gradients(ours, place, 5, 12)


@pytest.mark.parametrize("place", PLACES)
def test_compiled_whole_with_sizes_that_change(place):
    torch.compiler.reset()
    compiled = torch.compile(ours, fullgraph=True, dynamic=True)
    for rows, columns in [(5, 12), (7, 9)]:
        assert_same_gradients(compiled, place, rows, columns)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("compiles", [False, True])
def test_attention(place, compiles):
    torch.compiler.reset()
    generator = torch.Generator().manual_seed(0)
    shapes = (2, 4, 6, 8), (2, 2, 6, 8), (2, 2, 6, 5), (6, 6)
    *leaves, mask = (torch.randn(s, dtype=torch.float64, generator=generator).to(place) for s in shapes)
    leaves, lengths = [x.requires_grad_() for x in leaves], torch.tensor([6, 6], device=place)
    attend = torch.compile(wt.attention, backend="aot_eager", fullgraph=True) if compiles else wt.attention
    got = attend(*leaves, causal=True, scale=0.3, mask=mask, lengths=lengths)
    hidden = torch.full_like(mask, -torch.inf).triu(1)
    want = functional.scaled_dot_product_attention(*leaves, mask + hidden, scale=0.3, enable_gqa=True)
    torch.testing.assert_close(*((y, torch.autograd.grad(y.sin().sum(), leaves)) for y in (got, want)))


def test_a_tensor_that_needs_no_gradient_gets_none():
    x, weight = torch.ones(2, 3), torch.ones(3, requires_grad=True)
    wt.fuse(lambda x, count, w: x * count * w)(x, torch.tensor([1, 2, 3]), weight).sum().backward()
    assert (x.grad, weight.grad.tolist()) == (None, [2, 4, 6])


@pytest.mark.parametrize(
    "function",
    [wt.fuse(wl.exp), lambda x: wt.cross_entropy(x, torch.tensor([0])), lambda x: wt.attention(*[x[None, None]] * 3)],
)
def test_forward_mode_is_refused(function):
    with pytest.raises(wl.Unsupported, match="no forward-mode"):
        torch.func.jvp(function, (torch.ones(1, 2),), (torch.ones(1, 2),))


def test_a_second_derivative_is_refused():
    x = torch.ones(2, requires_grad=True)
    (first,) = torch.autograd.grad(wt.fuse(wl.exp)(x).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="warploom.vjp"):
        first.sum().backward()


@pytest.mark.parametrize("compiles", [False, True])
def test_attention_under_autocast_takes_mixed_dtypes(compiles):
    torch.compiler.reset()
    q = torch.randn(1, 2, 5, 8, generator=torch.Generator().manual_seed(0), requires_grad=True)
    attend = torch.compile(wt.attention, backend="aot_eager", fullgraph=True) if compiles else wt.attention
    with torch.autocast("cpu", torch.bfloat16):
        results = [f(q, q, q.bfloat16()) for f in (attend, functional.scaled_dot_product_attention)]
    # Each side rounds values near 1 to bfloat16 a few times.
    torch.testing.assert_close(*((y, torch.autograd.grad(y.sum(), q)) for y in results), rtol=2e-2, atol=4e-2)


@pytest.mark.parametrize("ignored", [1, 512])
def test_a_scaled_float16_loss_keeps_its_small_gradients(ignored):
    logits = torch.randn(512, 64, generator=torch.Generator().manual_seed(0)).mul(3).half().requires_grad_()
    labels = (torch.arange(512) % 64).index_fill(0, torch.arange(ignored), -100)
    with torch.autocast("cpu", torch.float16):
        got, want = wt.cross_entropy(logits, labels), functional.cross_entropy(logits, labels)
    # Before it is scaled by 128, the kept gradient is rounded to float16, whose least step is 2^-24.
    gradients = [torch.autograd.grad(loss * 65536, logits) for loss in (got, want)]
    torch.testing.assert_close((got, gradients[0]), (want, gradients[1]), rtol=2e-3, atol=2**-17, equal_nan=True)
    assert wt.cross_entropy(logits, labels).dtype == torch.float16
