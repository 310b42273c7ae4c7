"""Races Warploom against its peers. Each result is checked first; a ratio is the fastest peer's time over ours."""

import argparse
import fnmatch
import gc
import importlib.metadata
import json
import pkgutil
import platform
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

import warploom as wl

from . import Machine, Race, Row, measure_together, rows
from .timer import measure_on_gpu

FAMILIES = [module.name for module in pkgutil.iter_modules(rows.__path__)]
SHORT_MS = 0.1  # below this, the wall clock may measure Python
PEER_MODULES = ("torch", "cupy", "jax", "diffrax", "liger_kernel", "quack", "pyvkfft", "flashlib", "faiss")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog='examples: python -m bench matmul fft;  python -m bench "softmax*bf16" --device cuda --json out.json',
    )
    parser.add_argument("patterns", nargs="*", help=f"families ({', '.join(FAMILIES)}), or parts of rows' names")
    parser.add_argument("--device", help="ours (default: the default device)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results, with the card and versions")
    parser.add_argument("--floors", action="store_true", help="only the rows that have a floor")
    parser.add_argument("--check-only", action="store_true", help="run and check each row once, which warms the caches")
    parser.add_argument("--quick", action="store_true", help="3 batches of 10 ms rather than 5 of 30 ms")
    parser.add_argument("--alone", action="store_true", help="time no peer: for bench/compare.py")
    parser.add_argument("--list", action="store_true", help="name the rows and run nothing")
    return parser.parse_args()


def chosen_rows(options: argparse.Namespace, backend: str, broken: list[str]) -> Iterator[tuple[str, Row]]:
    patterns = [f"*{pattern}*" for pattern in options.patterns if pattern not in FAMILIES]
    for family in FAMILIES:
        whole = family in options.patterns or not options.patterns
        try:
            found = list(importlib.import_module(f"{rows.__name__}.{family}").rows()) if whole or patterns else []
        except Exception:
            traceback.print_exc()
            broken.append(family)
            continue
        for row in found:
            named = whole or any(fnmatch.fnmatch(row.name, pattern) for pattern in patterns)
            if named and backend in row.backends and (row.floor or not options.floors):
                yield family, row


def peak_bytes(call: Callable[[], object], machine: Machine) -> int:
    """What one call holds at most, its results included, from our pool and PyTorch's."""
    wl.synchronize(machine.device)
    wl.reset_peak_memory(machine.device)
    torch.cuda.reset_peak_memory_stats()
    before = wl.memory_stats(machine.device).in_use + torch.cuda.memory_allocated()
    call()
    return int(wl.memory_stats(machine.device).peak_in_use + torch.cuda.max_memory_allocated() - before)


def enter_challengers(race: Race) -> tuple[dict[str, Callable[[], Any]], dict[str, str]]:
    """The calls of those that work, and why the others are absent."""
    calls, absent = {}, {}
    for name, make in race.challengers.items():
        try:
            call = make()
            call()
            calls[name] = call
        except Exception as error:
            absent[name] = f"{type(error).__name__}: {error}"[:300]
    return calls, absent


def run(row: Row, machine: Machine, options: argparse.Namespace) -> dict[str, Any]:
    torch.manual_seed(0)
    race = row.setup(machine, *row.args)
    race.verify()
    challengers, absent = ({}, {}) if options.alone else enter_challengers(race)
    calls = {"": race.ours} if options.alone else {"": race.ours, **race.peers, **challengers}
    result: dict[str, Any] = {"absent": absent} if absent else {}
    if options.check_only:
        for call in calls.values():
            call()
        return result | {"status": "checked"}

    batches, batch_ms = (3, 10) if options.quick else (5, 30)
    times = wall = measure_together(calls, batches=batches, batch_ms=batch_ms, device=machine.device)
    if machine.backend == "cuda" and wall[""] < SHORT_MS and not race.counts_python:
        times = measure_on_gpu(calls, wall, batches) or wall
    ours, peers = times[""], {name: ms for name, ms in times.items() if name}
    result |= {"status": "measured", "ms": ours, "peers_ms": peers}
    if times is not wall:
        result["wall_ms"] = wall[""]
    if race.bytes:
        result["gb_per_s"] = race.bytes / ours / 1e6
    if race.flops:
        result["tflop_per_s"] = race.flops / ours / 1e9
    if not peers:
        return result

    fastest = min(peers, key=peers.__getitem__)
    result |= {"peer": fastest, "ratio": peers[fastest] / ours}
    if times is not wall:
        result["wall_ratio"] = min(wall[name] for name in peers) / wall[""]
    if race.weighs_memory and machine.torch_device.type == "cuda":
        result["peak_bytes"] = peak_bytes(race.ours, machine)
        result["peer_peak_bytes"] = peak_bytes(calls[fastest], machine)
    result["floor_peer"] = min(race.peers or peers, key=peers.__getitem__)
    if row.floor:
        ratio = peers[result["floor_peer"]] / ours
        result["status"] = "under floor" if ratio < row.floor else "goal" if ratio >= (row.goal or 1e9) else "floor"
    return result


def line(result: dict[str, Any]) -> str:
    absent = "".join(f"\n    without {name}: {reason}" for name, reason in result.get("absent", {}).items())
    if "ms" not in result:
        return f"{result['name']:<52} {result['status']} {result.get('error', '')}{absent}"
    rate = f"{result['gb_per_s']:.0f} GB/s" if "gb_per_s" in result else ""
    rate = f"{result['tflop_per_s']:.3g} TFLOP/s" if "tflop_per_s" in result else rate
    text = f"{result['name']:<52} {result['ms']:>9.4g} {rate:>13}"
    if "peer" in result:
        text += f" {result['peer']:>16} {result['peers_ms'][result['peer']]:>9.4g} {result['ratio']:>7.3f}"
    if result["floor"]:
        text += f" {result['floor']:>6g} {result['goal'] or '':>5}  {result['status']}"
    if result.get("floor_peer") != result.get("peer"):
        text += f"  {result['peers_ms'][result['floor_peer']] / result['ms']:.3f} of {result['floor_peer']}"
    if "wall_ms" in result:
        text += f"  {result['wall_ms']:.4g} ms through Python"
    if "peak_bytes" in result:
        text += f"  peak {result['peak_bytes'] / 1e6:.1f} MB against {result['peer_peak_bytes'] / 1e6:.1f}"
    return text + absent


def version_of(module: str) -> str:
    return getattr(sys.modules[module], "__version__", None) or importlib.metadata.version(module)


def describe(machine: Machine) -> dict[str, Any]:
    peers = {name: version_of(name) for name in PEER_MODULES if name in sys.modules}
    versions = {"warploom": wl.__version__, "python": platform.python_version(), "cuda": torch.version.cuda}
    info = machine.device.info
    return {"device": str(machine.device), "card": info.name, "driver": info.driver, "versions": versions | peers}


def main() -> int:
    options = parse_arguments()
    machine = Machine(options.device)
    broken: list[str] = []
    chosen = list(chosen_rows(options, machine.backend, broken))
    if not chosen:
        print(f"no such rows for {machine.device}", file=sys.stderr)
        return 2
    if options.list:
        print("\n".join(f"{family:<12} {row.name}" for family, row in chosen))
        return 0

    print(f"{machine.device}: {machine.device.info.name}")
    if not options.check_only:
        print(f"{'':<52} {'ours, ms':>9} {'':>13} {'fastest peer':>16} {'ms':>9} {'ratio':>7} {'floor':>6} {'goal':>5}")
    results = []
    for family, row in chosen:
        result = {"family": family, "name": row.name, "floor": row.floor, "goal": row.goal, "note": row.note}
        try:
            result |= run(row, machine, options)
        except ModuleNotFoundError as error:
            result |= {"status": "skipped", "error": f"its peer needs {error.name}"}
        except Exception as error:
            traceback.print_exc(limit=-3)
            result |= {"status": "FAILED", "error": f"{type(error).__name__}: {error}"[:300]}
        results.append(result)
        print(line(result), flush=True)
        if options.json:  # after every row, so that a run that is cut short keeps what it measured
            options.json.write_text(json.dumps(describe(machine) | {"rows": results}, indent=1) + "\n")
        release_memory(machine)

    statuses = [result["status"] for result in results]
    print(", ".join(f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses)))
    return 1 if broken or "FAILED" in statuses else 0


def release_memory(machine: Machine) -> None:
    """Each library's pool would otherwise keep the largest row's memory from the other."""
    gc.collect()
    try:
        wl.empty_cache(machine.device)
        torch.cuda.empty_cache()
    except (wl.Error, RuntimeError) as error:
        print(f"the device failed: {error}", file=sys.stderr)


if __name__ == "__main__":
    gc.freeze()  # PyTorch's objects would make each collection take a tenth of a second
    sys.exit(main())
