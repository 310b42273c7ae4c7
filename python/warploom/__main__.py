"""The `warploom` command, which a wheel carries inside the package."""

import os
import subprocess
import sys
from pathlib import Path


def main() -> None:
    # By its whole path, from which it finds the wheels beside ours.
    command = [str(Path(__file__).absolute().parent / "bin" / "warploom"), *sys.argv[1:]]
    if os.name == "nt":  # where exec returns to the shell at once
        sys.exit(subprocess.call(command))
    os.execv(command[0], command)


if __name__ == "__main__":
    main()
