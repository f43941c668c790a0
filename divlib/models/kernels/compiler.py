"""Compiling the C sources beside this file, and calling them."""

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch

from divlib.files import atomic
from divlib.text import first_line

FLAGS = ("-O3", "-mfma", "-ffp-contract=fast", "-fopenmp", "-fPIC", "-shared")
INSTRUCTIONS = {16: "-mavx512f", 8: "-mavx2"}  # by the floats in a vector
LANES = {"AVX512": (16, 8), "AVX2": (8,)}.get(torch.backends.cpu.get_cpu_capability(), ())


def available() -> bool:
    """Whether the kernels are wanted and can run here."""
    return os.environ.get("DIVLIB_KERNELS") != "0" and bool(LANES) and library(LANES[0]) is not None


def library_for(*channels: int) -> ctypes.CDLL | None:
    """The build with the widest vectors that divide these numbers of channels, if the kernels are `available`."""
    fitting = [lanes for lanes in LANES if not any(count % lanes for count in channels)]
    return library(fitting[0]) if fitting and available() else None


@cache
def library(lanes: int) -> ctypes.CDLL | None:
    """None on other systems, and where there is no compiler; None with a warning if the compiler fails."""
    compiler = shlex.split(os.environ.get("CC") or "cc")
    if not (sys.platform == "linux" and compiler and shutil.which(compiler[0])):
        return None
    command = [*compiler, *FLAGS, INSTRUCTIONS[lanes], f"-DLANES={lanes}"]
    try:
        return _load(command)
    except (OSError, subprocess.CalledProcessError) as error:
        reason = first_line(getattr(error, "stderr", "") or error)
        warnings.warn(f"could not compile the CPU kernels, so PyTorch's own run instead: {reason}", stacklevel=2)
        return None


def _load(command: list[str]) -> ctypes.CDLL:
    """The build is kept where PyTorch keeps code that it runs, and not among data sets, which people share."""
    sources = sorted(Path(__file__).parent.glob("*.[ch]"))
    identity = command, _output(*command, "--version"), platform.libc_ver(), [path.read_bytes() for path in sources]
    kept = Path(torch.hub.get_dir(), "divlib", f"{hashlib.sha256(repr(identity).encode()).hexdigest()[:32]}.so")
    with suppress(OSError):
        return ctypes.CDLL(str(kept))
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, kept.name)
        _output(*command, "-o", target, *(path for path in sources if path.suffix == ".c"), "-lm")
        with suppress(OSError), atomic(kept) as scratch:
            shutil.copy(target, scratch)
        return ctypes.CDLL(str(target))


def _output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, errors="replace").stdout


def call(kernels: ctypes.CDLL, name: str, *arguments: Any) -> None:
    """Call a C function with the number of threads, then tensors and structures as pointers, and numbers as longs."""
    if getattr(kernels, name)(torch.get_num_threads(), *map(_converted, arguments)):
        raise MemoryError("there is no memory left for a convolution")


def _converted(argument: Any) -> Any:
    if isinstance(argument, torch.Tensor):
        return ctypes.c_void_p(argument.data_ptr())
    if isinstance(argument, ctypes.Structure):
        return ctypes.byref(argument)
    return ctypes.c_long(argument) if isinstance(argument, int) else argument
