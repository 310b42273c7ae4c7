"""The Vulkan tools that tools/setup installs: a recent lavapipe, the validation layers, and SPIR-V's assembler."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

PREFIX = Path(os.environ.get("WARPLOOM_TOOLS", Path.home() / ".cache/warploom-tools")) / "vulkan"
MISSING = None if PREFIX.exists() else f"tools/setup installs Vulkan's tools into {PREFIX} only with micromamba"


def tool(path):
    if MISSING:
        pytest.skip(MISSING)
    return PREFIX / path


def validate(source):
    """Assembles a printed kernel as its own first lines say, and has spirv-val check it."""
    target = ["--target-env", re.search(r"spirv-as --target-env (\S+)", source)[1]]
    data = source.encode()
    for command in (["bin/spirv-as", "-o", "-"], ["bin/spirv-val"]):
        result = subprocess.run([tool(command[0]), *command[1:], *target, "-"], input=data, capture_output=True)
        assert result.returncode == 0, result.stderr.decode()
        data = result.stdout


def recent_lavapipe():
    """The environment in which `vulkan` is a driver with cooperative matrices."""
    return {"VK_DRIVER_FILES": str(next(tool("share/vulkan/icd.d").glob("lvp_icd*.json")))}


def validation(folder):
    """The environment in which the validation layers, with synchronisation checks, report on stdout."""
    manifest = json.loads(tool("share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json").read_text())
    manifest["layer"]["library_path"] = str(tool("lib") / manifest["layer"]["library_path"])
    (folder / "validation.json").write_text(json.dumps(manifest))
    return {
        "WARPLOOM_DRIVER_PATH": str(tool("lib")),
        "VK_LAYER_PATH": str(folder),
        "VK_INSTANCE_LAYERS": manifest["layer"]["name"],
        "VK_LAYER_VALIDATE_SYNC": "1",
        "VK_LAYER_SYNCVAL_SHADER_ACCESSES_HEURISTIC": "1",
        "VK_LAYER_REPORT_FLAGS": "error,warn",
    }
