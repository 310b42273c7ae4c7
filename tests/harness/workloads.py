"""A small call of each op family beside its reference, for tests of threads, processes and long runs.

Each takes `size()`, which gives the next length to use, and `data(*shape)`, which gives float32 host data. It returns
its result, on the default device, and a function that computes what that should be.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import warploom as wl

FAMILIES = {}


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


def run(name, rng, size, check=True):
    result, reference = FAMILIES[name](size, lambda *shape: rng.random(shape, dtype="float32") - 0.5)
    if check:
        # Only a mix-up is looked for here, and that is wrong in the first digit.
        np.testing.assert_allclose(result.numpy(), reference(), rtol=1e-4, atol=1e-4, err_msg=name)


def run_all(seed, rounds=1):
    """Every family, in an order and on data of the seed's own. Shapes are fixed, so that callers share kernels."""
    rng = np.random.default_rng(seed)
    for _ in range(rounds):
        for name in rng.permutation(list(FAMILIES)):
            run(name, rng, lambda: 12)
