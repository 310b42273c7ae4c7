"""Fits the costs of tiles in src/blocks/tiles/plan.cpp to timings.

    python -m bench.fit_tiles             # prints the costs that bench/tile_timings.json gives
    python -m bench.fit_tiles --measure   # first writes that file anew, on a Hopper GPU

The planner takes a product's time to be the turns in which the compute units get through its tiles, times the area
and cost of a tile. A cost is fitted as the geometric mean of what each shape gives, and the first is scaled to 1.
"""

import argparse
import functools
import json
import math
import runpy
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import warploom as wl
from bench import measure_together
from bench.rows.tutorial import TUTORIAL

TIMINGS = Path(__file__).with_name("tile_timings.json")
# Rows, columns and k. With k under 1,024, no plan splits it.
SHAPES = [(4096, 4096, 1016), (8192, 3072, 768), (2048, 6144, 512)]


def time_tiles(multiply: Callable[..., wl.Array], dtype: str, plan: dict[str, str]) -> dict[str, list[float]]:
    """Milliseconds for each tile, by its name, on each shape."""
    times: dict[str, list[float]] = {}

    def with_tile(tile: str, a: wl.Array, b: wl.Array) -> None:
        with wl.forced_plan(plan | {"matmul.tile": tile}):
            multiply(a, b)

    for rows, columns, k in SHAPES:
        a, b = (wl.random.normal((lines, k), seed=lines, dtype=dtype) for lines in (rows, columns))
        with wl.forced_plan(plan):
            choices = wl.observe_plan(functools.partial(multiply, a, b.T)).choices
        tiles = next(choice.candidates for choice in choices if choice.name == "matmul.tile")
        calls = {tile: functools.partial(with_tile, tile, a, b.T) for tile in tiles}
        for tile, ms in measure_together(calls, batch_ms=5).items():
            times.setdefault(tile, []).append(round(ms, 4))
    return times


def measure() -> dict[str, Any]:
    wl.set_default_device("cuda")
    info = wl.default_device().info
    forms = {
        "narrow_forms": time_tiles(wl.matmul, "float16", {"matmul": "mma"}),
        "wide_forms": time_tiles(wl.matmul, "float32", {"matmul": "mma"}),
        "warpgroup_forms": time_tiles(runpy.run_path(str(TUTORIAL))["lower_triangle"], "float16", {}),
    }
    return {"device": info.name, "compute_units": info.compute_units, "shapes": SHAPES, "milliseconds": forms}


def fit(timings: dict[str, Any]) -> dict[str, dict[str, float]]:
    def cost(tile: str, times: list[float]) -> float:
        height, width = divmod(int(tile), 1000)
        counts = [math.ceil(rows / height) * math.ceil(columns / width) for rows, columns, _ in timings["shapes"]]
        areas = [math.ceil(count / timings["compute_units"]) * height * width for count in counts]
        return statistics.geometric_mean(ms / area for ms, area in zip(times, areas, strict=True))

    return {
        table: {tile: round(cost(tile, times) / cost(*next(iter(tiles.items()))), 2) for tile, times in tiles.items()}
        for table, tiles in timings["milliseconds"].items()
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--measure", action="store_true")
    if parser.parse_args().measure:
        TIMINGS.write_text(json.dumps(measure()) + "\n")
    for table, costs in fit(json.loads(TIMINGS.read_text())).items():
        print(table, costs)
