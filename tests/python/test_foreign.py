"""Other libraries' arrays that mean more than their bytes: masks, autograd, and storage that may move."""

import gc
import warnings

import numpy as np
import pytest

import warploom as wl

MASKED = np.ma.array([1.0, 2.0, 100.0], mask=[0, 0, 1], dtype="f4")


@pytest.mark.parametrize(
    "call",
    [
        wl.sum,
        wl.asarray,
        wl.from_dlpack,
        lambda x: wl.asarray([x, x]),
        lambda x: wl.asarray(x, dtype=wl.int32),
        lambda x: wl.ones(3) + x,
        lambda x: x + wl.ones(3),
        lambda x: wl.ones(3) * x[2],
        lambda x: wl.ones(3).__setitem__(..., x),
        lambda x: wl.concat([x, x]),
        lambda x: wl.fuse(lambda a: a + 1)(x),
        lambda x: wl.optim.SGD([wl.ones(3)]).step([x]),
    ],
)
def test_masked_elements_are_refused(call):
    with pytest.raises(wl.InvalidArgument, match="masked elements"):
        call(MASKED)


def test_a_masked_array_that_hides_nothing_is_taken():
    assert wl.sum(MASKED[:2]).item() == 3


@pytest.fixture
def torch(device):
    """PyTorch, making its tensors where this device shares them."""
    torch = pytest.importorskip("torch")
    if device != wl.Device("cpu") and not (device.backend == "cuda" and torch.cuda.is_available()):
        pytest.skip("PyTorch has no tensors on this device")
    with torch.device(str(device) if device.backend == "cuda" else "cpu"):
        yield torch


@pytest.mark.parametrize(
    "call",
    [
        wl.exp,
        lambda p: wl.ones(3) * p,
        lambda p: wl.stack([p, p]),
        lambda p: wl.fuse(lambda a: a + 1)(p),
        lambda p: wl.ones(3).__setitem__(..., p),
        lambda p: wl.ode.solve(lambda t, y, _: [1, 1, 1], p, (0, 1)),
    ],
)
def test_a_gradient_that_would_be_lost_is_a_warning(torch, call):
    p = torch.ones(3, requires_grad=True)
    with pytest.warns(UserWarning, match="requires a gradient"):
        call(p)
    with warnings.catch_warnings(action="error"), torch.no_grad():
        call(p)


@pytest.mark.filterwarnings("error")
def test_there_is_no_warning_where_no_gradient_is_expected(torch, tmp_path):
    p = torch.ones(3, requires_grad=True)
    for call in (wl.asarray, wl.from_dlpack, wl.argmax, wl.zeros_like, lambda p: wl.optim.SGD([p])):
        call(p)
    wl.save(tmp_path / "p.npy", p)
    wl.save_dict(tmp_path / "p.safetensors", {"p": p})


WRITES = {
    "out": lambda a: lambda: wl.add(a, 5, out=a),
    "out of a view": lambda a: lambda: wl.exp(a[0], out=a[1]),
    "fill": lambda a: lambda: wl.fill(a, 0),
    "put": lambda a: lambda: wl.put(a, [0], 7),
    "matmul": lambda a: lambda: wl.matmul(wl.ones((64, 64)), wl.ones((64, 64)), out=a),
    "fused": lambda a: lambda: wl.fuse(lambda x: x + 1)(a, out=a),
    "operator": lambda a: lambda x=wl.asarray(a): x.__iadd__(1),  # noqa: B008
    "subscript": lambda a: lambda x=wl.asarray(a): x.__setitem__(0, 3),  # noqa: B008
    "optimizer": lambda a: lambda sgd=wl.optim.SGD([a]): sgd.step([wl.ones((64, 64))]),  # noqa: B008
    "replay": lambda a: wl.capture(lambda: wl.add(a, 5, out=a)),
}


@pytest.mark.parametrize("kind", WRITES)
def test_autograd_notices_a_write(torch, kind):
    a, p = torch.ones(64, 64), torch.ones(64, 64, requires_grad=True)
    write = WRITES[kind](a)
    loss = (a * p).sum()
    write()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_step_reports_each_tensor_that_it_writes(torch):
    tensors = [torch.ones(3) for _ in range(3)]
    params = [wl.asarray(tensor) for tensor in tensors]
    optimizer = wl.optim.SGD(params, lr=0.5)
    for _ in range(2):
        before = [tensor._version for tensor in tensors]
        optimizer.step([wl.ones_like(params[0]), None, wl.ones_like(params[2])])
        assert [tensor._version > earlier for tensor, earlier in zip(tensors, before)] == [True, False, True]


@pytest.mark.parametrize("moved", ["parameter", "gradient"])
def test_a_later_step_on_many_tensors_refuses_one_that_has_moved(torch, moved):
    tensors = {kind: [torch.ones(1 + i % 3) for i in range(50)] for kind in ("parameter", "gradient")}
    params, grads = ([wl.asarray(tensor) for tensor in tensors[kind]] for kind in tensors)
    optimizer = wl.optim.SGD(params, lr=0.25)
    for _ in range(3):
        optimizer.step(grads)
    assert {tensor._version for tensor in tensors["parameter"]} == {3}
    assert {tensor._version for tensor in tensors["gradient"]} == {0}
    tensors[moved][37].resize_(1 << 16)
    with pytest.raises(wl.InvalidArgument, match="resized or moved"):
        optimizer.step(grads)
    assert tensors["parameter"][0].tolist() == [0.25]


def test_reading_leaves_the_version_alone(torch):
    a = torch.ones(64, 64, dtype=torch.float16)
    wl.capture(lambda: wl.matmul(a, a) + a)().numpy()
    assert a._version == 0
    with torch.inference_mode():
        b = torch.ones(2)
    assert wl.add(b, 1, out=b).tolist() == [2, 2]


@pytest.mark.parametrize(
    "replace",
    [lambda m: m.half(), lambda m: m.weight.set_(), lambda m: setattr(m.weight, "data", m.weight + 1)],
    ids=["half", "set_", "data"],
)
def test_a_storage_lives_as_long_as_the_array_that_borrowed_it(torch, replace):
    model = torch.nn.Linear(16, 16).requires_grad_(False)
    model.weight.fill_(1)
    y = wl.asarray(model.weight)
    storage = torch.multiprocessing.reductions.StorageWeakRef(model.weight.untyped_storage())
    replace(model)
    gc.collect()
    assert not storage.expired()
    assert wl.sum(y).item() == 256
    del y
    wl.synchronize()
    assert storage.expired()


@pytest.mark.parametrize("move", [lambda t: t.resize_(1 << 16), lambda t: t.untyped_storage().resize_(0)])
def test_memory_that_pytorch_has_moved_is_refused(torch, move):
    tensor = torch.ones(8, 8)
    y = wl.asarray(tensor)
    graph = wl.capture(lambda: y + 1)
    move(tensor)
    for use in (graph, y.numpy, y.sum, lambda: y @ y, lambda: wl.fill(y, 0), y.__dlpack__):
        with pytest.raises(wl.InvalidArgument, match="resized or moved"):
            use()
