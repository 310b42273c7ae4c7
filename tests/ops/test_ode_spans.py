"""A time span and a forcing table for each system."""

import numpy as np
import pytest

import warploom as wl
from harness import on_cpu

METHODS = ["rk4", "dopri5", "tsit5", "rodas5", "rosenbrock23"]
UNIX = 1.7e9


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("order", [1, -1])
def test_each_system_is_solved_as_if_alone(method, order):
    def f(t, y, p):
        return [wl.where((t > 0.3) & (t < 1), 2, 0) - t * y[0]]

    spans = np.random.default_rng(0).integers(-10, 20, (40, 2)) / 10
    spans[:4] = [0.3, 1], [1, 0.3], [0.5, 0.5], [1.8, 1.9]
    times, settings = np.arange(-10, 21)[::order] / 10, {"method": method, "dt": 0.03, "tstops": [1, 0.3]}
    with wl.forced_plan({"ode.steps_per_launch": 7}):
        together = wl.ode.solve(f, on_cpu([1]), spans, t_eval=times, **settings)
    assert together.t.tolist() == spans[:, 1].tolist() and together.success.numpy().all()
    for (t0, t1), ys, steps in zip(spans, together.ys.numpy(), together.steps.numpy(), strict=True):
        inside = np.flatnonzero((times >= min(t0, t1)) & (times <= max(t0, t1)))[:: order if t1 > t0 else -order]
        alone = wl.ode.solve(f, on_cpu([1]), (t0, t1), t_eval=times[inside], **settings)
        np.testing.assert_allclose(ys[inside], alone.ys.numpy(), rtol=1e-7)
        assert steps == alone.steps.item() and np.isnan(np.delete(ys, inside, 0)).all()


@pytest.mark.parametrize("method", ["dopri5", pytest.param("rk4", marks=pytest.mark.full)])
def test_spans_keep_their_digits_in_float32(device, method):
    spans = [[0, 60], [UNIX, UNIX + 60], [UNIX + 61, UNIX + 1]]
    solution = wl.ode.solve(lambda t, y, p: [-y[0] / 60], [1], spans, None, method, 1, 1e-6, t_eval=[30, UNIX + 31])
    np.testing.assert_allclose(solution.y.numpy()[:, 0], np.exp([-1, -1, 1]), rtol=1e-5)
    want = np.exp([[-0.5, np.nan], [np.nan, -31 / 60], [np.nan, 0.5]])
    np.testing.assert_allclose(solution.ys.numpy()[:, :, 0], want, rtol=1e-5)


def test_f_sees_its_own_far_times():
    starts = UNIX + np.array([[0], [1e7 + 1]])
    solution = wl.ode.solve(
        lambda t, y, p: [wl.interp(t, starts + [0, 60], [0, 2])], on_cpu([0], "f"), starts + [0, 60]
    )
    np.testing.assert_allclose(solution.y.numpy(), 60, rtol=1e-6)


@pytest.mark.parametrize(
    "method", ["dopri5", *(pytest.param(each, marks=pytest.mark.full) for each in ("rk4", "rodas5"))]
)
def test_tables_and_spans_on_the_device(device, method):
    rng = np.random.default_rng(1)
    knots, force = np.array([0, 1, 3], np.float32), rng.normal(size=(67, 3)).astype(np.float32)
    ends = rng.uniform(0.8, 1, 67).astype(np.float32)
    own_force, spans = wl.asarray(force), wl.asarray(np.c_[np.full_like(ends, 0.8), ends + 3])

    def f(t, y, p):
        return [
            wl.interp(t, knots, own_force),
            wl.interp(t, [0, 1], [7, 7]),
            wl.interp(t, [[0, 4]], np.c_[0 * ends, ends]),
        ]

    solution = wl.ode.solve(f, [0, 0, 0], spans, None, method, 0.5, tstops=knots, t_eval=[0.8])
    first = 0.2 * (0.1 * force[:, 0] + 0.9 * force[:, 1]) + force[:, 1] + force[:, 2] * (1 + ends)
    want = np.c_[first, 7 * (ends + 2.2), ends * ((ends + 3) ** 2 - 0.64) / 8]
    np.testing.assert_allclose(solution.y.numpy(), want, atol=2e-4 if method == "rodas5" else 1e-5)
    assert not solution.ys.numpy().any()


def test_tables_alone_may_give_the_systems_also_with_sensitivities():
    force = np.arange(6.0).reshape(3, 2)
    for method, options in (("rk4", {}), ("dopri5", {"sensitivities": True})):
        solution = wl.ode.solve(
            lambda t, y, p: [p[0] * wl.interp(t, [0, 1], force)], on_cpu([0]), (0, 1), [2], method, 0.5, **options
        )
        np.testing.assert_allclose(solution.y.numpy()[:, 0], force.sum(1))
    np.testing.assert_allclose(solution.dy_dparams.numpy()[:, 0, 0], force.mean(1))


@pytest.mark.full
def test_tables_events_and_columns_past_one_binding():
    rates = np.linspace(1, 2, 5000, dtype=np.float32)
    y0, table = wl.zeros([1], device="cpu:narrow"), np.repeat(rates[:, None], 4096, 1)

    def f(t, y, p):
        return [wl.interp(t, np.arange(4096), table)]

    event = wl.ode.Event(lambda t, y, p: y[0] - 1, action=lambda t, y, p: [-9])
    solution = wl.ode.solve(f, y0, np.c_[0 * rates, rates], events=[event], sensitivities=True)
    np.testing.assert_allclose(solution.t_events.numpy()[1:, 0, 0], 1 / rates[1:], rtol=1e-5)
    np.testing.assert_allclose(solution.dy_dy0.numpy()[1:], 1, rtol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"t_span": np.ones((4, 3))}, r"a real array of \[systems, 2\]; got float64 \[4, 3\]"),
        ({"t_span": np.ones((5, 2))}, r"a row for each of the 4 systems, or one for all; got \[5, 2\]"),
        ({"t_span": (0, np.ones(4))}, r"two numbers, \(t0, t1\), or an array of \[systems, 2\]"),
        ({"t_span": [[0, np.nan]]}, "every time span must be finite"),
        ({"t_span": [[0, 1]], "t_eval": [0, 1, 0.5]}, "in rising or falling order"),
        ({"f": lambda t, y, p: [wl.interp(t, [0, 1], np.ones((3, 2)))]}, "a row for each of the 4 systems"),
        ({"f": lambda t, y, p: [wl.interp(t, [0, 1], np.ones((4, 3)))]}, r"\[rows\] or \[systems, rows\]"),
    ],
)
def test_wrong_arguments(settings, message):
    with pytest.raises(wl.InvalidArgument, match=message):
        wl.ode.solve(**{"f": lambda t, y, p: [1], "y0": on_cpu(np.ones((4, 1))), "t_span": (0, 1)} | settings)
