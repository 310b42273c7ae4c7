import math
import pickle

import numpy as np
import pytest
from warploom.ode import Event

import warploom as wl
from harness import on_cpu

METHODS = ["rk4", "dopri5", "tsit5", "rodas5", "rosenbrock23"]
KERNELS = ["dopri5", pytest.param("rk4", marks=pytest.mark.full), pytest.param("rodas5", marks=pytest.mark.full)]
DONE, NOT_FINITE, STOPPED, CHATTERING = 0, 3, 4, 5


def tight(method):
    return {"method": method, "dt": 0.004 if method == "rk4" else None, "rtol": 1e-10, "atol": 1e-10}


def ball(t, y, p):
    return [y[1], -2]


def spring(t, y, p):
    return [y[1], -y[0]]


def height(t, y, p):
    return y[0]


def bounce(t, y, p):
    return [y[0], -p[0] * y[1]]


def bounce_times(restitution, count):
    """Of a ball dropped from a height of 1."""
    return 2 * np.cumsum(restitution ** np.arange(count)) - 1


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("direction", [0, -1])
def test_a_ball_bounces(method, direction):
    floor, times = Event(height, direction=direction, action=bounce), np.linspace(0, 6, 25)
    solution = wl.ode.solve(ball, on_cpu([1, 0]), (0, 6), [0.8], events=[floor], t_eval=times, **tight(method))
    hits = bounce_times(0.8, 5)
    assert (solution.event_counts.tolist(), solution.status.item()) == ([5], DONE)
    np.testing.assert_allclose(solution.t_events.numpy()[0], np.r_[hits, [np.nan] * 11], rtol=1e-11)
    np.testing.assert_allclose(solution.y_events.numpy()[0, :5], np.c_[[0] * 5, -2 * 0.8 ** np.arange(5)], atol=1e-11)
    edges = np.r_[-1, bounce_times(0.8, 6)]
    flight = np.searchsorted(edges, times)
    heights = (times - edges[flight - 1]) * (edges[flight] - times)
    np.testing.assert_allclose(solution.ys.numpy()[:, 0], heights, atol=1e-10)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("sign", [1, -1])
def test_directions_and_no_event_at_the_start(method, sign):
    events = [Event(height, direction=direction) for direction in (0, 1, -1)]
    plain, solution = (
        wl.ode.solve(spring, on_cpu([0, sign]), (0, 10 * sign), events=each, max_events=2, **tight(method))
        for each in (None, events)
    )
    assert plain.t_events is None and solution.event_counts.tolist() == [3, 1, 2]
    expected = sign * np.pi * np.array([[1, 2], [2, np.nan], [1, 3]])
    np.testing.assert_allclose(solution.t_events.numpy(), expected, rtol=1e-6 if method == "rosenbrock23" else 1e-9)
    if method in ("dopri5", "tsit5", "rk4"):
        assert solution.steps.item() == plain.steps.item()


def test_nor_at_a_start_that_is_a_rounding_from_its_root():
    solution = wl.ode.solve(ball, on_cpu([0, 0]), (math.pi, 7), events=[lambda t, y, p: wl.sin(t)])
    assert solution.event_counts.item() == 1 and solution.t_events.numpy()[0, 0] == pytest.approx(2 * math.pi)
    assert wl.ode.solve(ball, on_cpu([0, 0]), (math.pi, 4), events=[lambda t, y, p: wl.sin(t)]).event_counts.item() == 0


@pytest.mark.parametrize("method", METHODS)
def test_a_terminal_event_hides_what_comes_after_it(method):
    events = [Event(lambda t, y, p, level=level: y[0] - level, level == 0) for level in (-1e-6, 0, 1e-6)]
    y0 = on_cpu([[1, 0], [100, 0]])
    solution = wl.ode.solve(ball, y0, (0, 3), events=events, t_eval=[0.5, 1.001], **tight(method))
    assert solution.status.tolist() == [STOPPED, DONE] and solution.success.tolist() == [True, True]
    assert solution.event_counts.tolist() == [[0, 1, 1], [0, 0, 0]] and "failed" not in repr(solution)
    np.testing.assert_allclose(solution.t.numpy(), [1, 3], rtol=1e-11)
    np.testing.assert_allclose(solution.y.numpy()[0], [0, -2], atol=1e-11)
    np.testing.assert_allclose(solution.ys.numpy()[0, :, 0], [0.75, np.nan])


@pytest.mark.parametrize("method", METHODS[:2] + METHODS[3:4])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("tstops", [None, [1, 2, 3]])
def test_doses_act_once_each_also_on_a_step_or_a_stop(method, dtype, tstops):
    doses = [Event(lambda t, y, p, at=at: t - at, action=lambda t, y, p: [y[0] + 1]) for at in (0, 1, 2, 2, 3)]
    options = {"method": method, "dt": 0.125, "rtol": 1e-6, "tstops": tstops, "events": doses, "max_events": 0}
    solution = wl.ode.solve(lambda t, y, p: [-y[0]], on_cpu([0], dtype), (0, 3), **options)
    assert solution.event_counts.tolist() == [0, 1, 1, 1, 1] and solution.t_events.shape == (5, 0)
    assert solution.y.item() == pytest.approx(1 + 2 / math.e + math.exp(-2), rel=1e-5)


def test_an_action_that_moves_the_state_and_fires_past_the_log():
    spike = Event(lambda t, y, p: y[0] - 1, direction=1, action=lambda t, y, p: [0])
    solution = wl.ode.solve(lambda t, y, p: [2 - y[0]], on_cpu([0]), (0, 100), events=spike, **tight("tsit5"))
    assert solution.event_counts.item() == int(100 / math.log(2))
    np.testing.assert_allclose(solution.t_events.numpy()[0], math.log(2) * np.arange(1, 17), rtol=1e-9)


@pytest.mark.parametrize("method", KERNELS)
def test_a_system_that_chatters_or_fails_leaves_its_neighbours_alone(device, method):
    def solve(restitution):
        options = {
            "method": method,
            "dt": 0.05,
            "rtol": 1e-6,
            "t_eval": [2, 9],
            "events": [Event(height, action=bounce)],
        }
        solution = wl.ode.solve(ball, [1, 0], (0, 9), restitution[:, None], **options)
        return [getattr(solution, name).numpy() for name in ("status", "t", "y", "ys", "t_events", "event_counts")]

    lively = np.linspace(0.85, 1, 70, dtype=np.float32)
    mixed = lively.copy()
    mixed[[3, 4]] = 0.5, np.nan
    alone = solve(lively)
    with wl.forced_plan({"ode.steps_per_launch": 7}):
        together = solve(mixed)
    for ours, theirs in zip(together, alone, strict=True):
        np.testing.assert_array_equal(np.delete(ours, [3, 4], 0), np.delete(theirs, [3, 4], 0))
    status, t, y, *_ = together
    assert not alone[0].any() and status[[3, 4]].tolist() == [CHATTERING, NOT_FINITE] and np.isfinite(y).all()
    np.testing.assert_allclose(t[[3, 4]], [3, 1], rtol=1e-4)
    np.testing.assert_allclose(alone[4][:, 0, :4], [bounce_times(each, 4) for each in lively], rtol=1e-4)


@pytest.mark.parametrize("method", ["rk4", "dopri5", "rodas5"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("direction", [0, -1])
def test_no_ball_falls_through_the_floor(method, dtype, direction):
    rng = np.random.default_rng(0)
    drop, restitution = rng.uniform(0.01, 1, 500), rng.uniform(0.01, 0.9, 500)
    y0, floor = on_cpu(np.c_[drop + 5, 0 * drop], dtype), Event(lambda t, y, p: y[0] - 5, False, direction, bounce)
    solution = wl.ode.solve(ball, y0, (0, 20), restitution[:, None], method, 0.1, events=[floor])
    assert (solution.status.numpy() == CHATTERING).all() and "500 chattering" in repr(solution)
    rest = np.sqrt(drop) * (1 + restitution) / (1 - restitution)
    np.testing.assert_allclose(solution.t.numpy(), rest, rtol=0.05 if dtype is np.float32 else 1e-5)


@pytest.mark.parametrize("method", ["rk4", "dopri5"])
def test_nor_one_that_is_put_back_on_it(method):
    floor = Event(height, action=lambda t, y, p: [0, -0.8 * y[1]])
    solution = wl.ode.solve(ball, on_cpu([1, 0]), (0, 30), None, method, 0.1, events=[floor])
    assert solution.status.item() == CHATTERING and solution.t.item() == pytest.approx(9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nor_through_one_that_moves(dtype):
    floor = Event(lambda t, y, p: y[0] - 0.1 * t, action=lambda t, y, p: [y[0], 0.1 - p[0] * (y[1] - 0.1)])
    solution = wl.ode.solve(ball, on_cpu([1, 0], dtype), (0, 30), np.linspace(0.3, 0.8, 200)[:, None], events=[floor])
    assert (solution.status.numpy() == CHATTERING).all()


def test_an_event_may_be_written_as_for_scipy_and_pickled():
    def landing(t, y, p):
        return y[0]

    landing.terminal, landing.direction = True, -1
    solution = pickle.loads(pickle.dumps(wl.ode.solve(ball, on_cpu([-1, 3]), (0, 9), events=landing)))
    assert solution.t_events.numpy()[0, 0] == pytest.approx((3 + math.sqrt(5)) / 2) and solution.dy_dy0 is None
    restored = pickle.loads(pickle.dumps(Event(math.sin, True, -1)))
    assert (restored.g, restored.terminal, restored.direction, restored.action) == (math.sin, True, -1, None)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"events": [3]}, "each event must be an ode.Event"),
        ({"events": [Event(lambda t, y: y[0])]}, r"Write g\(t, y, p\)"),
        ({"events": [Event(lambda t, y, p: y[0] < 0)]}, "a number that crosses zero, not a condition"),
        ({"events": [Event(lambda t, y, p: y)]}, "must return one value, not 2"),
        ({"events": [Event(height, action=height)]}, "an action returned 1 terms for a state of 2"),
        ({"events": [height], "max_events": -1}, "max_events must be from 0"),
        ({"events": [height] * 257}, "up to 256 events"),
    ],
)
def test_wrong_events(settings, message):
    with pytest.raises(wl.InvalidArgument, match=message):
        wl.ode.solve(ball, on_cpu([1, 0]), (0, 1), **settings)
