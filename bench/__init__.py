"""Races Warploom against its peers in one run: `python -m bench --help`.

Each file in bench/rows/ has a function `rows()` that yields `Row`s. A row's `setup` runs only if the row is chosen:

    from bench import Race, Row, compiled

    def softmax(machine, shape, dtype):
        tensor = machine.randn(shape, dtype)
        x = machine.share(tensor)
        peers = {"PyTorch": lambda: tensor.softmax(-1), "torch.compile": compiled(lambda x: x.softmax(-1), tensor)}
        return Race(lambda: wl.softmax(x), peers, bytes=2 * x.nbytes)

    def rows():
        yield Row("softmax bf16 32768x4096", softmax, ((32768, 4096), torch.bfloat16), floor=1.4, goal=1.7)
        yield Row("softmax bf16 32771x4099", softmax, ((32771, 4099), torch.bfloat16))

For a sweep of your own, `measure(call)` gives milliseconds a call, and `Machine("cuda")` makes the tensors.
"""

import os

# Read when PyTorch starts. Its idle threads would otherwise spin through our turn, and take our cores.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

from .race import Machine, Race, Row, checked, compiled, relative_error, require_close  # noqa: E402
from .timer import measure, measure_together  # noqa: E402

__all__ = [
    "Machine",
    "Race",
    "Row",
    "checked",
    "compiled",
    "measure",
    "measure_together",
    "relative_error",
    "require_close",
]
