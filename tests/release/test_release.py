"""Whatever a program could use in release 0.1 is still there. CTest builds and runs the C++ half of this guard."""

import hashlib
import json

import pytest

from harness import surface
from harness.programs import ROOT

RELEASE = ROOT / "tests/release/0.1"
POSITIONAL = ("positional_only", "positional_or_keyword")


def stored(name):
    return [json.loads(line) for line in (RELEASE / f"{name}.jsonl").read_text().splitlines()]


def takes_every_call(now, released):
    """Whether each call that fitted the released parameters fits these, and means the same."""
    split = lambda parameters: {name: text.partition(" = ")[::2] for name, text in parameters.items()}
    now, released = split(now), split(released)
    in_order = [name for name, (kind, _) in now.items() if kind in POSITIONAL]
    matched = set()
    for position, (name, (kind, default)) in enumerate(released.items()):
        if kind in POSITIONAL:
            found = in_order[position : position + 1]
        elif kind == "keyword_only":
            found = [name] * (name in now)
        else:
            found = [other for other in now if now[other][0] == kind]
        if not found or default not in ("", now[found[0]][1]):
            return False
        if "keyword" in kind and kind != "var_keyword" and (found[0] != name or now[name][0] == "positional_only"):
            return False
        matched.add(found[0])
    return all(default or kind.startswith("var") for name, (kind, default) in now.items() if name not in matched)


EITHER, KEYWORD = "positional_or_keyword", "keyword_only"


@pytest.mark.parametrize(
    ("now", "fits"),
    [
        ({"x": EITHER, "axis": f"{KEYWORD} = 0", "new": f"{KEYWORD} = None"}, True),
        ({"x": f"{EITHER} = None", "axis": f"{EITHER} = 0"}, True),
        ({"x": EITHER}, False),
        ({"y": EITHER, "axis": f"{KEYWORD} = 0"}, False),
        ({"x": "positional_only", "axis": f"{KEYWORD} = 0"}, False),
        ({"x": EITHER, "axis": f"{KEYWORD} = -1"}, False),
        ({"x": EITHER, "axis": f"{KEYWORD} = 0", "new": KEYWORD}, False),
        ({"new": f"{EITHER} = 1", "x": f"{EITHER} = 1", "axis": f"{KEYWORD} = 0"}, False),
    ],
)
def test_the_guard_tells_additions_from_breaks(now, fits):
    assert takes_every_call(now, {"x": EITHER, "axis": f"{KEYWORD} = 0"}) == fits


def test_python_names_parameters_and_defaults():
    now, released = surface.python_names(), dict(stored("python"))
    assert [name for name in released if name not in now] == []
    broken = {
        name: (signature, now[name])
        for name, signatures in released.items()
        for signature in signatures
        if not any(takes_every_call(overload, signature) for overload in now[name])
    }
    assert broken == {}


def test_commands_and_flags():
    now = surface.command_flags()
    assert [(name, flag) for name, flags in stored("command") for flag in flags if flag not in now.get(name, ())] == []


@pytest.mark.parametrize("row", stored("plans"), ids=lambda row: f"{row['op']}-{row['problem']['target']}")
def test_plans_can_still_be_forced(row):
    now = surface.offered_choices(row["op"], row["problem"], row["forced"])
    for name, values in row["offered"].items():
        # A choice that the default plan no longer makes or lists must still be accepted.
        for value in set(values) - set(now.get(name, ())):
            surface.offered_choices(row["op"], row["problem"], row["forced"] | {name: value})


@pytest.mark.parametrize(
    ("folder", "digest"),
    [("tests/io/stored/0.1", "7bc81a8c3c2cb582"), ("tests/release/0.1", "ecba03dc0e448918")],
)
def test_the_files_of_a_release_are_never_rewritten(folder, digest):
    files = sorted((ROOT / folder).iterdir())
    everything = b"".join(path.name.encode() + path.read_bytes() for path in files)
    assert hashlib.sha256(everything).hexdigest()[:16] == digest
