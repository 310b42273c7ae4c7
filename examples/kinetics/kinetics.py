"""Fits the three rate constants of Robertson's stiff reactions to noisy data, from many starting points at once.

Each round of Levenberg-Marquardt is one solve, which gives every start's concentrations and their derivatives by its
rates. The data are simulated, so the fit can be compared with the truth.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import warploom as wl

TRUE_RATES = np.array([0.04, 3e7, 1e4])
TIMES = np.logspace(-3.5, 5, 18)
# Each species' largest concentration, and the noise as a fraction of that.
SIZES, NOISE = np.array([1, 3.65e-5, 1]), 0.02


def reactions(t: wl.Expr, y: Sequence[wl.Expr], k: Sequence[wl.Expr]) -> list[wl.Expr]:
    """A -> B, B + B -> C + B, and B + C -> A + C."""
    a, b, c = y
    first, second, third = k[0] * a, k[1] * b * b, k[2] * b * c
    return [third - first, first - second - third, second]


def simulate(rates: np.ndarray, times: np.ndarray, sensitivities: bool = False) -> wl.ode.Solution:
    options = {"rtol": 1e-4, "atol": 1e-6 * SIZES, "t_eval": times, "sensitivities": sensitivities}
    return wl.ode.solve(reactions, [1, 0, 0], (0, times[-1]), rates, "rodas5", **options)


def misfit(log_rates: np.ndarray, data: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each start: the mean squared residual in units of the noise, its gradient, and the Gauss-Newton Hessian."""
    rates = np.exp(log_rates)
    solution = simulate(rates, TIMES, sensitivities=True)
    assert solution.dys_dparams is not None
    residuals = (solution.ys.numpy() - data) / (NOISE * SIZES)
    jacobian = solution.dys_dparams.numpy() * rates[:, None, None, :] / (NOISE * SIZES[:, None])
    cost = np.where(solution.success.numpy(), np.mean(residuals**2, (1, 2)), np.inf)
    gradient, hessian = np.einsum("stik,sti->sk", jacobian, residuals), np.einsum("stik,stil->skl", jacobian, jacobian)
    return cost, np.nan_to_num(gradient), np.nan_to_num(hessian)


def fit(log_rates: np.ndarray, data: np.ndarray, rounds: int) -> tuple[np.ndarray, np.ndarray]:
    damping = np.full(len(log_rates), 100.0)
    cost, gradient, hessian = misfit(log_rates, data)
    for _ in range(rounds):
        step = np.linalg.solve(hessian + damping[:, None, None] * np.eye(3), -gradient[..., None])[..., 0]
        trial = log_rates + np.clip(step, -1, 1)
        found = misfit(trial, data)
        better = found[0] < cost
        for kept, new in zip((log_rates, cost, gradient, hessian), (trial, *found), strict=True):
            kept[better] = new[better]
        damping *= np.where(better, 0.3, 10)
    return np.exp(log_rates), cost


def draw(starts: np.ndarray, best: np.ndarray, data: np.ndarray, output: Path) -> None:
    times = np.geomspace(TIMES[0], TIMES[-1], 200)
    curves = simulate(np.vstack([best, starts[:40]]), times).ys.numpy()
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    for species, axes in enumerate(figure.subplots(1, 3)):
        guesses = axes.plot(times, curves[1:, :, species].T, color="0.85", linewidth=0.7)
        guesses[0].set_label("some of the starts")
        axes.plot(times, curves[0, :, species], color="navy", label="best fit")
        axes.plot(TIMES, data[:, species], "o", color="darkorange", markersize=4, label="data")
        axes.set(xscale="log", xlabel="time", title="ABC"[species], ylim=np.array([-0.1, 1.3]) * SIZES[species])
    figure.axes[0].set_ylabel("concentration")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--starts", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("-o", "--output", type=Path, default=Path("kinetics.png"))
    options = parser.parse_args()

    rng = np.random.default_rng(0)
    data = simulate(TRUE_RATES, TIMES).ys.numpy() + NOISE * SIZES * rng.normal(size=(len(TIMES), 3))
    starts = 10 ** rng.uniform([-3, 5, 2], [1, 9, 6], (options.starts, 3))
    rates, cost = fit(np.log(starts), data, options.rounds)

    best = rates[cost.argmin()]
    print(f"{np.sum(cost < 1.01 * cost.min())} of {options.starts} starts reached the best fit")
    print("rates:", *(f"{found:.3g} (true {true:g})" for found, true in zip(best, TRUE_RATES, strict=True)))
    print(f"all are within {np.ceil(10 * abs(best / TRUE_RATES - 1).max()) * 10:.0f}% of the truth")
    draw(starts, best, data, options.output)
    print(f"wrote {options.output}")


if __name__ == "__main__":
    main()
