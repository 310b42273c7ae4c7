import numpy as np
import pytest
from scipy.integrate import solve_ivp

import warploom as wl
from harness import on_cpu

DONE, OUT_OF_STEPS, STEP_TOO_SMALL, NOT_FINITE = range(4)


@pytest.mark.parametrize("method", ["rk4", "dopri5", pytest.param("tsit5", marks=pytest.mark.full)])
def test_a_mode_of_the_heat_equation_decays(device, method):
    def heat(t, u):
        padded = wl.pad(u, 1)
        return padded[:-2] + padded[2:] - 2 * u

    wave = np.pi * 40 / 301
    u0 = np.sin(wave * np.arange(1, 301)).astype(np.float32)
    times, start, fractions = np.array([0, 0.77, 3]), wl.asarray(u0, copy=True), []
    # Longer steps are unstable for the finest modes, whose rounding noise would then grow to the tolerance.
    settings = {"dt": 0.1, "rtol": 1e-5, "max_step": 0.5, "t_eval": times, "progress": fractions.append}
    solution = wl.ode.solve_system(heat, start, (0, 3), method, **settings)
    np.testing.assert_allclose(solution.ys.numpy(), np.exp((2 * np.cos(wave) - 2) * times)[:, None] * u0, atol=1e-5)
    np.testing.assert_array_equal(solution.ys.numpy()[-1], solution.y.numpy())
    np.testing.assert_array_equal(start.numpy(), u0)
    assert (solution.t.item(), solution.status.item()) == (3, DONE)
    assert len(fractions) > 1 and fractions == sorted(fractions) and fractions[-1] == 1


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize("span", [(0, 2), (2, 0)])
def test_it_takes_the_steps_of_scipy(dtype, span):
    rng = np.random.default_rng(0)
    rates = rng.normal(size=12) * (3j if dtype is np.complex128 else 1)
    y0, atol, ours = rng.normal(size=12).astype(dtype), rng.uniform(1e-9, 1e-6, 12), on_cpu(rates, dtype)
    solution = wl.ode.solve_system(lambda t, y: ours * y * t + 1, on_cpu(y0, dtype), span, rtol=1e-7, atol=atol)
    theirs = solve_ivp(lambda t, y: rates * y * t + 1, span, y0, rtol=1e-7, atol=atol)
    assert solution.steps.item() == len(theirs.t) - 1
    np.testing.assert_allclose(solution.y.numpy(), theirs.y[:, -1], rtol=1e-10)


@pytest.mark.parametrize(("method", "status"), [("rk4", NOT_FINITE), ("dopri5", STEP_TOO_SMALL)])
def test_a_blow_up_ends(method, status):
    y0 = on_cpu([[1, 0.1]], np.float32)
    solution = wl.ode.solve_system(lambda t, y: y * y, y0, (0, 2), method, 0.01, 1e-5, t_eval=[0.5, 1.5])
    assert solution.status.item() == status and solution.t.item() == pytest.approx(1, abs=0.03)
    assert np.isfinite(solution.y.numpy()).all()
    np.testing.assert_allclose(solution.ys.numpy()[:, 0, 0], [2, np.nan], rtol=1e-4)


@pytest.mark.parametrize("method", ["rk4", "dopri5"])
def test_other_ends(method):
    def solve(f, y0=(1,), **settings):
        return wl.ode.solve_system(f, on_cpu(y0), (0, 2), method, 0.25, **settings)

    assert solve(lambda t, y: y * np.nan).status.item() == NOT_FINITE
    limited = solve(lambda t, y: -y, max_step=0.25, step_limit=3)
    assert (limited.status.item(), limited.t.item()) == (OUT_OF_STEPS, 0.75)
    assert solve(lambda t, y: y, y0=[]).t.item() == 2
    assert solve(lambda t, y: y * 0 + (0.3 <= t <= 0.4), tstops=[0.3, 0.4]).y.item() == pytest.approx(1.1, abs=1e-14)


def test_f_may_reuse_its_result():
    y0, scratch = on_cpu([1, 2]), on_cpu([0, 0])
    fresh, reused = (lambda t, y: -y), (lambda t, y: wl.negative(y, out=scratch))
    for solve in (lambda f: wl.ode.solve_system(f, y0, (0, 1)).y, lambda f: wl.ode.rk4_step(f, 0, y0, 0.5)):
        np.testing.assert_array_equal(solve(reused).numpy(), solve(fresh).numpy())


def test_the_public_pieces_make_a_step(device):
    def f(t, y):
        return t - y

    y, t, h = wl.asarray([1.0, -2.0]), 0.5, 0.1
    k1 = f(t, y)
    k2 = f(t + h / 2, wl.ode.rk4_stage(y, k1, h / 2))
    k3 = f(t + h / 2, wl.ode.rk4_stage(y, k2, h / 2))
    k4 = f(t + h, wl.ode.rk4_stage(y, k3, h))
    exact = t + h - 1 + (y.numpy() - t + 1) * np.exp(-h)
    np.testing.assert_allclose(wl.ode.rk4_combine(y, k1, k2, k3, k4, h).numpy(), exact, atol=5e-7)
    wl.ode.rk4_step(f, t, y, h, out=y)
    np.testing.assert_allclose(y.numpy(), exact, atol=5e-7)


def test_equal_values_have_no_error(device):
    assert wl.ode.error_estimate([0.0, 3, 1], [0.0, 3, 2], 0.5, 0).numpy().tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("f", "settings", "message"),
    [
        (lambda t, y: y[:1], {}, r"an array like y, \[2\] on cpu.*got \[1\]"),
        (lambda t, y: None, {}, "must return an array, not NoneType"),
        (lambda t, y: 1j * y, {}, "make it complex"),
        (lambda t, y: y, {"atol": [1, 2, 3]}, "broadcast to y0's shape"),
        (lambda t, y: y, {"rtol": [1, -2]}, "rtol must be finite and not negative"),
    ],
)
def test_wrong_arguments(f, settings, message):
    with pytest.raises(wl.InvalidArgument, match=message):
        wl.ode.solve_system(f, on_cpu([1, 2]), (0, 1), **settings)
