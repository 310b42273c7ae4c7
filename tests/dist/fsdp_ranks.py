"""One of two ranks that train under FSDP2: fsdp_ranks.py RANK FOLDER."""

import copy
import sys

import pytest
import torch
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict, set_optimizer_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import warploom as wl
import warploom.torch


def new_model(mesh):
    """Its rows do not divide evenly, and the second rank has none of the last layer's."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(6, 9), torch.nn.Tanh(), torch.nn.Linear(9, 1))
    return model if mesh is None else fully_shard(model, mesh=mesh)


def train(model, optimizer, steps, rows, clips_itself=True):
    for step in steps:
        x = torch.randn(8, 6, generator=torch.Generator().manual_seed(step))[rows]
        optimizer.zero_grad()
        (model(x) - x[:, :1] * 5).square().mean().backward()
        if clips_itself:
            optimizer.step(max_grad_norm=0.5)
            norm = optimizer.grad_norm
        else:
            norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5).full_tensor()
            optimizer.step()
    assert norm > 0.5
    return [norm, *(getattr(p, "full_tensor", p.detach)() for p in model.parameters())]


def main(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    mesh, own = init_device_mesh("cpu", (2,)), slice(4 * rank, 4 * rank + 4)

    theirs, ours = new_model(mesh), new_model(mesh)
    want = train(theirs, torch.optim.AdamW(theirs.parameters(), lr=0.05), range(6), own, clips_itself=False)
    before, after = (warploom.torch.AdamW(ours.parameters(), lr=0.05) for _ in range(2))
    train(ours, before, range(3), own)
    before.zero_grad()
    snapshot = copy.deepcopy(ours.state_dict())
    set_optimizer_state_dict(ours, after, copy.deepcopy(get_optimizer_state_dict(ours, before)))
    ours.load_state_dict(snapshot)
    torch.testing.assert_close(train(ours, after, range(3, 6), own), want, rtol=1e-5, atol=1e-6)

    # LAMB's ratios are those of whole arrays.
    whole, ours = new_model(None), new_model(mesh)
    want = train(whole, warploom.torch.LAMB(whole.parameters(), lr=0.05), range(4), slice(None))
    got = train(ours, warploom.torch.LAMB(ours.parameters(), lr=0.05), range(4), own)
    torch.testing.assert_close(got, want, rtol=1e-5, atol=1e-6)

    with pytest.raises(wl.Unsupported, match="needs whole matrices"):
        warploom.torch.Muon([ours[0].weight]).step()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
