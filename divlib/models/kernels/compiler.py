"""Compiling the C sources beside this file. It takes about a second, so each process does it for itself."""

import ctypes
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import warnings
from functools import cache
from pathlib import Path

import torch

FLAGS = ("-O2", "-mavx2", "-mfma", "-ffp-contract=fast", "-fopenmp", "-fPIC", "-shared")


def available() -> bool:
    """Whether the kernels are wanted and can run here."""
    return os.environ.get("DIVLIB_KERNELS") != "0" and library() is not None


@cache
def library() -> ctypes.CDLL | None:
    """None on other systems, and where there is no compiler; None with a warning if the compiler fails."""
    compiler = shlex.split(os.environ.get("CC") or "cc")
    suitable = sys.platform == "linux" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    if not (suitable and compiler and shutil.which(compiler[0])):
        return None
    try:
        with tempfile.TemporaryDirectory() as folder:
            sources, target = sorted(Path(__file__).parent.glob("*.c")), Path(folder) / "kernels.so"
            subprocess.run([*compiler, *FLAGS, *sources, "-o", target], check=True, capture_output=True, text=True)
            return ctypes.CDLL(str(target))
    except (OSError, subprocess.CalledProcessError) as error:
        reason = (getattr(error, "stderr", "") or str(error)).strip().partition("\n")[0]
        warnings.warn(f"could not compile the CPU kernels, so PyTorch's own run instead: {reason}", stacklevel=2)
        return None
