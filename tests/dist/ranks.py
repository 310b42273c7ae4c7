"""What each rank runs for test_dist.py: `ranks.py DEVICE [torch]`. Rank 0 prints the name of each check."""

import contextlib
import os
import re
import sys

import numpy as np

import warploom as wl

# NCCL lets ranks share a GPU only if it takes them for different machines.
os.environ["NCCL_HOSTID"] = "rank" + os.environ.get("OMPI_COMM_WORLD_RANK", "")
wl.set_default_device(sys.argv[1])
group = wl.dist.init()
rank, ranks = group.rank, range(group.size)
last = group.size - 1


def values(of_rank, shape, dtype="float32"):
    """Small whole numbers, whose sums are exact."""
    return np.random.default_rng([of_rank, *shape]).integers(0, 2 if dtype == "bool" else 9, shape).astype(dtype)


def ours(x):
    return wl.asarray(x, copy=True)


@contextlib.contextmanager
def raises(kind, pattern):
    try:
        yield
    except kind as error:
        assert re.search(pattern, str(error)), error
    else:
        raise AssertionError(f"nothing raised {pattern!r}")


def assert_identical(x):
    gathered = group.all_gather(x).numpy()
    assert all(row.tobytes() == gathered[0].tobytes() for row in gathered)


def all_reduce():
    kinds = [((), "float32"), ((0, 2), "float32"), ((5, 3), "float16"), ((300_001,), "float32"), ((7, 2), "float32")]
    exact = [((4,), "int8"), ((3,), "int64"), ((3,), "uint32")]
    for op, more in {"sum": [*exact, ((3,), "complex64")], "mean": [], "min": exact, "max": [((9,), "bool")]}.items():
        arrays = [ours(values(rank, *kind)).T for kind in kinds + more]
        group.all_reduce(arrays, op=op)
        for x, kind in zip(arrays, kinds + more):
            want = getattr(np, op)([values(r, *kind).T for r in ranks], axis=0)
            np.testing.assert_allclose(x.numpy(), want, rtol=2e-7)
    wide = ours(np.float16([60_000]))
    group.all_reduce(wide)
    assert wide.item() == 60_000
    noise = ours(np.random.default_rng(rank).standard_normal(100_000, np.float32))
    group.all_reduce([noise])
    assert_identical(noise)


def nan_reaches_every_rank():
    with wl.forced_plan({"dist.nccl": 0}):
        for op in ("min", "max"):
            x = ours(np.float32([np.nan if r == rank else r for r in ranks]))
            group.all_reduce(x, op)
            assert np.isnan(x.numpy()).all()


def broadcast_and_gather():
    kinds = [((3, 5), "int16"), ((300_001,), "float32"), ((2,), "int16"), ((3,), "bool")]
    arrays = [ours(values(rank, *kind)).T for kind in kinds]
    for x, kind in zip(arrays, kinds):
        np.testing.assert_array_equal(group.all_gather(x).numpy(), [values(r, *kind).T for r in ranks], strict=True)
    group.broadcast(arrays, root=last)
    for x, kind in zip(arrays, kinds):
        np.testing.assert_array_equal(x.numpy(), values(last, *kind).T)
    assert group.local_rank == rank


def disagreement():
    x = ours(np.full(3 + (rank == last), rank, np.float32))
    with raises(
        wl.InvalidArgument, rf"rank 0 has array 0 as float32 \[3\] and rank {last} has array 0 as float32 \[4\]"
    ):
        group.all_reduce([x])
    with raises(wl.InvalidArgument, "rank 0 has broadcast and rank 1 has all_reduce"):
        (group.all_reduce if rank else group.broadcast)([x[:3]])
    with raises(wl.InvalidArgument, "op must be .* but is 'median'"):
        group.all_reduce([x[:3]], op="median" if rank == 1 else "mean")
    with raises(Exception, "not iterable"):
        group.all_reduce(7 if rank == 1 else [x[:3]])
    with raises(wl.InvalidArgument, r"parameter 0 as float32 \[3\].* parameter 0 as float32 \[4\]"):
        wl.optim.SGD([x], group=group).step([x])
    optimizer = wl.optim.SGD([x[:1], x[1:3]], group=group)
    with raises(wl.InvalidArgument, "marked 11 and rank 1 has .* marked 10"):
        optimizer.step([x[:1], None if rank == 1 else x[1:3]])
    with raises(wl.InvalidArgument, r"gradient 1 is \[1\]"):
        optimizer.step([x[:1], x[:1] if rank == 1 else x[1:3]])
    with raises(wl.Unsupported, "cannot exchange data with other ranks"):
        wl.capture(lambda: group.all_reduce([x[:3]]))
    assert (x.numpy() == rank).all()


def optimizers():
    shapes = [(33, 7), (5,), (20_001,)]

    def gradients(of_rank, step):
        rng = np.random.default_rng([of_rank, step])
        return [
            None if (step, i) == (1, 1) else rng.standard_normal(shape, np.float32) for i, shape in enumerate(shapes)
        ]

    for make in (wl.optim.SGD, wl.optim.LAMB):
        shared, alone = ([ours(values(0, shape)) for shape in shapes] for _ in range(2))
        together, single = make(shared, lr=0.01, group=group), make(alone, lr=0.01)
        for step in range(4):
            scale = np.float32(2**rank)
            grads = [None if g is None else ours(g * scale) for g in gradients(rank, step)]
            if (step, rank) == (2, last):
                grads[2][7] = np.inf
            together.step(grads, grad_scale=ours(scale), max_grad_norm=50, skip_nonfinite=True)
            assert together.skipped.item() == (step == 2)
            if step != 2:
                each = zip(*(gradients(r, step) for r in ranks))
                single.step([None if g[0] is None else np.mean(g, axis=0) for g in each], max_grad_norm=50)
                np.testing.assert_array_equal(grads[0].numpy(), gradients(rank, step)[0] * scale)
        for x, y in zip(shared, alone):
            np.testing.assert_allclose(x.numpy(), y.numpy(), rtol=0, atol=4e-6)  # 3 steps, each rounding up to 8
            assert_identical(x)


def one_ranks_grad_scaler_stops_all():
    import torch

    p = torch.zeros(3, device=sys.argv[1], requires_grad=True)
    optimizer, scaler = wl.torch.SGD([p], lr=1, group=group), torch.amp.GradScaler(p.device.type, init_scale=4)
    for slope in (np.inf if rank == last else 1, 2 * rank):
        optimizer.zero_grad()
        scaler.scale((p * slope).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert p.tolist() == [-last] * 3 and optimizer.state[p]["step"] == 1


def nccl():
    plan = wl.observe_plan(lambda: group.all_reduce([ours(np.float32([1]))]))
    assert [choice.value for choice in plan.choices if choice.name == "dist.nccl"] == ["1"]


def a_rank_that_has_exited():
    if rank != last:
        with raises(wl.DeviceError, f"barrier: rank {last} has exited"):
            group.barrier()


checks = [all_reduce, nan_reaches_every_rank, broadcast_and_gather, disagreement, optimizers]
if "torch" in sys.argv:
    checks = [one_ranks_grad_scaler_stops_all]
for check in [*checks, *([nccl] if wl.default_device().backend == "cuda" else []), a_rank_that_has_exited]:
    check()
    if rank == 0:
        print(check.__name__, flush=True)
