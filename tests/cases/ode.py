import numpy as np
from scipy.integrate import solve_ivp

import warploom as wl
from harness import Case, Tolerance, normal, uniform, values

FEW_ROUNDINGS = Tolerance(8, scale="max", why="a few products and sums, of values near 1")
TIMES = [0, 0.3, 0.31, 1]
KNOTS, FORCE = [0, 0.5, 2], [0, 1, -1]


def pendulum(xp, t, y, p):
    return [y[1], xp.interp(t, KNOTS, FORCE) - p[0] * xp.sin(y[0])]


def solve_case(method, dtype, **settings):
    """With every part of the kernel: a table, a stop, outputs, and a tolerance for each equation."""

    def ours(y0, params):
        options = {"rtol": 1e-7, "atol": [1e-7, 1e-8], "dt": 0.01, "t_eval": TIMES, "tstops": [0.5]}
        return wl.ode.solve(lambda *x: pendulum(wl, *x), y0, (0, 1), params, method, **options).ys

    def reference(y0, params):
        def f(t, y):
            return np.ravel(pendulum(np, t, y.reshape(2, -1), params.T))

        states = solve_ivp(f, (0, 1), y0.T.ravel(), "DOP853", TIMES, rtol=1e-12, atol=1e-12).y
        return states.reshape(2, -1, len(TIMES)).transpose(1, 2, 0)

    inputs = [normal((133, 2), dtype, layout="transposed"), uniform((133, 1), dtype, low=0.5, high=2)]
    tolerance = Tolerance(2e-6 / np.finfo(dtype).eps, scale="max", why="some twenty steps, each good to 1e-7")
    return Case(ours, inputs, reference, tolerance=tolerance, name="ode.solve", label=method, **settings)


def combine(y, k1, k2, k3, k4, h):
    return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def estimate(y1, y2, rtol, atol):
    return abs(y1 - y2) / (atol + rtol * np.maximum(abs(y1), abs(y2)))


def cases():
    for dtype in ("float32", "float64"):
        wide = dtype == "float64"
        for method in ("rk4", "dopri5", "tsit5"):
            yield solve_case(method, dtype, full=wide)
        x, row = normal((9, 131), dtype), normal((131,), dtype)
        yield Case("ode.rk4_stage", [x, row, 0.25], lambda y, k, c: y + c * k, tolerance=FEW_ROUNDINGS, full=wide)
        yield Case("ode.rk4_combine", [x, x, row, x, row, 0.1], combine, tolerance=FEW_ROUNDINGS, full=wide)
        yield Case("ode.error_estimate", [x, row, 0.5, 0.25], estimate, tolerance=FEW_ROUNDINGS, full=wide)
        for rows in (1, 2, 5, 8):
            table = [values(np.linspace(-1, 1, rows), dtype), normal((rows,), dtype)]
            x = normal((7, 45), dtype, layout="transposed")
            yield Case("interp", [x, *table], np.interp, tolerance=FEW_ROUNDINGS, full=wide or rows in (2, 8))
