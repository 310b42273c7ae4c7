"""Enters the results of `python -m bench --json` in the tables of benchmarks.md, and draws the pictures from them.

A row that the files do not have keeps its figures.
"""

import argparse
import json
import re
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent
PAGE = DOCS / "benchmarks.md"
MARKER = "<!-- Everything below is written by docs/make_benchmarks.py. -->"
FFT_LENGTH = "fft length "
# Rows that are judged together, by how their names start.
SWEEPS = {
    FFT_LENGTH: "FFT lengths (floor: a mean of 1.0)",
    "model matmul ": "shapes from models (floors: a mean of 0.95, and 0.6 for each)",
    "odd matmul ": "odd shapes",
}
HEADER = [
    "| Work | Ours, ms | Rate | Fastest peer, ms | Ratio | Floor | Goal | Note |",
    "|---|--:|--:|---|--:|--:|--:|---|",
]
# The README's chart: for each panel, its bars' labels and the cuda rows that they show.
CHART = {
    "On an H100": {
        "Nearest neighbours, float16": "knn l2 f16 1024x1000000x128 top 10",
        "Matrix product, float32": "matmul f32 4096x4096x4096 nt",
        "FFT of a prime length": "fft complex64 65536x1009",
        "ResNet-50's convolutions": "conv2d bf16 channels-last, ResNet-50's 53 at batch 128",
        "AdamW step on GPT-2": "wl.optim.AdamW f32 GPT-2",
        "Matrix product, bfloat16": "matmul bf16 4096x4096x4096 nt",
        "Softmax": "softmax bf16 32768x4096",
        "FFT of length 1024": "fft complex64 65536x1024",
        "A million adaptive ODE solves": "ode dopri5 f32 2^20 Lorenz, 1e-6, CUDA",
        "Attention over 4,096 tokens": "attention bf16 4x16x4096x128",
        "Matrix product of odd sizes": "matmul bf16 8192x50257x768 nt",
    },
    "Held to the instructions of cards before Hopper; the peers are not": {
        "Nearest neighbours, float16": "mma.sync knn dot f16 1024x1000000x384 top 10",
        "Matrix product, float16": "mma.sync matmul f16 4096x4096x4096 nt",
        "Convolution, float16": "mma.sync conv2d f16 channels-last 128x128x28x28, 128 of 3",
    },
}
TIE = 0.06  # about what a ratio moves by from one card to the next
COLOURS = {"faster": "#1b7f79", "level": "#9a9a9a", "slower": "#d95f02"}


class Row(NamedTuple):
    """The cells of a table's row."""

    name: str
    ms: str
    rate: str
    peer: str
    ratio: str
    floor: str
    goal: str
    note: str


@dataclass
class Section:
    """One back end: what it ran on, and each family's rows by name."""

    machine: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    families: dict[str, dict[str, Row]] = field(default_factory=dict)


def read_tables(text: str) -> dict[str, Section]:
    sections: dict[str, Section] = {}
    for device, about, body in re.findall(r"^## (\w+)\n\n(.*?)\.\n(.*?)(?=^## |\Z)", text, re.MULTILINE | re.DOTALL):
        machine, _, versions = about.rpartition("; ")
        section = sections[device] = Section(machine, dict(pair.split() for pair in versions.split(", ")))
        for family, table in re.findall(r"^### \w+: (\w+)\n(.*?)(?=^### |\Z)", body, re.MULTILINE | re.DOTALL):
            lines = [line for line in table.splitlines() if line.startswith("| ") and line != HEADER[0]]
            rows = [Row(*(cell.strip() for cell in line[1:-1].split("|"))) for line in lines]
            section.families[family] = {row.name: row for row in rows}
    return sections


def table_row(result: dict[str, Any]) -> Row:
    rate = f"{result['gb_per_s']:,.0f} GB/s" if "gb_per_s" in result else ""
    rate = f"{result['tflop_per_s']:.3g} TFLOP/s" if "tflop_per_s" in result else rate
    notes = []
    if result["floor_peer"] != result["peer"]:
        notes.append(f"{result['peers_ms'][result['floor_peer']] / result['ms']:.2f} of {result['floor_peer']}")
    if result["status"] == "under floor":
        notes.append("**under its floor**")
    notes.append(result["note"])
    if "wall_ratio" in result:
        notes.append(f"GPU time; {result['wall_ratio']:.2f} through Python")
    if "absent" in result:
        notes.append("not raced: " + ", ".join(result["absent"]))
    return Row(
        result["name"].replace("*", "\\*"),
        f"{result['ms']:.4g}",
        rate,
        f"{result['peer']} {result['peers_ms'][result['peer']]:.4g}",
        f"{result['ratio']:.2f}",
        str(result["floor"] or ""),
        str(result["goal"] or ""),
        "; ".join(filter(None, notes)),
    )


def enter(run: dict[str, Any], section: Section) -> None:
    section.machine = f"{run['card']}; {run['driver']}"
    section.versions |= {name: version for name, version in run["versions"].items() if version}
    for result in run["rows"]:
        if "ratio" in result:
            row = table_row(result)
            section.families.setdefault(result["family"], {})[row.name] = row


def table(rows: list[Row]) -> list[str]:
    return [*HEADER, *(f"| {' | '.join(row)} |" for row in rows), ""]


def sweep(title: str, rows: list[Row]) -> list[str]:
    ratios = [float(row.ratio) for row in rows]
    spread = f"geometric mean {statistics.geometric_mean(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}"
    return [f"<details><summary>{len(ratios)} {title}: {spread}</summary>", "", *table(rows), "</details>", ""]


def write_section(device: str, section: Section) -> list[str]:
    versions = ", ".join(f"{name} {version}" for name, version in section.versions.items())
    lines = [f"## {device}", "", f"{section.machine}; {versions}.", ""]
    for family, by_name in sorted(section.families.items()):
        rows = by_name.values()
        lines += [f"### {device}: {family}", "", *table([r for r in rows if not r.name.startswith(tuple(SWEEPS))])]
        for start, title in SWEEPS.items():
            if swept := [row for row in rows if row.name.startswith(start)]:
                lines += sweep(title, swept)
        if any(name.startswith(FFT_LENGTH) for name in by_name):
            lines += ["![FFT bandwidth against length](fft-bandwidth.png)", ""]
    return lines


def draw_chart(rows: dict[str, Row]) -> None:
    heights = [len(bars) + 0.4 for bars in CHART.values()]
    figure, panels = plt.subplots(
        len(CHART), figsize=(8.4, 5.6), height_ratios=heights, sharex=True, layout="constrained"
    )
    for axes, (title, bars) in zip(panels, CHART.items()):
        shown = sorted(((label, rows[name]) for label, name in bars.items()), key=lambda bar: -float(bar[1].ratio))
        for position, (_, row) in enumerate(shown):
            ratio = float(row.ratio)
            verdict = "level" if abs(ratio - 1) <= TIE else "faster" if ratio > 1 else "slower"
            axes.barh(position, ratio - 1, left=1, height=0.7, color=COLOURS[verdict])
            axes.text(1.03 * max(ratio, 1), position, f"{row.ratio} × {row.peer.rpartition(' ')[0]}", va="center")
        axes.set_yticks(range(len(shown)), [label for label, _ in shown])
        axes.axvline(1, color="0.3", linewidth=0.8)
        axes.set(xscale="log", xlim=(0.4, 12), ylim=(len(shown) - 0.3, -0.7))
        axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.tick_params(left=False)
        axes.minorticks_off()
    panels[0].legend([plt.Rectangle((0, 0), 1, 1, color=c) for c in COLOURS.values()], COLOURS, loc=4, frameon=False)
    panels[-1].set_xticks([0.5, 1, 2, 4, 8], ["0.5", "1", "2", "4", "8"])
    panels[-1].set_xlabel("Warploom's speed, as a multiple of the fastest peer's")
    figure.savefig(DOCS / "speed.png", dpi=100)


def draw_fft(rows: list[Row], card: str) -> None:
    lengths = [int(row.name.removeprefix(FFT_LENGTH)) for row in rows]
    ours = [float(row.rate.split()[0].replace(",", "")) for row in rows]
    theirs = [rate / float(row.ratio) for rate, row in zip(ours, rows)]
    figure, axes = plt.subplots(figsize=(9, 4), layout="constrained")
    axes.vlines(lengths, ours, theirs, color="0.8", linewidth=1, zorder=1)
    axes.scatter(lengths, theirs, s=22, marker="x", color=COLOURS["slower"], linewidths=1.2, label="the fastest peer")
    axes.scatter(lengths, ours, s=18, color="#1f5fa8", label="Warploom")
    axes.set_xscale("log", base=2)
    axes.set(xlabel="length", ylabel="GB/s, counting one read and one write", ylim=(0, None))
    axes.set_title(f"complex64 on {card}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower left")
    figure.savefig(DOCS / "fft-bandwidth.png", dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="*")
    paths = parser.parse_args().results
    introduction, tables = PAGE.read_text().split(MARKER)
    sections = read_tables(tables)
    for path in paths:
        run = json.loads(path.read_text())
        enter(run, sections.setdefault(run["device"].split(":")[0], Section()))

    lines = [line for device, section in sections.items() for line in write_section(device, section)]
    PAGE.write_text("\n".join([introduction + MARKER, "", *lines]))
    rows = {name: row for family in sections["cuda"].families.values() for name, row in family.items()}
    draw_chart(rows)
    draw_fft([row for name, row in rows.items() if name.startswith(FFT_LENGTH)], sections["cuda"].machine.split(";")[0])


if __name__ == "__main__":
    main()
