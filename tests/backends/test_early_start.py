"""On Hopper, kernels start while the one before them is ending."""

import numpy as np
import pytest

import warploom as wl


def sources(target, op):
    x = wl.empty((64, 1024), dtype=wl.complex64, device=wl.offline_device(target))
    return [launch.source for launch in wl.observe_plan(lambda: op(x)).launches]


@pytest.mark.parametrize("op", [wl.negative, wl.sum, wl.fft.fft, lambda x: wl.copy(x.T)])
def test_no_load_may_be_moved_above_the_wait(op):
    for source in sources("cuda:sm_90a", op):
        assert ("griddepcontrol.wait" in source) != ("__restrict__" in source)


def test_only_hopper_starts_early():
    assert "griddepcontrol.wait" in sources("cuda:sm_90a", wl.negative)[0]
    assert "griddepcontrol" not in sources("cuda:sm_80", wl.negative)[0]


@pytest.mark.gpu
@pytest.mark.parametrize("side", [32, 300, 2048])
def test_a_long_chain_sees_each_result(device, side):
    """Each step reads what others wrote, into memory that the step before last has just read."""
    start = np.arange(side * side, dtype=np.int32).reshape(side, side)
    x = wl.asarray(start, device=device)
    steps = 2000
    for _ in range(steps):
        x = wl.copy(x.T)[::-1] + 1
    np.testing.assert_array_equal(x.numpy(), start + steps)
