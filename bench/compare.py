"""Compares two builds row by row, from the files of `python -m bench --json`. Fails if a row got slower."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

Rows = dict[tuple[str, str], list[dict[str, Any]]]


def read(paths: list[Path]) -> Rows:
    rows: Rows = {}
    for path in paths:
        run = json.loads(path.read_text())
        for row in run["rows"]:
            rows.setdefault((run["device"], row["name"]), []).append(row)
    return rows


def least_times(before: list[dict[str, Any]], after: list[dict[str, Any]]) -> tuple[float, float]:
    """By the GPU's clock if every run has that, and else by the wall clock."""
    on_gpu = all("wall_ms" in row for row in before + after)
    old, new = (min(row["ms"] if on_gpu else row.get("wall_ms", row["ms"]) for row in side) for side in (before, after))
    return old, new


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--before", type=Path, nargs="+", required=True, metavar="FILE")
    parser.add_argument("--after", type=Path, nargs="+", required=True, metavar="FILE")
    parser.add_argument("--tolerance", type=float, default=0.03, help="how much slower a row may be (default: 0.03)")
    options = parser.parse_args()
    before, after = read(options.before), read(options.after)

    print(f"{'':<72} {'before, ms':>10} {'after, ms':>10} {'change':>7}")
    compared = worse = 0
    for key in before:
        old, new = ([row for row in side.get(key, []) if "ms" in row] for side in (before, after))
        if not old or key not in after:
            continue
        compared += 1
        if not new:
            worse += 1
            print(f"{' '.join(key):<72} no longer runs: {after[key][0].get('error', after[key][0]['status'])}")
            continue
        old_ms, new_ms = least_times(old, new)
        slower = new_ms > (1 + options.tolerance) * old_ms
        worse += slower
        print(f"{' '.join(key):<72} {old_ms:>10.4g} {new_ms:>10.4g} {new_ms / old_ms - 1:>+7.1%}{'  SLOWER' * slower}")
    print(f"{compared} rows compared, of {len(before)} before and {len(after)} after; {worse} got worse")
    return 1 if worse or not compared else 0


if __name__ == "__main__":
    sys.exit(main())
