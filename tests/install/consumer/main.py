"""A user's program, which is run and type-checked against an installed wheel."""

import inspect

from warploom.fft import rfft

import warploom as wl

wl.set_default_device("cpu")
x = wl.asarray([1.0, 2.0, 3.0], dtype=wl.float32)
squares: wl.Array = x * x
wl.save("squares.npy", squares)
print(squares.sum().item())

assert "axis" in inspect.signature(wl.softmax).parameters and wl.softmax.__doc__
assert rfft(x, n=8).shape == (5,)
assert wl.topk(x, 1).indices.tolist() == wl.search.knn([3.0], x[:, None], k=1).indices.tolist()
assert wl.search.Index(x[:, None]).search([1.0], 1).indices.item() == 0
assert wl.ode.solve(lambda t, y, p: [-y[0]], [1.0], (0, 1)).status.item() == 0
wl.optim.AdamW([x], lr=0.1).step([wl.fuse(lambda x: 2 * x - wl.pi)(x)])
with wl.forced_plan({"matmul": "portable"}):
    assert float(x @ x) > 0


def mistakes() -> str:
    wl.softmax(x, dim=0)  # type: ignore[call-arg]
    wl.softmax(x, axis="rows")  # type: ignore[arg-type]
    wl.sofmax(x)  # type: ignore[attr-defined]
    wl.fft.rftt(x)  # type: ignore[attr-defined]
    x.cuda()  # type: ignore[attr-defined]
    wl.optim.Adam([x], lr="0.1")  # type: ignore[arg-type]
    return x + 1  # type: ignore[return-value]
