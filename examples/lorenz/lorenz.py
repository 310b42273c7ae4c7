"""Sweeps the Lorenz system's rho, one system for each value, and draws where each goes in the long run.

Once a system has settled, it is sampled at the peaks of z. A periodic orbit has a few, and a chaotic one a band.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import warploom as wl

RHO_RANGE = (20, 240)
SETTLED, END = 40, 50


def lorenz(t: wl.Expr, state: Sequence[wl.Expr], params: Sequence[wl.Expr]) -> list[wl.Expr]:
    (x, y, z), (rho,) = state, params
    return [10 * (y - x), x * (rho - z) - y, x * y - 8 / 3 * z]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--systems", type=int, default=3000)
    parser.add_argument("-o", "--output", type=Path, default=Path("lorenz.png"))
    options = parser.parse_args()

    rho = wl.linspace(*RHO_RANGE, options.systems)
    times = np.linspace(SETTLED, END, 3000)
    solution = wl.ode.solve(lorenz, [1, 1, 1], (0, END), rho[:, None], "tsit5", rtol=1e-6, t_eval=times)
    steps = solution.steps.numpy()
    print(f"{(solution.status == 0).sum().item()} systems solved, in {steps.min()} to {steps.max()} steps")

    z = solution.ys[:, :, 2]
    is_peak = ((z[:, 1:-1] > z[:, :-2]) & (z[:, 1:-1] >= z[:, 2:])).numpy()
    height = (z[:, 1:-1] - rho[:, None]).numpy()

    figure = Figure(figsize=(9, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(rho.numpy()[is_peak.nonzero()[0]], height[is_peak], ",", color="navy", alpha=0.5)
    axes.set(xlabel="rho", ylabel="peaks of z, less rho", xlim=RHO_RANGE, title="The Lorenz system's long-run peaks")
    figure.savefig(options.output)
    print(f"wrote {options.output}")


if __name__ == "__main__":
    main()
