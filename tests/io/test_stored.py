"""Files that release 0.1 wrote, which every later release must open.

Never write them again. A new format adds files beside them.
"""

import numpy as np
import pytest

import warploom as wl
from harness import on_cpu
from harness.optimizers import Reference, assert_follows
from harness.programs import ROOT

STORED = ROOT / "tests/io/stored/0.1"

# Each checkpoint was saved after two steps from these weights, with a float32, a float64 and a bfloat16 parameter.
DTYPES = ["float32", "float64", "bfloat16"]
WEIGHTS = [np.array([[1.0, -2, 3], [4, 5, -6]]), np.array(0.75), np.array([0.5, -1.5, 2])]
RATES = [0.125, 0.125, 0.1]
DECAY = 0.01
SEED = 7
# These decide which state is kept. The gradients grow, so amsgrad's maximum is Adam's own second moment.
OPTIONS = {
    "SGD": {"momentum": 0.9},
    "Adam": {"amsgrad": True},
    "AdamW": {},
    "RMSprop": {"momentum": 0.9, "centered": True},
    "Adagrad": {},
    "LAMB": {},
}


class StoredReference(Reference):
    grad_mean = 0.0

    def rmsprop(self, grad):
        grad = grad + self.weight_decay * self.weight
        self.square = 0.99 * self.square + 0.01 * grad**2
        self.grad_mean = 0.99 * self.grad_mean + 0.01 * grad
        self.mean = self.momentum * self.mean + grad / (np.sqrt(self.square - self.grad_mean**2) + 1e-8)
        return self.mean


def gradients(step):
    return [weight * step + 1 for weight in WEIGHTS]


def in_their_dtypes(values):
    return [on_cpu(x).astype(dtype) for x, dtype in zip(values, DTYPES)]


@pytest.mark.parametrize("name", OPTIONS)
def test_a_checkpoint_resumes(name):
    params = in_their_dtypes([np.zeros_like(weight) for weight in WEIGHTS])
    optimizer = getattr(wl.optim, name)([{"params": params[:2]}, {"params": params[2:]}], **OPTIONS[name])
    optimizer.load(STORED / f"{name}.safetensors")
    assert [(group["lr"], group["weight_decay"]) for group in optimizer.param_groups] == [(0.125, DECAY), (0.1, DECAY)]
    assert optimizer.state_dict()["seed"] == SEED

    optimizer.step(in_their_dtypes(gradients(3)))
    weights = [*params[:2], optimizer.state_dict()["state"][2]["master_weights"]]
    for i, got in enumerate(weights):
        reference = StoredReference(name, WEIGHTS[i], RATES[i], DECAY, OPTIONS[name].get("momentum", 0))
        for step in (1, 2, 3):
            reference.step(gradients(step)[i])
        assert_follows(got, reference.weight, 3)
    assert params[2].tolist() == weights[2].astype("bfloat16").tolist()


def test_arrays():
    rows, columns = wl.load(STORED / "row_major.npy", "cpu"), wl.load(STORED / "column_major.npy", "cpu")
    assert (rows.dtype, rows.tolist()) == (wl.float32, [[1, -2, 3], [4, 5, -6]])
    assert (columns.dtype, columns.tolist()) == (wl.int16, [[1, 4], [-2, 5], [3, -6]])


def test_named_arrays():
    arrays = wl.load_dict(STORED / "arrays.safetensors", "cpu")
    assert {name: (str(x.dtype), x.tolist()) for name, x in arrays.items()} == {
        "größe": ("int64", 2**40),
        "layer.weight": ("bfloat16", [0.5, -1.5, 2]),
        "mask": ("bool", [True, False]),
        "none": ("float32", []),
        "wave": ("complex64", [1 + 2j]),
    }
