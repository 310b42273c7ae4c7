"""Times and tolerances at the edge of what a dtype holds, in both solvers."""

import math
import warnings

import numpy as np
import pytest

import warploom as wl
from harness import on_cpu

pytestmark = pytest.mark.filterwarnings("error")

METHODS = ["rk4", "dopri5", "tsit5"]
UNIX = 1.7e9


def small(f, y0, span, **options):
    return wl.ode.solve(lambda t, y, p: [f(t, y[0])], y0, span, **options)


def large(f, y0, span, **options):
    return wl.ode.solve_system(lambda t, y: 0 * y + f(t, y), y0, span, **options)


each_solver = pytest.mark.parametrize("solve", [small, large])


@each_solver
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("dtype", "t0", "length"), [("f", UNIX, 60), ("f", -UNIX, -60), ("d", 1.7e18, 2048)])
def test_a_span_far_from_zero(solve, method, dtype, t0, length):
    fractions = np.array([0, 0.25, 1])
    options = {"method": method, "dt": abs(length) / 16, "rtol": 1e-6, "t_eval": t0 + length * fractions}
    with warnings.catch_warnings(), wl.forced_plan({"ode.steps_per_launch": 1} if solve is small else {}):
        warnings.filterwarnings("ignore", "ode.solve_system: f gets t as float64")  # it cannot see that f ignores t
        solution = solve(lambda t, y: -y / length, on_cpu([1], dtype), (t0, t0 + length), **options)
    np.testing.assert_allclose(solution.ys.numpy()[:, 0], np.exp(-fractions), rtol=3e-6)
    assert (solution.t.item(), solution.status.item()) == (np.dtype(dtype).type(t0 + length), 0)


@pytest.mark.parametrize("method", METHODS[:2])
def test_f_sees_the_times_of_a_far_span_or_warns(device, method):
    def f(t, y, p):
        return [wl.interp(t, UNIX + np.array([0, 60]), [0, 2]), wl.where(t < UNIX + 20.5, 1, 0), t - UNIX]

    def solve():
        return wl.ode.solve(f, [0, 0, 0], (UNIX, UNIX + 60), None, method, 1, tstops=[UNIX + 20.5])

    if device.info.capabilities.float64:
        np.testing.assert_allclose(solve().y.numpy(), [60, 20.5, 1800], rtol=2e-6)
    else:
        with pytest.warns(UserWarning, match="f gets t as float32"):
            solve()


@pytest.mark.parametrize("method", METHODS)
def test_a_pulse_too_short_for_its_time_warns(method):
    with pytest.warns(UserWarning, match="tstops are too close together for float32"):
        options = {"method": method, "dt": 1e8, "tstops": [UNIX, UNIX + 60]}
        small(lambda t, y: wl.where((t > UNIX) & (t < UNIX + 60), 1, 0), on_cpu([0], np.float32), (0, 2e9), **options)


@each_solver
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("span", [(1, 2), (2, 1), (0, 1), (-1, 0), (1000.1, 1001.1)])
def test_a_stop_at_an_end_of_the_span(solve, method, span):
    low, high = sorted(span)
    options = {"method": method, "dt": 0.5, "tstops": span}
    solution = solve(lambda t, y: 1.0 * ((t > low) & (t < high)), on_cpu([0], np.float32), span, **options)
    assert solution.y.item() == pytest.approx(span[1] - span[0], abs=3e-7)
    assert solution.steps.item() == 2


@each_solver
@pytest.mark.parametrize("method", METHODS[1:])
@pytest.mark.parametrize(
    ("dtype", "rtol", "atol", "error"),
    [("f", 1e-12, 0, 2e-7), ("f", [1e-12], 1e-12, 2e-7), ("f", 0, 1e-12, 2e-7), ("d", 1e-25, 0, 3e-15)],
)
def test_a_tolerance_finer_than_the_dtype_warns_and_does_no_harm(solve, method, dtype, rtol, atol, error):
    with pytest.warns(UserWarning, match=f"tol .*is finer than {method} can reach"):
        solution = solve(lambda t, y: -y, on_cpu([1], dtype), (0, 1), method=method, rtol=rtol, atol=atol)
    assert solution.status.item() == 0 and abs(solution.y.item() - math.exp(-1)) < error


@each_solver
@pytest.mark.parametrize(("rtol", "atol"), [(0, 1e-6), (1e-8, 0), (1e-3, 1e300), (1e300, [1e300])])
def test_other_tolerances_need_no_warning(solve, rtol, atol):
    solution = solve(lambda t, y: -y, on_cpu([1], np.float32), (0, 1), rtol=rtol, atol=atol)
    assert solution.status.item() == 0 and solution.y.item() == pytest.approx(math.exp(-1), rel=1e-2)
