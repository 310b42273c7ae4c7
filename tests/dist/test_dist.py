"""wl.dist alone, and under mpirun."""

import sys
from pathlib import Path

import numpy as np
import pytest

import warploom as wl
from harness.mpi import mpich_run, mpirun
from harness.programs import run


def test_several_ranks(device):
    """On cuda the two ranks share one GPU, which shows that NCCL is used rightly and nothing of its speed."""
    if device.backend == "cpu" and device != wl.Device("cpu"):
        pytest.skip("a simulator changes nothing in how ranks talk")
    job = mpirun(3 if device.backend == "cpu" else 2, sys.executable, Path(__file__).with_name("ranks.py"), device)
    assert job.returncode == 0, job.stdout + job.stderr
    passed = job.stdout.split()
    assert passed[-1] == "a_rank_that_has_exited"
    assert ("nccl" in passed) == (device.backend == "cuda")


def test_two_ranks_under_mpich():
    job = mpich_run(2, sys.executable, Path(__file__).with_name("ranks.py"), "cpu")
    assert job.returncode == 0, job.stdout + job.stderr
    assert job.stdout.split()[-1] == "a_rank_that_has_exited"


@pytest.mark.full
def test_pytorch_optimizers_on_two_ranks(device):
    torch = pytest.importorskip("torch")
    if device != wl.Device("cpu") and not (device.backend == "cuda" and torch.cuda.is_available()):
        pytest.skip("PyTorch has no tensors on this device")
    job = mpirun(2, sys.executable, Path(__file__).with_name("ranks.py"), device, "torch")
    assert job.returncode == 0, job.stdout + job.stderr
    assert "one_ranks_grad_scaler_stops_all" in job.stdout


@pytest.mark.parametrize(
    "variables", [{"SLURM_STEP_NUM_TASKS": "4"}, {"TORCHELASTIC_RUN_ID": "none", "WORLD_SIZE": "4"}]
)
def test_other_launchers_are_refused_rather_than_run_as_worlds_of_one(variables):
    result = run(sys.executable, "-c", "import warploom; warploom.dist.init()", status=1, **variables)
    assert "started these 4 processes; use mpirun" in result.stderr


def test_a_world_of_one(device):
    group = wl.dist.init()
    assert (group.rank, group.size, group.local_rank) == (0, 1, 0)
    x = wl.asarray([1.0, 2.0])
    group.all_reduce([x])
    group.broadcast(x)
    group.barrier()
    wl.optim.SGD([x], lr=0.5, group=group).step([x])
    np.testing.assert_array_equal(group.all_gather(x).numpy(), [[0.5, 1]])


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda group, x: group.all_reduce([x], op="product"), "op must be 'mean', 'sum', 'min' or 'max'"),
        (lambda group, x: group.all_reduce([x.astype("int32")]), "array 0 is int32, which has no 'mean'"),
        (lambda group, x: group.all_reduce([x, x]), "must not share memory, but 0 and 1 do"),
        (lambda group, x: group.all_reduce([wl.broadcast_to(x, (2, 2))]), "read-only or overlaps itself"),
        (lambda group, x: group.broadcast([x], root=1), "root must be one of the 1 ranks, but is 1"),
    ],
)
def test_errors(call, message):
    with pytest.raises(wl.InvalidArgument, match=message):
        call(wl.dist.init(), wl.asarray([1.0, 2.0]))
