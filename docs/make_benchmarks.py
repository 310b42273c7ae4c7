"""Rewrites the tables in benchmarks.md, and draws speed.png, from the JSON files of `python -m bench --json`."""

import argparse
import json
import statistics
from itertools import groupby
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent
MARKER = "<!-- Everything below is written by docs/make_benchmarks.py. -->"
# Rows that are judged together, by how their names start.
SWEEPS = {
    "fft length ": "FFT lengths (floor: a mean of 1.0)",
    "model matmul ": "shapes from models (floors: a mean of 0.95, and 0.6 for each)",
    "odd matmul ": "odd shapes",
}
HEADER = ["| Work | Ours, ms | Rate | Fastest peer, ms | Ratio | Floor | Goal |", "|---|--:|--:|---|--:|--:|--:|"]
Row = dict[str, Any]


def table_row(row: Row) -> str:
    name = row["name"].replace("*", "\\*")
    if "ms" not in row:
        return f"| {name} | {row['status']} | | | | | |"
    rate = f"{row['gb_per_s']:,.0f} GB/s" if "gb_per_s" in row else ""
    rate = f"{row['tflop_per_s']:.3g} TFLOP/s" if "tflop_per_s" in row else rate
    peer = f"{row['peer']} {row['peers_ms'][row['peer']]:.4g}" if "peer" in row else ""
    ratio = f"{row['ratio']:.2f}" if "ratio" in row else ""
    ratio = f"**{ratio}, under**" if row["status"] == "under floor" else ratio
    return f"| {name} | {row['ms']:.4g} | {rate} | {peer} | {ratio} | {row['floor'] or ''} | {row['goal'] or ''} |"


def sweep(title: str, rows: list[Row]) -> list[str]:
    ratios = [row["ratio"] for row in rows if "ratio" in row]
    spread = f"geometric mean {statistics.geometric_mean(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}"
    summary = f"<details><summary>{len(ratios)} {title}: {spread}</summary>"
    return [summary, "", *HEADER, *map(table_row, rows), "", "</details>", ""]


def section(device: str, runs: list[dict[str, Any]]) -> list[str]:
    versions = {name: version for run in runs for name, version in run["versions"].items() if version}
    listed = ", ".join(f"{name} {version}" for name, version in versions.items())
    lines = [f"## {device}", "", f"{runs[0]['card']}; {runs[0]['driver']}; {listed}.", ""]
    for family, grouped in groupby((row for run in runs for row in run["rows"]), lambda row: row["family"]):
        rows = list(grouped)
        single = [table_row(row) for row in rows if not row["name"].startswith(tuple(SWEEPS))]
        lines += [f"### {device}: {family}", "", *HEADER, *single, ""]
        for start, title in SWEEPS.items():
            if swept := [row for row in rows if row["name"].startswith(start)]:
                lines += sweep(title, swept)
        if any(row["name"].startswith("fft length ") for row in rows):
            lines += ["![FFT bandwidth against length](fft-bandwidth.png)", ""]
    return lines


def draw(rows: list[Row], card: str) -> None:
    figure, axes = plt.subplots(figsize=(9, 1 + 0.21 * len(rows)), layout="constrained")
    ratios = [row["ratio"] for row in rows]
    colours = ["#1b7f79" if ratio >= 1 else "#d95f02" for ratio in ratios]
    axes.barh(range(len(rows)), [ratio - 1 for ratio in ratios], left=1, color=colours)
    for position, row in enumerate(rows):
        label = f"{row['ratio']:.2f}× {row['peer']}"
        axes.text(1.04 * max(row["ratio"], 1), position, label, va="center", fontsize=7)
    axes.set_yticks(range(len(rows)), [row["name"] for row in rows], fontsize=7)
    axes.axvline(1, color="0.3", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.8 * min(ratios), 4 * max(ratios)), ylim=(len(rows), -1))
    axes.set_xlabel(f"The fastest peer's time over ours, on {card}")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "speed.png", dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="the first file's device is the one that is drawn")
    by_device: dict[str, list[dict[str, Any]]] = {}
    for path in parser.parse_args().results:
        run = json.loads(path.read_text())
        by_device.setdefault(run["device"].split(":")[0], []).append(run)

    page = DOCS / "benchmarks.md"
    tables = [line for device, runs in by_device.items() for line in section(device, runs)]
    page.write_text("\n".join([page.read_text().split(MARKER)[0] + MARKER, "", *tables]))
    runs = next(iter(by_device.values()))
    draw([row for run in runs for row in run["rows"] if row["goal"] and "ratio" in row], runs[0]["card"])


if __name__ == "__main__":
    main()
