"""A small call of each op family beside its reference, for tests of threads, processes and long runs.

Each takes `size()`, which gives the next length to use, and `data(*shape)`, which gives float32 host data. It returns
its result, on the default device, and a function that computes what that should be.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import warploom as wl

FAMILIES = {}
# These read their own kernels' results, so they need a device that really runs them.
READ_BACK = {"ode", "stiff_ode", "sets", "index", "kmeans"}
IN_16_BITS = {"half_attention", "muon"}


def family(call):
    FAMILIES[call.__name__] = call
    return call


def upload(*arrays):
    return [wl.asarray(x, copy=True) for x in arrays]


@family
def elementwise(size, data):
    x = data(size(), size())
    y = data(x.shape[0])
    a, b = upload(x, y)
    return a.T * b, lambda: x.T * y


@family
def creation(size, data):
    n = size()
    return wl.arange(n, dtype="float32"), lambda: np.arange(n)


@family
def random(size, data):
    n = size()
    return wl.random.uniform(n, seed=n), lambda: wl.random.uniform(n, seed=n, device="cpu").numpy()


@family
def manipulation(size, data):
    x = data(size(), size())
    rows = np.arange(2 * len(x), dtype="int32")[::-1]
    a, indices = upload(x, rows)
    return wl.take(wl.concat([a, a]), indices, axis=0), lambda: np.concatenate([x, x])[rows]


@family
def reduce(size, data):
    x, axis = data(size(), size()), size() % 2
    return wl.sum(*upload(x), axis=axis), lambda: x.sum(axis)


SHARED_FUSED = wl.fuse(lambda x, scale: wl.norm(x * scale, axis=-1))


@family
def fuse(size, data):
    x, scale = data(size(), size()), float(size())
    return SHARED_FUSED(*upload(x), scale), lambda: np.linalg.norm(x * scale, axis=-1)


@family
def fuse_anew(size, data):
    x = data(size())
    return wl.fuse(lambda x: wl.tanh(x) + x)(*upload(x)), lambda: np.tanh(x) + x


@family
def softmax(size, data):
    x = data(size(), size())
    return wl.softmax(*upload(x)), lambda: np.exp(x) / np.exp(x).sum(-1, keepdims=True)


@family
def matmul(size, data):
    x = data(size(), size())
    y = data(x.shape[1], size())
    return wl.matmul(*upload(x, y)), lambda: x @ y


@family
def conv(size, data):
    x = data(2, size() % 8 + 1, size() + 2, size() + 2)
    w = data(size() % 8 + 1, x.shape[1], 3, 3)
    return wl.conv2d(*upload(x, w)), lambda: np.einsum("nchwij,fcij->nfhw", sliding_window_view(x, (3, 3), (2, 3)), w)


@family
def pool(size, data):
    x = data(1, size(), size() + 1)
    return wl.max_pool1d(*upload(x), 2, stride=1), lambda: np.maximum(x[..., 1:], x[..., :-1])


@family
def fft(size, data):
    x = data(size(), size())
    return wl.fft.rfft(*upload(x)), lambda: np.fft.rfft(x)


@family
def topk(size, data):
    x = data(size(), size())
    k = size() % x.shape[1] + 1
    return wl.topk(*upload(x), k, largest=False).values, lambda: np.sort(x)[:, :k]


@family
def search(size, data):
    queries = data(size(), size())
    base = data(size() + 3, queries.shape[1])
    nearest = lambda: np.sort(np.linalg.norm(queries[:, None] - base, axis=-1))[:, :3]
    return wl.search.knn(*upload(queries, base), 3).scores, nearest


@family
def optim(size, data):
    starts = [data(size(), size()), data(size())]
    params = upload(*starts)
    wl.optim.SGD(params, lr=0.25, momentum=0.9).step(upload(*starts))
    return params[0], lambda: 0.75 * starts[0]


@family
def ode(size, data):
    y0, end = data(size(), 1), size() % 8 / 8 + 0.125
    return wl.ode.solve(lambda t, y, p: [-y[0]], *upload(y0), (0, end), rtol=1e-6).y, lambda: y0 * np.exp(-end)


@family
def capture(size, data):
    x = data(size())
    (a,) = upload(x)
    return wl.capture(lambda: a * a * a)(), lambda: x**3


@family
def warm(size, data):
    x = data(size(), size())
    (a,) = upload(x)
    call = lambda: wl.cos(a) - wl.max(a, axis=0)
    wl.warm(call)
    return call(), lambda: np.cos(x) - x.max(0)


def attention_inputs(size, data):
    """Two heads of queries share one of keys."""
    k, v = data(2, 1, 1, size(), size() % 16 + 1)
    return data(1, 2, size(), k.shape[-1]), k, v


def attention_weights(q, k):
    weights = np.exp(q @ k.swapaxes(-1, -2))
    return weights / weights.sum(-1, keepdims=True)


@family
def attention(size, data):
    q, k, v = attention_inputs(size, data)
    return wl.attention(*upload(q, k, v), scale=1), lambda: attention_weights(q, k) @ v


@family
def half_attention(size, data):
    """It takes the matrix units, where there are any."""
    q, k, v = (x.astype("float16") for x in (data(1, 2, size(), 16), *data(2, 1, 1, size(), 16)))
    return wl.attention(*upload(q, k, v), scale=1), lambda: attention_weights(q, k) @ v


@family
def attention_backward(size, data):
    q, k, v = attention_inputs(size, data)
    grad, inputs = data(*q.shape), upload(q, k, v)
    out, lse = wl.attention(*inputs, scale=1, return_lse=True)
    dq, _, _ = wl.attention_backward(*upload(grad), *inputs, out, lse, scale=1)

    def reference():
        weights, changes = attention_weights(q, k), grad @ v.swapaxes(-1, -2)
        return weights * (changes - (weights * changes).sum(-1, keepdims=True)) @ k

    return dq, reference


@family
def rope(size, data):
    x = data(size(), 2 * size())
    a, positions = upload(x, np.arange(len(x), dtype="int32"))
    return wl.rope(wl.rope(a, positions), -positions), lambda: x


@family
def layer_norm(size, data):
    x = data(size(), size())
    weight = data(x.shape[1])
    centred = x - x.mean(-1, keepdims=True)
    return wl.layer_norm(*upload(x, weight), eps=1), lambda: centred / np.sqrt(x.var(-1, keepdims=True) + 1) * weight


@family
def rms_norm_backward(size, data):
    grad, x = data(2, size(), size())
    _, dweight = wl.rms_norm_backward(*upload(grad, x, data(x.shape[1])), eps=1)
    return dweight, lambda: (grad * x / np.sqrt((x * x).mean(-1, keepdims=True) + 1)).sum(0)


SHARED_ROWS = wl.fuse(lambda x: x * wl.sum(x, axis=-1, keepdims=True))


@family
def fuse_rows(size, data):
    x = data(size(), size())
    return SHARED_ROWS(*upload(x)), lambda: x * x.sum(-1, keepdims=True)


@family
def vjp(size, data):
    grad, x = data(2, size(), size())
    (dx,) = SHARED_ROWS.vjp(*upload(grad, x))
    return dx, lambda: grad * x.sum(-1, keepdims=True) + (grad * x).sum(-1, keepdims=True)


@family
def scan(size, data):
    x, axis = data(size(), size()), size() % 2
    return wl.cumulative_sum(*upload(x), axis=axis), lambda: x.cumsum(axis)


@family
def sort(size, data):
    x = data(size(), size())
    return wl.sort(*upload(x)), lambda: np.sort(x)


@family
def sets(size, data):
    x = (8 * data(size())).astype("int32")
    return wl.unique_counts(*upload(x)).counts, lambda: np.unique(x, return_counts=True)[1]


@family
def index_add(size, data):
    x = data(size(), size())
    rows = np.arange(size(), dtype="int32") // 2 % len(x)
    values = data(len(rows), x.shape[1])
    return wl.index_add(*upload(x, rows, values)), lambda: x + (np.arange(len(x))[:, None] == rows) @ values


@family
def solve(size, data):
    n = size()
    a, b = data(n, n) + n * np.eye(n, dtype="float32"), data(n, size())
    return wl.linalg.solve(*upload(a, b)), lambda: np.linalg.solve(a, b)


@family
def eigenvalues(size, data):
    n = size() % 16 + 1
    x = data(size() % 4 + 1, n, n)
    x += x.swapaxes(1, 2)
    return wl.linalg.eigvalsh(*upload(x)), lambda: np.linalg.eigvalsh(x)


@family
def quant(size, data):
    x = data(size(), size())
    # int8 holds these exactly, with a scale of 1/128 in every group.
    w = np.round(254 * data(size(), x.shape[1])) / 128
    w[:, ::128] = 127 / 128
    rows, weights = upload(x, w)
    return wl.quant.matmul(rows, wl.quant.quantize(weights, "int8")), lambda: x @ w.T


@family
def sampling(size, data):
    logits = data(size(), size() + 1)
    logits[logits == logits.max(-1, keepdims=True)] = 50
    return wl.random.categorical(*upload(logits), top_k=2, top_p=0.9, seed=size()), lambda: logits.argmax(-1)


@family
def index(size, data):
    rows = data(size() + 2, size() + 1)
    ids = 1000 + 7 * np.arange(len(rows))
    found = wl.search.Index(*upload(rows[:1]), ids=ids[:1])
    found.add(*upload(rows[1:]), ids=ids[1:])
    found.remove(ids[1::2])
    nearest = lambda: ids[::2][np.linalg.norm(rows[:, None] - rows[::2], axis=-1).argmin(-1), None]
    return found.search(*upload(rows), 1).indices, nearest


@family
def kmeans(size, data):
    clusters = data(2, size(), size())
    clusters[1] += 8
    centres = wl.search.kmeans(*upload(np.concatenate(clusters)), 2, seed=0).centres
    return wl.sum(centres, axis=0), lambda: clusters.mean(1).sum(0)


@family
def stiff_ode(size, data):
    y0 = data(size(), 2)
    follow = lambda t, y, p: [-y[0], 1000 * (y[0] - y[1])]
    solution = wl.ode.solve(follow, *upload(y0), (0, 1), method="rodas5", rtol=1e-5)
    return solution.y, lambda: y0[:, :1] * [1, 1000 / 999] / np.e


@family
def muon(size, data):
    grad = data(size(), size())
    weight = wl.zeros(grad.shape)
    wl.optim.Muon([weight], lr=1, ns_steps=1, ns_coefficients=(2, -1, 0)).step(upload(grad))
    x = grad / np.linalg.norm(grad)
    return weight, lambda: (x @ x.T @ x - 2 * x) * max(1, x.shape[0] / x.shape[1]) ** 0.5


def run(name, rng, size, check=True):
    result, reference = FAMILIES[name](size, lambda *shape: rng.random(shape, dtype="float32") - 0.5)
    if check:
        # Only a mix-up is looked for here, and that is wrong in the first digit.
        rtol, atol = (2**-5, 2**-8) if name in IN_16_BITS else (1e-4, 1e-4)
        np.testing.assert_allclose(result.numpy(), reference(), rtol=rtol, atol=atol, err_msg=name)


def run_all(seed, rounds=1):
    """Every family, in an order and on data of the seed's own. Shapes are fixed, so that callers share kernels."""
    rng = np.random.default_rng(seed)
    for _ in range(rounds):
        for name in rng.permutation(list(FAMILIES)):
            run(name, rng, lambda: 12)
