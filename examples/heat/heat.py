"""Solves the heat equation on a square plate with cold edges, and draws the temperature at four times."""

import argparse
from pathlib import Path

from matplotlib.figure import Figure

import warploom as wl

TIMES = [0, 0.0005, 0.003, 0.015]


@wl.fuse
def laplacian(centre: wl.Expr, north: wl.Expr, south: wl.Expr, west: wl.Expr, east: wl.Expr, dx: wl.Expr) -> wl.Expr:
    return (north + south + west + east - 4 * centre) / (dx * dx)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=128, help="along each side")
    parser.add_argument("-o", "--output", type=Path, default=Path("heat.png"))
    options = parser.parse_args()
    dx = 1 / (options.points + 1)

    def heat(t: float, u: wl.Array) -> wl.Array:
        edged = wl.pad(u, 1)
        slope: wl.Array = laplacian(u, edged[:-2, 1:-1], edged[2:, 1:-1], edged[1:-1, :-2], edged[1:-1, 2:], dx)
        return slope

    x = wl.linspace(dx, 1 - dx, options.points)
    y = x[:, None]
    radius = wl.hypot(x - 0.4, y - 0.55)
    ring = (radius > 0.17) & (radius < 0.25)
    bar = (abs(x - 0.78) < 0.04) & (abs(y - 0.4) < 0.25)
    solution = wl.ode.solve_system(heat, (ring | bar).astype("float32"), (0, TIMES[-1]), atol=1e-4, t_eval=TIMES)
    print(f"status {solution.status.item()} after {solution.steps.item()} steps")

    figure = Figure(figsize=(10, 2.7), layout="constrained")
    for axes, t, u in zip(figure.subplots(1, len(TIMES)), TIMES, solution.ys.numpy(), strict=True):
        image = axes.imshow(u, cmap="inferno", vmin=0, vmax=1, origin="lower")
        axes.set(title=f"t = {t}", xticks=[], yticks=[])
    figure.colorbar(image, label="temperature")
    figure.savefig(options.output)
    print(f"wrote {options.output}")


if __name__ == "__main__":
    main()
