"""Draws FFT bandwidth against length from the JSON of `python -m bench "fft length" --json FILE`."""

import argparse
import json
import statistics
from pathlib import Path

import matplotlib.pyplot as plt

PREFIX = "fft length "


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=Path(__file__).with_name("fft-bandwidth.png"))
    options = parser.parse_args()

    results = json.loads(options.results.read_text())
    rows = [row for row in results["rows"] if row["name"].startswith(PREFIX) and "ratio" in row]
    if not rows:
        parser.error(f'{options.results} has no measured row named "{PREFIX}N"')
    lengths = [int(row["name"].removeprefix(PREFIX)) for row in rows]
    ours = [row["gb_per_s"] for row in rows]
    theirs = [row["gb_per_s"] / row["ratio"] for row in rows]
    mean = statistics.geometric_mean(row["ratio"] for row in rows)

    figure, axes = plt.subplots(figsize=(9, 4), layout="constrained")
    axes.vlines(lengths, ours, theirs, color="0.8", linewidth=1, zorder=1)
    axes.scatter(lengths, theirs, s=22, marker="x", color="#d95f02", linewidths=1.2, label=rows[0]["peer"])
    axes.scatter(lengths, ours, s=18, color="#1f5fa8", label="Warploom")
    axes.set_xscale("log", base=2)
    axes.set(xlabel="length", ylabel="GB/s, counting one read and one write", ylim=(0, None))
    axes.set_title(f"complex64 on {results['card']}: {len(rows)} lengths, geometric mean ratio {mean:.2f}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower left")
    figure.savefig(options.output, dpi=90)
    print(f"{options.output}: {len(rows)} lengths, geometric mean ratio {mean:.3f}")


if __name__ == "__main__":
    main()
