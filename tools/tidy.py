"""Runs clang-tidy on the given files, or on all that the build compiles.

A clean result is remembered, outside the checkout, under a hash of the preprocessed file, its flags and the rules.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("WARPLOOM_TOOLS", Path.home() / ".cache/warploom-tools")) / "tidy"
# Before version 22, most of the time went on matching the system's headers.
TIDY = ["clang-tidy-22", "--quiet", "--extra-arg=-w"]


def command_of(entry: dict[str, str]) -> list[str]:
    """Without the output, and without the precompiled header, which is in GCC's format and hides missing includes."""
    return shlex.split(re.sub(r" (-o|-include) \S+| -c \S+$", "", entry["command"]))


def fingerprint(entry: dict[str, str], rules: bytes) -> str:
    command = [*command_of(entry), entry["file"]]
    # Comments are kept for NOLINT's sake. A file that does not preprocess will not pass clang-tidy either.
    text = subprocess.run([*command, "-E", "-P", "-C"], cwd=entry["directory"], capture_output=True).stdout
    everything = b"\0".join([rules, " ".join(TIDY + command).encode(), text])
    return hashlib.sha256(everything.replace(os.fsencode(ROOT), b"")).hexdigest()


def check(entry: dict[str, str], rules: bytes) -> str:
    marker = CACHE / fingerprint(entry, rules)
    if marker.exists():
        return "unchanged"
    result = subprocess.run(
        [*TIDY, entry["file"], "--", *command_of(entry)[1:]], cwd=entry["directory"], capture_output=True, text=True
    )
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return "with findings"
    marker.touch()
    return "clean"


def main() -> int:
    database = json.loads((ROOT / "build/compile_commands.json").read_text())
    entries = {Path(entry["file"]).resolve(): entry for entry in database}
    ours = [path for path in entries if path.is_relative_to(ROOT) and not path.is_relative_to(ROOT / "build")]
    paths = [Path(name).resolve() for name in sys.argv[1:]] or ours
    if unknown := [str(path) for path in paths if path not in entries]:
        sys.exit(f"the build does not compile {', '.join(unknown)}")

    CACHE.mkdir(parents=True, exist_ok=True)
    version = subprocess.run([TIDY[0], "--version"], capture_output=True, check=True).stdout.splitlines()[0]
    rules = version + (ROOT / ".clang-tidy").read_bytes()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        outcomes = list(pool.map(lambda path: check(entries[path], rules), paths))
    print("clang-tidy:", ", ".join(f"{outcomes.count(outcome)} {outcome}" for outcome in sorted(set(outcomes))))
    return 1 if "with findings" in outcomes else 0


if __name__ == "__main__":
    sys.exit(main())
