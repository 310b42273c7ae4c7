"""Ten times the rows, against ten calls on a tenth of them: at a ratio of 1, time grows in step with the rows."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import warploom as wl
from bench import Machine, Race, Row

Work = Callable[[wl.Array], Callable[[], object]]


def add_and_remove(x: wl.Array) -> Callable[[], object]:
    def call() -> None:
        index = wl.search.Index(x[:1000])
        for first in range(1000, len(x), 1000):
            index.add(x[first : first + 1000])
        for first in range(0, len(x), 1000):
            index.remove(wl.arange(first, first + 1000))

    return call


def search(x: wl.Array) -> Callable[[], object]:
    index = wl.search.Index(x)
    return lambda: index.search(x[:64], 10)


def save_and_load(x: wl.Array) -> Callable[[], object]:
    index = wl.search.Index(x)

    def call() -> None:
        with tempfile.TemporaryDirectory() as folder:
            index.save(Path(folder) / "index")
            wl.search.Index.load(Path(folder) / "index")

    return call


def kmeans(x: wl.Array) -> Callable[[], object]:
    return lambda: wl.search.kmeans(x, 100, init=x[:100], iterations=1)


def peak_bytes(work: Work, x: wl.Array) -> int:
    wl.reset_peak_memory()
    before = wl.memory_stats().in_use
    work(x)()
    return int(wl.memory_stats().peak_in_use - before)


def tenfold(machine: Machine, work: Work, rows: int) -> Race:
    """What is checked is the memory. An index's room is rounded up, to at most twice its rows."""
    x = machine.share(machine.randn((rows, 64)))
    tenth = x[: rows // 10]
    small = work(tenth)
    return Race(
        work(x),
        {"10 calls on a tenth": lambda: [small() for _ in range(10)]},
        check=lambda _: peak_bytes(work, x) <= 20 * peak_bytes(work, tenth),
    )


def rows() -> Iterator[Row]:
    for name, work in [
        ("Index add and remove, 1000 at a time", add_and_remove),
        ("Index search, 64 queries", search),
        ("Index save and load", save_and_load),
        ("kmeans, 100 centres", kmeans),
    ]:
        yield Row(f"{name}, f32 200000x64", tenfold, (work, 200_000), backends=("cpu",))
