"""The table of op cases, and what other tests share with it.

Each file in tests/cases/ has a function `cases()` that yields `Case`s, and tests/ops/test_cases.py runs every one on
every device: `pytest tests/ops/test_cases.py --family softmax --device cpu`.

    from harness import Case, Tolerance, normal

    def cases():
        for dtype in ("float32", "bfloat16"):
            x = normal((7, 33), dtype, layout="transposed")
            yield Case("softmax", [x], softmax, {"axis": 0}, Tolerance(8, why="exp, a tree sum and a division"))
        a, b = normal((65, 40)), normal((40, 31))
        yield Case("matmul", [a, b], np.matmul, tolerance=Tolerance(8, scale=lambda a, b: abs(a) @ abs(b), why="..."),
                   plan={"matmul": "portable"}, full=True)

Other tests take the `device` fixture, which is also made the default device, and can use `Input.on(device)`,
`Input.wide()`, `assert_close`, `skip_unless` and the `random_*` functions.
"""

from .case import Case, run_case, skip_unless
from .compare import EXACT, Tolerance, assert_close, epsilon, precisely, underflow_threshold
from .devices import flushes_subnormals
from .inputs import (
    COMPLEX,
    DTYPES,
    FLOATS,
    INTEGERS,
    LAYOUTS,
    Input,
    integers,
    normal,
    on_cpu,
    random_dtype,
    random_layout,
    random_shape,
    rounded,
    uniform,
    values,
)

__all__ = [
    "COMPLEX",
    "DTYPES",
    "EXACT",
    "FLOATS",
    "INTEGERS",
    "LAYOUTS",
    "Case",
    "Input",
    "Tolerance",
    "assert_close",
    "epsilon",
    "flushes_subnormals",
    "integers",
    "normal",
    "on_cpu",
    "precisely",
    "random_dtype",
    "random_layout",
    "random_shape",
    "rounded",
    "run_case",
    "skip_unless",
    "underflow_threshold",
    "uniform",
    "values",
]
