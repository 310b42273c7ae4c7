import _thread
import math
import pickle
import signal
import threading

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import warploom as wl
from harness import on_cpu

METHODS = ["rk4", "dopri5", "tsit5"]
ADAPTIVE = METHODS[1:]
# The two adaptive methods differ only in their numbers, so one of them shows the kernel.
KERNELS = ["rk4", "dopri5"]
DONE, OUT_OF_STEPS, STEP_TOO_SMALL, NOT_FINITE = range(4)
FIELDS = ("y", "ys", "t", "steps", "status")


def lorenz(t, y, p):
    return [10 * (y[1] - y[0]), y[0] * (p[0] - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]]


def quadratic(t, y, p):
    """One kernel for decay, drift, blow-up and stiffness."""
    return [p[0] + y[0] * (p[1] + y[0] * p[2])]


DECAY, DRIFT, BLOW_UP = [0, -1, 0], [1, 0, 0], [0, 0, 1]


def host(solution):
    return [getattr(solution, field).numpy() for field in FIELDS]


def assert_same_bits(got, want):
    for ours, theirs in zip(got, want, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(("method", "order"), [("rk4", 4), ("dopri5", 5), ("tsit5", 5)])
def test_order_of_convergence(method, order):
    def kepler(t, y, p):
        cube = (y[0] ** 2 + y[1] ** 2) ** 1.5
        return [y[2], y[3], -y[0] / cube + 0.1 * t, -y[1] / cube]

    y0, times = [0.5, 0, 0, math.sqrt(3)], np.linspace(0, 1, 200)
    exact = solve_ivp(kepler, (0, 1), y0, "DOP853", times, args=((),), rtol=3e-14, atol=1e-15, max_step=0.005).y.T
    errors = []
    for h in (1 / 128, 1 / 256):
        # Under so loose a tolerance, an adaptive method takes steps of max_step.
        solution = wl.ode.solve(kepler, on_cpu(y0), (0, 1), None, method, h, 1, 1, times, max_step=h)
        assert solution.steps.item() == 1 / h
        errors.append([abs(solution.y.numpy() - exact[-1]).max(), abs(solution.ys.numpy() - exact).max()])
    np.testing.assert_allclose(np.log2(np.divide(*errors)), order, atol=0.4)


@pytest.mark.parametrize("method", ADAPTIVE)
@pytest.mark.parametrize("tolerance", [1e-3, 1e-6, 1e-9])
def test_it_agrees_with_scipy(method, tolerance):
    rhos, settings = [0.5, 10, 28], {"rtol": tolerance, "atol": tolerance}
    solution = wl.ode.solve(lorenz, on_cpu([1, 0, 0]), (0, 3), np.c_[rhos], method, **settings)
    for rho, y, steps in zip(rhos, solution.y.numpy(), solution.steps.numpy(), strict=True):
        theirs = solve_ivp(lorenz, (0, 3), [1, 0, 0], args=([rho],), **settings)
        assert steps == pytest.approx(len(theirs.t) - 1, rel=0.2)
        np.testing.assert_allclose(y, theirs.y[:, -1], atol=(1 if method == "dopri5" else 300) * tolerance, rtol=0)


@pytest.mark.parametrize("method", ["dopri5", pytest.param("tsit5", marks=pytest.mark.full)])
def test_the_arenstorf_orbit_closes(device, method):
    if not device.info.capabilities.float64:
        pytest.skip("needs float64")

    def orbit(t, state, p):
        (x, y, u, v), (moon,) = state, p
        earth = 1 - moon
        pull, moon_pull = earth / ((x + moon) ** 2 + y**2) ** 1.5, moon / ((x - earth) ** 2 + y**2) ** 1.5
        return [u, v, x + 2 * v - pull * (x + moon) - moon_pull * (x - earth), y - 2 * u - (pull + moon_pull) * y]

    y0, period = np.array([0.994, 0, 0, -2.00158510637908252]), 17.0652165601579626
    solution = wl.ode.solve(orbit, y0, (0, period), [0.012277471], method, rtol=1e-10, atol=1e-10)
    assert abs(solution.y.numpy() - y0).max() < 1e-4
    assert (solution.t.item(), solution.status.item()) == (period, DONE)


def test_a_fixed_grid_lands_on_its_end(device):
    solution = wl.ode.solve(quadratic, [1], (0, 0.7), DECAY, "rk4", dt=0.1)
    assert (solution.t.item(), solution.steps.item()) == (np.float32(0.7), 7)
    assert solution.y.item() == pytest.approx(0.4965856, abs=2e-7)
    shortened = wl.ode.solve(quadratic, [1], (0, 0.75), DECAY, "rk4", dt=0.1)
    assert (shortened.t.item(), shortened.steps.item()) == (0.75, 8)
    assert shortened.y.item() == pytest.approx(math.exp(-0.75), abs=1e-6)


def test_no_driver_cuts_a_long_loop_short(device):
    solution = wl.ode.solve(quadratic, [0], (0, 1), DRIFT, "rk4", dt=2**-17, step_limit=2**17)
    assert [solution.y.item(), solution.steps.item(), solution.status.item()] == [1, 2**17, DONE]


@pytest.mark.full
def test_nor_a_long_adaptive_one(device):
    solution = wl.ode.solve(quadratic, [0], (0, 1), DRIFT, dt=1, max_step=2**-17, step_limit=2**17)
    assert [solution.t.item(), solution.steps.item(), solution.status.item()] == [1, 2**17, DONE]
    assert solution.y.item() == pytest.approx(1, abs=1e-5)


@pytest.mark.filterwarnings("ignore:ode.solve. 1 of 70 systems ran out of steps")
@pytest.mark.parametrize("method", KERNELS)
def test_failures_leave_their_neighbours_alone(device, method):
    healthy = np.array([[0, -rate, 0] for rate in np.linspace(0.1, 3, 70)], np.float32)
    mixed = healthy.copy()
    mixed[[3, 4, 40]] = BLOW_UP, [np.nan, 0, 0], [1e6, -2e6, 0]
    settings = {"method": method, "dt": 0.01, "rtol": 1e-6, "t_eval": [0, 0.5, 1.5, 2], "step_limit": 300}
    alone, together = (host(wl.ode.solve(quadratic, [1], (0, 2), p, **settings)) for p in (healthy, mixed))
    others = np.setdiff1d(range(70), [3, 4, 40])
    assert_same_bits([x[others] for x in together], [x[others] for x in alone])

    y, ys, t, steps, status = together
    assert not status[others].any() and np.isfinite(y).all()
    expected = [NOT_FINITE] * 3 if method == "rk4" else [STEP_TOO_SMALL, NOT_FINITE, OUT_OF_STEPS]
    assert status[[3, 4, 40]].tolist() == expected
    assert t[3] == pytest.approx(1, abs=0.03) and y[3] > 100
    np.testing.assert_allclose(ys[3, :, 0], [1, 2, np.nan, np.nan], rtol=1e-4)
    assert (t[4], steps[4], y[4]) == (0, 0, 1)
    np.testing.assert_array_equal(ys[[4, 40], :, 0], [[1, np.nan, np.nan, np.nan]] * 2)


@pytest.mark.parametrize("method", KERNELS)
def test_a_system_that_turns_nan_or_overflows_stops_there(device, method):
    def f(t, y, p):
        return [wl.sqrt(p[0] - t) + p[1] * y[0]]

    solution = wl.ode.solve(f, [[0], [1e33]], (0, 20), [[1, 0], [30, 1]], method, dt=0.01)
    y, _, t, _, status = host(solution)
    assert status.tolist() == [NOT_FINITE] * 2
    assert t[0] == pytest.approx(1, abs=0.011) and y[1] > 1e36
    np.testing.assert_allclose(y[:, 0], [2 / 3, 1e33 * math.exp(t[1])], rtol=1e-2)


@pytest.mark.parametrize("method", KERNELS)
def test_the_step_limit(device, method):
    for limit, status in ((3, OUT_OF_STEPS), (4, DONE)):
        solution = wl.ode.solve(quadratic, [0], (0, 1), DRIFT, method, dt=1, max_step=0.25, step_limit=limit)
        assert [solution.steps.item(), solution.t.item(), solution.status.item()] == [limit, limit / 4, status]


@pytest.mark.parametrize("method", KERNELS)
def test_backward(device, method):
    times = np.array([1, 0.9, 0.9, 0.123, -1])
    solution = wl.ode.solve(lambda t, y, p: t * y[0], [1], (1, -1), None, method, 0.03, 1e-6, 0, times, tstops=[0, 5])
    np.testing.assert_allclose(solution.ys.numpy()[:, 0], np.exp((times**2 - 1) / 2), rtol=1e-5)
    assert (solution.t.item(), solution.ys.numpy()[-1]) == (-1, solution.y.numpy())


@pytest.mark.parametrize("method", KERNELS)
def test_each_side_of_a_stop_sees_its_own_forcing(device, method):
    def pulse(t, y, p):
        return [wl.where((t >= 3.3) & (t <= 3.31), 100, 0), wl.where((t > 3.3) & (t < 3.31), 100, 0)]

    solution = wl.ode.solve(pulse, [0, 0], (0, 10), method=method, dt=1, tstops=[3.31, 3.3, 3.3])
    np.testing.assert_allclose(solution.y.numpy(), 1, rtol=3e-5)  # the pulse's width, in float32
    assert solution.steps.item() <= 12


@pytest.mark.parametrize("method", KERNELS)
def test_cuts_change_no_bit_and_outputs_no_step(device, method):
    def solve(**settings):
        rho = np.linspace(0, 28, 37, dtype=np.float32)[:, None]
        options = {"rtol": 1e-5, "t_eval": np.linspace(0, 1, 23), "tstops": [0.2, 0.7]} | settings
        return host(wl.ode.solve(lorenz, [1, 0, 0], (0, 1), rho, method, 0.02, **options))

    whole = solve()
    for steps in (1, 7):
        fractions = []
        with wl.forced_plan({"ode.steps_per_launch": steps}):
            assert_same_bits(solve(progress=fractions.append), whole)
        assert len(fractions) > 3 and fractions == sorted(fractions) and fractions[0] >= 0 and fractions[-1] == 1
    y, _, _, steps, _ = solve(t_eval=[0.5])
    np.testing.assert_array_equal(steps, whole[3])
    np.testing.assert_allclose(y, whole[0], rtol=1e-5, atol=1e-6)


def test_bursts_of_one_step_find_the_same_failure(device):
    results = []
    for burst in (1, 256):
        with wl.forced_plan({"ode.burst": burst}):
            results.append(host(wl.ode.solve(quadratic, [1], (0, 2), [BLOW_UP, DECAY], "rk4", 0.01, t_eval=[0.5, 2])))
    for one, many in zip(*results, strict=True):
        np.testing.assert_allclose(one, many, rtol=1e-2)  # roundings grow near the pole


@pytest.mark.parametrize("span", [(0, 1), (1, 0)])
def test_fixed_steps_take_over_the_constant_of_each_term(device, span):
    rates = [-3, -3, 0.7, 0, 1, 1e-9, *np.linspace(-2, -1, 9)]

    def f(t, y, p):
        return [y[0] / -0.4, 1 / y[1], y[2] * -3, *(float(rate) * v for rate, v in zip(rates, y[3:]))]

    times = np.linspace(*span, 4)
    y0 = wl.full([18], 2.0, device=device)
    solution = wl.ode.solve(f, y0, span, method="rk4", dt=0.013, t_eval=times)
    elapsed = times - span[0]
    expected = 2 * np.exp(np.outer(elapsed, [-2.5, 0, -3, *rates]))
    expected[:, 1] = np.sqrt(4 + 2 * elapsed)
    np.testing.assert_allclose(solution.ys.numpy(), expected, rtol=3e-6)


@pytest.mark.parametrize("method", METHODS)
def test_a_loop_over_the_stages_takes_the_same_steps(device, method):
    def driven(t, y, p):
        return [y[1], wl.where(t < 1, t, -1) - 3 * y[0]]

    def solve(stage_loop):
        with wl.forced_plan({"ode.stage_loop": stage_loop}):
            y0 = wl.asarray([[1, 0], [0, 5]], device=device)
            dt = 0.05 if method == "rk4" else None
            return wl.ode.solve(driven, y0, (0, 3), method=method, dt=dt, t_eval=[0.4, 3], tstops=[1])

    looped, inlined = solve(1), solve(0)
    assert looped.steps.tolist() == inlined.steps.tolist()
    np.testing.assert_allclose(looped.ys.numpy(), inlined.ys.numpy(), atol=1e-5)


def test_costly_functions_are_not_repeated_in_the_source():
    def sines(equations, **options):
        def f(t, y, p):
            return [wl.sin(y[i - 1]) for i in range(equations)]

        y0 = wl.empty([equations], device=wl.offline_device("cuda:sm_90a"))
        return wl.observe_plan(lambda: wl.ode.solve(f, y0, (0, 1), **options)).launches[0].source.count("sinf(")

    assert sines(16) == 2 * 16
    assert sines(16, method="rk4", dt=0.1) == 16


def test_each_equation_has_its_own_tolerance():
    def solve(atol):
        def f(t, y, p):
            return [1, 1e-8 * wl.cos(20 * t)]

        solution = wl.ode.solve(f, on_cpu([0, 0]), (0, 3), rtol=0, atol=atol)
        return abs(solution.y.numpy()[1] / 1e-8 - math.sin(60) / 20)

    assert solve([1e-6, 1e-15]) < 1e-6 < 1e-3 < solve([1e-15, 1e-6])


def test_tables_are_read_at_each_solve_and_compile_nothing_new(device):
    def integral(xp, fp):
        def f(t, y, p):
            return [wl.interp(t, xp, fp), wl.interp(t, [0.5], [7])]

        solutions = []
        plan = wl.observe_plan(lambda: solutions.append(wl.ode.solve(f, [0, 0], (-1, 4), tstops=xp)))
        return solutions[0].y.numpy(), plan.launches[-1].source

    short, first_source = integral([0, 1, 3], wl.asarray([1.0, 3, 0]))
    long, second_source = integral(np.arange(4), [0, 1, 0, 1])
    np.testing.assert_allclose([short, long], [[6, 35], [2.5, 35]], rtol=1e-6)
    assert first_source == second_source


def test_a_solution_can_be_pickled():
    solution = wl.ode.solve(quadratic, on_cpu([[1], [2]]), (0, 1), DECAY, t_eval=[0.5, 1])
    restored = pickle.loads(pickle.dumps(solution))
    for field in FIELDS:
        assert getattr(restored, field).tolist() == getattr(solution, field).tolist()


def test_a_repeated_solve_still_traces_f_once_and_sees_it_change(device):
    calls, table = [], np.array([[1.0], [5]])

    def solve(f):
        return wl.ode.solve(lambda t, y, p: calls.append(0) or f(t, y, p), [0], (0, 1), DRIFT).y.numpy().ravel()

    for rate in (1, 1, 1, 2, 2, 2):
        assert solve(quadratic if rate == 1 else lambda t, y, p: [2]) == pytest.approx([rate])
    with pytest.raises(ZeroDivisionError):
        solve(lambda t, y, p: [1 / 0])
    for scale in (1, 2, 3):
        table[:] *= scale
        assert solve(lambda t, y, p: [wl.interp(t, [0], table)]) == pytest.approx(table.ravel())
    assert len(calls) == 10


def test_a_changed_closure_is_seen():
    for rate in (1, 2):
        solution = wl.ode.solve(lambda t, y, p, rate=rate: [rate], on_cpu([0]), (0, 1))
        assert solution.y.item() == pytest.approx(rate)


@pytest.mark.parametrize("method", [pytest.param(method, marks=pytest.mark.full) for method in KERNELS])
def test_64_equations(device, method):
    def ring(t, y, p):
        return [(y[(i + 1) % 64] - y[i - 2]) * y[i - 1] - y[i] + 8 for i in range(64)]

    y0 = np.random.default_rng(1).normal(size=(3, 64)).astype(np.float32)
    solution = wl.ode.solve(ring, y0, (0, 0.3), method=method, dt=0.005, rtol=1e-6)
    want = [solve_ivp(ring, (0, 0.3), y, args=((),), rtol=1e-10, atol=1e-10).y[:, -1] for y in y0]
    np.testing.assert_allclose(solution.y.numpy(), want, atol=5e-5)


@pytest.mark.parametrize("method", KERNELS)
def test_shapes(device, method):
    def shapes(y0, params, t1=1):
        solution = wl.ode.solve(quadratic, wl.ones(y0), (0, t1), wl.zeros(params), method, 0.5, t_eval=[0, t1])
        assert (solution.ys.numpy() == 1).all() and not solution.status.numpy().any()
        return [x.shape for x in host(solution)[:3]]

    assert shapes((1,), (3,)) == shapes((1,), (3,), t1=0) == [(1,), (2, 1), ()]
    assert shapes((1,), (5, 3)) == shapes((5, 1), (3,)) == shapes((1, 1), (5, 3)) == [(5, 1), (5, 2, 1), (5,)]
    assert shapes((0, 1), (3,)) == [(0, 1), (0, 2, 1), (0,)]
    backwards = wl.arange(10.0).reshape((5, 2))[::-1, 1:]
    drifted = wl.ode.solve(quadratic, backwards, (0, 1), DRIFT, method, 0.5)
    np.testing.assert_allclose(drifted.y.numpy()[:, 0], [10, 8, 6, 4, 2], rtol=1e-6)


@pytest.mark.full
def test_results_past_one_binding(device):
    rates = np.linspace(0, 1, 35001, dtype=np.float32)[:, None] * np.float32(DECAY)
    ys = wl.ode.solve(quadratic, [1], (0, 1), rates, rtol=1e-5, t_eval=np.linspace(0, 1, 1001)).ys
    for system in (0, 17000, 35000):
        np.testing.assert_allclose(ys[system].numpy()[:, 0], np.exp(rates[system, 1] * np.linspace(0, 1, 1001)), 1e-4)


@pytest.fixture
def interruptible():
    """A process started in the background inherits an ignored SIGINT."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("method", KERNELS)
def test_ctrl_c_stops_a_solve(device, method, interruptible):
    # The progress callback runs no Python bytecode, so only the solver itself can notice the signal.
    fractions = []
    ctrl_c = threading.Timer(0.05, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt), wl.forced_plan({"ode.steps_per_launch": 1}):
        ctrl_c.start()
        wl.ode.solve(
            quadratic, [1], (0, 1e6), DECAY, method, 0.01, max_step=1, step_limit=10**8, progress=fractions.append
        )
    assert 1 not in fractions
    assert wl.ode.solve(quadratic, [1], (0, 1), DECAY, method, 0.1).status.item() == DONE


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda t, y, p: [y[0]], r"returned 1 terms for a state of 2; return a list with one derivative for each"),
        (lambda t, y: y, r"Write f\(t, y, p\)"),
        (lambda t, y, p: None, "f returned NoneType; return a list"),
        (lambda t, y, p: [1 if y[0] > 0 else 0, 0], r"wl\.where\(condition, a, b\)"),
        (lambda t, y, p: [np.sin(y[0]), 0], r"write wl\.sin instead"),
        (lambda t, y, p: [math.exp(t), 0], r"Write wl\.exp\(x\)"),
        (lambda t, y, p: [np.interp(t, [0, 1], [0, 1]), 0], r"write wl\.interp instead"),
        (lambda t, y, p: np.array([y[1], y[0]]), "return a list"),
        (lambda t, y, p: [p[0], 0], "y has 2 values, from y0, and p has 0, from params"),
        (lambda t, y, p: -y, "write f term by term"),
        (lambda t, y, p: 0.5 * y, "write f term by term"),
        (lambda t, y, p: [1j * y[0], 0], "must be real"),
        (lambda t, y, p: [wl.interp(t, [0, 1], [0]), 0], r"the same length.*got \[2\] and \[1\]"),
    ],
)
def test_a_wrong_right_hand_side_is_told_what_to_write(f, message):
    with pytest.raises(wl.InvalidArgument, match=message):
        wl.ode.solve(f, on_cpu([1, 2]), (0, 1))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "RK45"}, 'SciPy\'s RK45 is "dopri5"'),
        ({"method": "rk4"}, "rk4 takes fixed steps, so it needs dt"),
        ({"dt": -0.1}, "dt must be positive"),
        ({"t_span": (0, math.inf)}, "must be finite"),
        ({"t_span": (0, 1, 2)}, "t_span must be two numbers"),
        ({"t_eval": [0, 2]}, r"t_eval\[1\] is 2"),
        ({"t_eval": [math.nan]}, r"t_eval\[0\] is nan"),
        ({"t_eval": [0.5, 0.25]}, "must run in order"),
        ({"tstops": [math.nan]}, "tstops holds a NaN"),
        ({"rtol": -1}, "rtol must be finite and not negative"),
        ({"atol": [1, 2]}, "one for each of the 3 equations"),
        ({"max_step": 0}, "max_step must be positive"),
        ({"max_step": 1e-20}, "too small for float64 times"),
        ({"step_limit": 0}, "step_limit must be from 1"),
        ({"y0": np.ones(65)}, "use ode.solve_system"),
        ({"y0": np.ones((2, 2, 3))}, r"y0 must be \[systems, n\] or \[n\]"),
        ({"y0": np.ones((4, 3)), "params": np.ones((5, 1))}, r"y0 is \[4, 3\] and params is \[5, 1\]"),
        ({"y0": np.ones(3, np.float16)}, "must be float32 or float64"),
    ],
)
def test_wrong_arguments(settings, message):
    arguments = {"y0": np.ones(3), "t_span": (0, 1), "params": [28]} | settings
    with pytest.raises(wl.Error, match=message):
        wl.ode.solve(lorenz, **arguments | {"y0": wl.asarray(arguments["y0"], device="cpu")})


@pytest.mark.parametrize("method", METHODS)
def test_random_timelines(method):
    """y = t^3 is exact for every method and interpolant, so any error is one of bookkeeping."""
    rng = np.random.default_rng(7)
    for _ in range(60):
        dt = rng.choice([0.1, 0.003, 0.25, 7])
        t0, t1 = rng.integers(-20, 20, 2) / 10
        grid = np.r_[np.linspace(t0, t1, 11), t0 + (t1 - t0) * rng.random(5)]
        times = np.sort(rng.choice(grid, rng.integers(9)))[:: 1 if t1 > t0 else -1]
        settings = {"method": method, "dt": dt, "t_eval": times, "tstops": rng.choice(grid, rng.integers(4))}
        with wl.forced_plan({"ode.steps_per_launch": int(rng.choice([0, 1, 7]))}):
            small = wl.ode.solve(lambda t, y, p: 3 * t * t, on_cpu([t0**3]), (t0, t1), **settings)
        large = wl.ode.solve_system(lambda t, y: 0 * y + 3 * t * t, on_cpu([t0**3]), (t0, t1), **settings)
        for solution in (small, large):
            assert (solution.t.item(), solution.status.item()) == (t1, DONE), settings
            np.testing.assert_allclose(solution.ys.numpy()[:, 0], times**3, atol=1e-11, err_msg=str(settings))
            assert solution.y.item() == pytest.approx(t1**3, abs=1e-11)
