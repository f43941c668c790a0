"""What a record says about the machine and the code that made it."""

import json
import os
import platform
import re
import subprocess
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import cv2
import numpy
import PIL
import torch

import divlib
from divlib.models import kernels
from divlib.training import Speed

PACKAGE = Path(divlib.__file__).parent
COMMIT_FILE = "COMMIT"  # in the package's folder of a copy that travels without its history


def environment(speed: Speed, shared: bool = False) -> dict[str, Any]:
    versions = {module.__name__: str(module.__version__) for module in (divlib, torch, numpy, PIL, cv2)}
    paths = {name: value for name, value in asdict(speed).items() if name != "device"}
    if shared:
        paths["shared"] = True
    return {
        "hardware": hardware(torch.device(str(speed.device))),
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "speed": paths | {"kernels": speed.device == "cpu" and kernels.available() and kernels.VERSION},
        "versions": {"python": platform.python_version(), **versions},
        "commit": commit(),
        "date": datetime.now(UTC).date().isoformat(),
    }


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    with suppress(OSError):
        if name := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return name[1]
    return platform.processor() or platform.machine()


def commit() -> str | None:
    """The checkout's commit, with "+changes" if the package differs from it.

    Without a checkout: the one in DIVLIB_COMMIT, or that the copy was packed from, or that pip installed.
    """
    root = PACKAGE.parent

    def git(*arguments: str) -> str:
        return subprocess.run(["git", *arguments], cwd=root, capture_output=True, text=True, check=True).stdout.strip()

    with suppress(OSError, subprocess.CalledProcessError):
        if (root / ".git").exists():
            return git("rev-parse", "HEAD") + ("+changes" if git("status", "--porcelain", "divlib") else "")
    if named := os.environ.get("DIVLIB_COMMIT"):
        return named
    with suppress(FileNotFoundError):
        return (PACKAGE / COMMIT_FILE).read_text().strip()
    with suppress(metadata.PackageNotFoundError, KeyError):
        return json.loads(metadata.distribution("divlib").read_text("direct_url.json") or "{}")["vcs_info"]["commit_id"]
    return None
