"""Muon against PyTorch's. Both orthogonalize in bfloat16, so their updates agree to a few of its roundings."""

import copy

import numpy as np
import pytest

import warploom as wl

torch = pytest.importorskip("torch")
if not hasattr(torch.optim, "Muon"):
    pytest.skip("needs PyTorch 2.9", allow_module_level=True)

import warploom.torch  # noqa: E402

SHAPES = [(16, 40), (40, 16), (16, 40), (1, 7)]
OTHER = dict(nesterov=False, momentum=0.5, ns_steps=3, ns_coefficients=(2, -1.5, 0.5), adjust_lr_fn="match_rms_adamw")


def tensors(seed):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(shape, generator=generator) for shape in SHAPES]


def train(optimizer, params, seeds, max_norm=None):
    for seed in seeds:
        for param, grad in zip(params, tensors(seed)):
            param.grad = grad
        if max_norm:
            torch.nn.utils.clip_grad_norm_(params, max_norm)
        optimizer.step()


def assert_same_change(got, want):
    for ours, theirs, start in zip(got, want, tensors(0)):
        assert np.linalg.norm(ours.numpy() - theirs.numpy()) <= 0.04 * np.linalg.norm((theirs - start).numpy())


@pytest.mark.parametrize("options", [{}, OTHER], ids=["default", "other"])
def test_clipped_steps(device, options):
    theirs, ours = tensors(0), [wl.asarray(x, device=device) for x in tensors(0)]
    reference, optimizer = torch.optim.Muon(theirs, lr=0.02, **options), wl.optim.Muon(ours, lr=0.02, **options)
    train(reference, theirs, [1, 2], max_norm=1.0)
    for seed in (1, 2):
        optimizer.step(tensors(seed), max_grad_norm=1.0)
        optimizer.step([x * np.nan for x in tensors(seed)], skip_nonfinite=True)
    assert_same_change(ours, theirs)
    state = optimizer.state_dict()["state"][1]
    assert state["step"].item() == 2
    np.testing.assert_allclose(
        state["momentum_buffer"].numpy(), reference.state[theirs[1]]["momentum_buffer"], atol=1e-7
    )


def test_a_replay_follows_lr_and_a_checkpoint_continues(tmp_path):
    eager, replayed, grads = ([wl.asarray(x) for x in tensors(seed)] for seed in (0, 0, 1))
    grads[2] = None
    first, second = wl.optim.Muon(eager, **OTHER), wl.optim.Muon(replayed)
    first.step(grads)
    first.save(tmp_path / "muon.safetensors")
    second.load(tmp_path / "muon.safetensors")
    step = wl.capture(lambda: second.step(grads))
    first.lr = second.lr = 0.5
    first.step(grads)
    step()
    assert [x.tolist() for x in eager] == [x.tolist() for x in replayed]
    assert eager[2].tolist() == tensors(0)[2].tolist()
    assert second.param_groups[0]["adjust_lr_fn"] == "match_rms_adamw"


@pytest.mark.parametrize("order", [1, -1])
def test_state_moves_between_pytorch_s_class_and_ours(order):
    want, got = tensors(0), tensors(0)
    train(torch.optim.Muon(want, lr=0.02), want, [1, 2, 3])
    before, after = (kind(got, lr=0.02) for kind in [torch.optim.Muon, warploom.torch.Muon][::order])
    train(before, got, [1, 2])
    after.load_state_dict(copy.deepcopy(before.state_dict()))
    train(after, got, [3])
    assert_same_change(got, want)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((4,), {}, r"must be matrices, but parameter 0 is \[4\]"),
        ((4, 4), {"ns_steps": 0}, "ns_steps must be a whole number from 1 to 99"),
        ((4, 4), {"adjust_lr_fn": "rms"}, "adjust_lr_fn must be None, 'original' or 'match_rms_adamw'"),
        ((4, 4), {"ns_coefficients": (1, 2)}, "ns_coefficients must be three numbers"),
    ],
)
def test_refusals(shape, options, message):
    with pytest.raises(wl.InvalidArgument, match=message):
        wl.optim.Muon([wl.zeros(shape)], **options)
