import math

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import warploom as wl
from harness import on_cpu
from harness.stiff_problems import PROBLEMS, robertson, van_der_pol

STIFF = ["rodas5", "rosenbrock23"]
DONE, OUT_OF_STEPS, STEP_TOO_SMALL, NOT_FINITE = range(4)
ROBERTSON_AT_1E5 = [1.786592e-2, 7.274751e-8, 0.9821340]


@pytest.mark.parametrize("name", PROBLEMS)
def test_standard_problems_agree_with_radau(name):
    f, y0, end, params = PROBLEMS[name]
    settings, times = {"rtol": 1e-8, "atol": 1e-13}, end * np.array([1e-4, 0.01, 0.3, 1])
    theirs = solve_ivp(f, (0, end), y0, "Radau", dense_output=True, args=(params,), **settings)
    ours = wl.ode.solve(f, on_cpu(y0), (0, end), params, "rodas5", t_eval=times, **settings)
    assert ours.status.item() == DONE and ours.steps.item() <= 2 * (len(theirs.t) - 1)
    np.testing.assert_allclose(ours.ys.numpy(), theirs.sol(times).T, rtol=1e-6, atol=1e-12)
    rough = wl.ode.solve(f, on_cpu(y0), (0, end), params, "rosenbrock23", t_eval=times, rtol=1e-7, atol=1e-12)
    np.testing.assert_allclose(rough.ys.numpy(), theirs.sol(times).T, rtol=1e-3, atol=1e-10)


@pytest.mark.parametrize(("method", "order"), [("rodas5", 5), ("rosenbrock23", 2)])
@pytest.mark.parametrize("span", [(0, 1), (1, 0)])
def test_order_of_convergence(method, order, span):
    def f(t, y, p):
        return [y[1] * y[1] - y[0] + t * t * y[1], 1 / (2 + t) - y[0] * y[1]]

    y0, times = [0.5, 1], np.linspace(*span, 200)
    exact = solve_ivp(f, span, y0, "DOP853", times, args=((),), rtol=3e-14, atol=1e-15, max_step=0.005).y.T
    errors = []
    for h in (1 / 32, 1 / 64):
        solution = wl.ode.solve(f, on_cpu(y0), span, None, method, h, 1, 1, times, max_step=h)
        assert solution.steps.item() == 1 / h
        errors.append([abs(solution.y.numpy() - exact[-1]).max(), abs(solution.ys.numpy() - exact).max()])
    np.testing.assert_allclose(np.log2(np.divide(*errors)), order, atol=0.3)


@pytest.mark.parametrize("method", STIFF)
@pytest.mark.parametrize("rate", [1e2, 1e6, 1e10])
def test_the_interpolant_of_a_driven_system_keeps_the_tolerance(method, rate):
    def follower(t, y, p):
        return [p[0] * (wl.sin(t) - y[0]) + wl.cos(t)]

    times, settings = np.linspace(0, 20, 2001), {"rtol": 1e-6, "atol": 1e-6}
    solution = wl.ode.solve(follower, on_cpu([0]), (0, 20), [rate], method, t_eval=times, **settings)
    assert abs(solution.ys.numpy()[:, 0] - np.sin(times)).max() < 1e-5
    zero = wl.ode.Event(lambda t, y, p: y[0])
    solution = wl.ode.solve(follower, on_cpu([0]), (0, 20), [rate], method, events=[zero], max_events=6, **settings)
    np.testing.assert_allclose(solution.t_events.numpy()[0], np.pi * np.arange(1, 7), rtol=0, atol=1e-5)


@pytest.mark.parametrize("method", ["rodas5", pytest.param("rosenbrock23", marks=pytest.mark.full)])
def test_a_stiff_failure_leaves_its_neighbours_alone_and_cuts_change_no_bit(device, method):
    def solve(params):
        solution = wl.ode.solve(robertson, [1, 0, 0], (0, 1e5), params, method, None, 1e-5, 1e-10, [1, 1e5])
        return [x.numpy() for x in (solution.y, solution.ys, solution.t, solution.steps, solution.status)]

    healthy = (np.linspace(1, 2, 37)[:, None] * PROBLEMS["Robertson"].params).astype(np.float32)
    mixed = healthy.copy()
    mixed[[3, 4]] = [np.nan, 1, 1], [0.04, -3e7, 0]
    alone = solve(healthy)
    with wl.forced_plan({"ode.steps_per_launch": 7}):
        together = solve(mixed)
    np.testing.assert_allclose(alone[0][0], ROBERTSON_AT_1E5, rtol=1e-3)
    for ours, theirs in zip(together, alone, strict=True):
        np.testing.assert_array_equal(np.delete(ours, [3, 4], 0), np.delete(theirs, [3, 4], 0))
    assert not alone[4].any() and together[4][[3, 4]].tolist() == [NOT_FINITE, STEP_TOO_SMALL]


def test_float32_follows_jumps_shorter_than_its_time_resolves():
    solution = wl.ode.solve(van_der_pol, on_cpu([2, 0], np.float32), (0, 2000), [1000], "rodas5", rtol=1e-5)
    assert solution.status.item() == DONE and solution.y.numpy()[0] == pytest.approx(1.70617, rel=1e-3)


def test_a_tolerance_finer_than_the_rounding_of_t_does_not_stall_a_driven_system():
    times = np.linspace(0, 200, 999)
    y0 = on_cpu([0], np.float32)
    solution = wl.ode.solve(
        lambda t, y, p: [1e6 * (wl.sin(t) - y[0])], y0, (0, 200), None, "rodas5", None, 1e-6, t_eval=times
    )
    assert solution.steps.item() < 2000
    np.testing.assert_allclose(solution.ys.numpy()[:, 0], np.sin(times), atol=4 * 200 * 2**-23)


@pytest.mark.parametrize("method", STIFF)
def test_an_infinite_jacobian_does_not_hold_the_state(method):
    solution = wl.ode.solve(
        lambda t, y, p: [1 - wl.sqrt(y[0])], on_cpu([0]), (0, 2 * math.log(2) - 1), None, method, None, 1e-7, 1e-9
    )
    assert solution.y.item() == pytest.approx(0.25, rel=1e-4)


@pytest.mark.parametrize("dense_lu", [0, 1])
def test_both_factorisations(dense_lu, device="cpu"):
    rng = np.random.default_rng(0)
    matrix = np.diag(-np.logspace(0, 4, 11)) + rng.normal(size=(11, 11)) * (rng.random((11, 11)) < 0.3)
    y0 = rng.normal(size=(70, 11)).astype(np.float32)

    def linear(t, y, p):
        return [sum(float(a) * v for a, v in zip(row, y) if a) for row in matrix]

    with wl.forced_plan({"ode.dense_lu": dense_lu, "ode.stage_loop": 1}):
        solution = wl.ode.solve(linear, wl.asarray(y0, device=device), (0, 1), method="rodas5", rtol=1e-5)
    np.testing.assert_allclose(solution.y.numpy(), y0 @ expm(matrix).T, atol=2e-5)
    assert solution.steps.numpy().max() < 80


def test_64_equations_that_all_depend_on_each_other():
    rates = np.logspace(0, 6, 64)

    def f(t, y, p):
        total = sum(v * v for v in y) / 64
        return [float(rate) * (total - v) - v for rate, v in zip(rates, y)]

    y0 = np.linspace(0, 1, 64)
    solution = wl.ode.solve(f, on_cpu(y0), (0, 2), method="rodas5", rtol=1e-4, atol=1e-7)
    theirs = solve_ivp(f, (0, 2), y0, "Radau", args=((),), rtol=1e-4, atol=1e-7)
    np.testing.assert_allclose(solution.y.numpy(), theirs.y[:, -1], rtol=3e-4, atol=1e-7)
    assert solution.steps.item() <= 2 * len(theirs.t)


def source_lines(f, equations, target, **options):
    y0 = wl.empty([equations], device=wl.offline_device(target))
    return wl.observe_plan(lambda: wl.ode.solve(f, y0, (0, 1), **options)).launches[0].source.count("\n")


def test_zeros_of_the_jacobian_cost_nothing():
    def arrow(t, y, p):
        """Taken in this order, its first pivot would fill the whole matrix."""
        return [sum(y), *(y[0] * v for v in y[1:])]

    with wl.forced_plan({"ode.stage_loop": 1}):
        few, many = (source_lines(arrow, n, "cuda:sm_90a", method="rodas5") for n in (32, 64))
    assert many < 2.1 * few


def oscillators(t, y, p, sin=wl.sin):
    return [0.1 * i + sum(sin(other - own) for other in y) / len(y) for i, own in enumerate(y)]


@pytest.mark.parametrize("method", ["rk4", "dopri5", "rodas5"])
def test_many_sines_share_loops(method):
    # Written out in WGSL, one sine takes over 100 lines.
    assert source_lines(oscillators, 20, "wgsl", method=method, dt=0.1) < 60 * 20 * 20


@pytest.mark.parametrize("method", ["dopri5", "rodas5"])
def test_coupled_oscillators(method, device="cpu"):
    y0 = np.linspace(0, 3, 12, dtype=np.float32)
    solution = wl.ode.solve(oscillators, wl.asarray(y0, device=device), (0, 2), method=method, rtol=1e-6)
    theirs = solve_ivp(oscillators, (0, 2), y0, args=((), math.sin), rtol=1e-10, atol=1e-10)
    np.testing.assert_allclose(solution.y.numpy(), theirs.y[:, -1], atol=2e-5)


@pytest.mark.full
def test_large_kernels_on_every_device(device):
    """Software drivers take seconds to compile each."""
    test_both_factorisations(1, device)
    test_coupled_oscillators("dopri5", device)


def test_an_explicit_solve_that_runs_out_of_steps_suggests_the_stiff_method():
    f, y0, end, params = PROBLEMS["Robertson"]
    with pytest.warns(UserWarning, match='1 of 2 systems ran out of steps under dopri5.*"rodas5"'):
        solution = wl.ode.solve(f, on_cpu(y0), (0, end), [params, [0, 0, 0]], rtol=1e-6, step_limit=1000)
    assert solution.success.tolist() == [False, True]
    assert '1 of 2 failed: 1 out of steps (if stiff, try method="rodas5")' in repr(solution)


def test_whole_arrays_have_no_stiff_method():
    with pytest.raises(wl.Unsupported, match="needs the Jacobian of a traced f; use ode.solve"):
        wl.ode.solve_system(lambda t, y: -y, on_cpu([1]), (0, 1), "rodas5")
