import numpy as np
import pytest
from warploom.ode import Event

import warploom as wl
from harness import on_cpu
from harness.stiff_problems import PROBLEMS

METHODS = ["rk4", "dopri5", "tsit5", "rodas5", "rosenbrock23"]


def tight(method):
    return {"method": method, "dt": 0.002 if method == "rk4" else None, "rtol": 1e-10, "atol": 1e-12}


def logistic(t, y, p):
    return [2 * t * p[0] * y[0] * (1 - y[0] / p[1])]


def logistic_derivatives(t, y0, rate, room):
    """By the rate, the room and y0."""
    fade = np.exp(-rate * t * t)
    square = (y0 + (room - y0) * fade) ** 2
    terms = room * y0 * (room - y0) * t * t * fade, y0 * y0 * (1 - fade), room * room * fade
    return np.stack([term / square for term in terms], -1)


def assert_agrees_with_differences(f, y0, span, params, error, **options):
    solution = wl.ode.solve(f, on_cpu(y0), span, params, sensitivities=True, **options)
    assert solution.success.item()
    inputs = np.r_[params, y0].astype(np.float64)
    units = np.where(inputs == 0, 1e-3, abs(inputs))
    nudges = np.diag(1e-4 * units)
    nudged = np.r_[inputs + nudges, inputs - nudges]
    m = len(params)
    many = wl.ode.solve(f, on_cpu(nudged[:, m:]), span, nudged[:, :m], **options)
    for values, by_params, by_y0 in (
        (many.y, solution.dy_dparams, solution.dy_dy0),
        (many.ys, solution.dys_dparams, solution.dys_dy0),
    ):
        above, below = np.split(values.numpy(), 2)
        ours = np.concatenate([by_params.numpy(), by_y0.numpy()], -1) * units
        np.testing.assert_allclose(ours, np.moveaxis(above - below, 0, -1) / 2e-4, rtol=error, atol=error / 10)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_closed_form(method, sign):
    times, y0 = sign * np.linspace(0, 2, 9), np.array([[0.1], [5]])
    solution = wl.ode.solve(
        logistic, on_cpu(y0), (0, 2 * sign), [0.7, 3], t_eval=times, sensitivities=True, **tight(method)
    )
    assert (solution.dy_dparams.shape, solution.dys_dy0.shape) == ((2, 1, 2), (2, 9, 1, 1))
    want, error = logistic_derivatives(times, y0, 0.7, 3), 1e-5 if method == "rosenbrock23" else 1e-8
    np.testing.assert_allclose(solution.dys_dparams.numpy()[:, :, 0], want[..., :2], atol=error)
    np.testing.assert_allclose(solution.dys_dy0.numpy()[:, :, 0], want[..., 2:], atol=error)
    np.testing.assert_array_equal(solution.dy_dparams.numpy(), solution.dys_dparams.numpy()[:, -1])


@pytest.mark.parametrize("method", ["dopri5", pytest.param("rodas5", marks=pytest.mark.full)])
def test_on_every_device_a_failure_stays_with_its_system(device, method):
    params = np.c_[np.linspace(0.1, 1, 23), np.full(23, 3)].astype(np.float32)
    params[5, 0] = np.nan
    solution = wl.ode.solve(logistic, [0.5], (0, 2), params, method, rtol=1e-6, t_eval=[2], sensitivities=True)
    want = logistic_derivatives(2, 0.5, *params.T)
    np.testing.assert_allclose(solution.dy_dparams.numpy()[:, 0], want[:, :2], atol=5e-5)
    np.testing.assert_allclose(solution.dys_dy0.numpy()[:, 0, 0], want[:, 2:], atol=5e-5)
    assert solution.success.numpy().nonzero()[0].tolist() == [*range(5), *range(6, 23)]


@pytest.mark.parametrize("method", METHODS[1:])
def test_they_have_their_own_error_control_and_change_nothing_else(method):
    def solve(**options):
        """At rest, so y alone would be solved in a few steps."""
        return wl.ode.solve(lambda t, y, p: [y[1], -y[0]], on_cpu([0, 0]), (0, 10), **tight(method) | options)

    plain, solution = solve(rtol=1e-9, atol=1e-9), solve(rtol=1e-9, atol=1e-9, sensitivities=True)
    turn = [[np.cos(10), np.sin(10)], [-np.sin(10), np.cos(10)]]
    np.testing.assert_allclose(solution.dy_dy0.numpy(), turn, atol=1e-5 if method == "rosenbrock23" else 1e-7)
    assert solution.steps.item() == plain.steps.item() < 20 and solution.dy_dparams.shape == (2, 0)


@pytest.mark.parametrize(("name", "dense_lu"), [("Robertson", 0), ("Robertson", 1), ("HIRES", 0)])
def test_stiff_problems_agree_with_differences(name, dense_lu):
    f, y0, end, params = PROBLEMS[name]
    with wl.forced_plan({"ode.dense_lu": dense_lu, "ode.stage_loop": dense_lu}):
        options = {"method": "rodas5", "rtol": 1e-11, "atol": 1e-14, "t_eval": [1, end / 3]}
        assert_agrees_with_differences(f, y0, (0, end), params, 1e-5, **options)


@pytest.mark.parametrize("method", ["rk4", "dopri5", "rodas5"])
@pytest.mark.parametrize("terminal", [False, True])
def test_through_bounces_on_a_moving_floor(method, terminal):
    def ball(t, y, p):
        return [y[1], -p[0] - 0.1 * y[1] + 0.2 * wl.sin(t)]

    floor = Event(lambda t, y, p: y[0] - p[2] * t, action=lambda t, y, p: [y[0], p[2] - p[1] * y[1] + 0.01 * t])
    slow = Event(lambda t, y, p: t + y[1] - 4 * p[1], terminal, 1)
    options = tight(method) | {"events": [floor, slow], "t_eval": [0.5, 1.7]}
    assert_agrees_with_differences(ball, [1, 0.2], (0, 3.5), [2, 0.8, 0.05], 1e-5, **options)


@pytest.mark.parametrize("method", ["dopri5", "rodas5"])
def test_through_jumps_of_f_that_events_mark(method):
    def f(t, y, p):
        return [wl.where(y[0] < p[0], 2, 0.5) + wl.where(t > p[1], 1, 0)]

    events = [lambda t, y, p: y[0] - p[0], Event(lambda t, y, p: t - p[1], action=lambda t, y, p: [y[0] + 3])]
    solution = wl.ode.solve(f, on_cpu([0]), (0, 3), [1, 2], events=events, sensitivities=True, **tight(method))
    np.testing.assert_allclose(solution.dy_dparams.numpy(), [[0.75, -1]], rtol=1e-7)
    assert solution.dy_dy0.item() == pytest.approx(0.25, rel=1e-7)


def test_also_where_the_state_or_the_time_is_large():
    warm, level = on_cpu([300]).astype(wl.float32), lambda t, y, p: y[0] - p[0]
    options = {"rtol": 1e-6, "sensitivities": True}
    solution = wl.ode.solve(
        lambda t, y, p: [wl.where(y[0] < p[0], 2, 0.5)], warm, (0, 3), [301], events=level, **options
    )
    assert solution.dy_dparams.item() == pytest.approx(0.75, rel=1e-3)
    span, alarm = (1e6, 1e6 + 3), lambda t, y, p: t - p[0]
    solution = wl.ode.solve(
        lambda t, y, p: [wl.where(t > p[0], 1, 0)], on_cpu([0]), span, [1e6 + 1], events=alarm, **options
    )
    assert solution.dy_dparams.item() == pytest.approx(-1)


def test_events_that_only_watch_change_nothing_in_float32():
    y0, options = on_cpu([1, 0]).astype(wl.float32), {"rtol": 1e-6, "atol": 1e-7, "sensitivities": True}
    solution = wl.ode.solve(lambda t, y, p: [y[1], -y[0]], y0, (0, 200), events=lambda t, y, p: y[0] - 0.5, **options)
    turn = [[np.cos(200), np.sin(200)], [-np.sin(200), np.cos(200)]]
    np.testing.assert_allclose(solution.dy_dy0.numpy(), turn, atol=1e-3)


def test_events_that_a_parameter_would_part_are_refused():
    doses = [Event(lambda t, y, p, i=i: t - p[i], action=lambda t, y, p: [y[0] + 1]) for i in (0, 1)]
    options = tight("dopri5") | {"events": doses, "sensitivities": True}
    solution = wl.ode.solve(lambda t, y, p: [-y[0]], on_cpu([0]), (0, 2), [[1, 1], [1, 1.5]], **options)
    assert solution.status.tolist() == [3, 0]
    np.testing.assert_allclose(solution.dy_dparams.numpy()[:, 0], [[np.nan, np.nan], np.exp([-1, -0.5])], rtol=1e-7)


def test_to_an_event_in_a_fast_species():
    f, y0, end, params = PROBLEMS["Robertson"]
    event = Event(lambda t, y, p: y[1] - 1e-6, terminal=True, direction=-1)
    loose, exact = (
        wl.ode.solve(f, on_cpu(y0), (0, end), params, "rodas5", None, rtol, 1e-16, events=[event], sensitivities=True)
        for rtol in (1e-6, 1e-11)
    )
    np.testing.assert_allclose(loose.dy_dparams.numpy() * params, exact.dy_dparams.numpy() * params, atol=1e-4)
    assert_agrees_with_differences(
        f, y0, (0, end), params, 1e-5, method="rodas5", rtol=1e-11, atol=1e-16, events=[event]
    )


def test_a_column_that_fails_shows_in_the_status():
    solution = wl.ode.solve(lambda t, y, p: [wl.sqrt(y[0])], on_cpu([[0], [1]]), (0, 2), sensitivities=True)
    assert solution.status.tolist() == [3, 0]
    np.testing.assert_allclose(solution.dy_dy0.numpy().ravel(), [np.nan, 2], rtol=1e-3)
