"""Which fast paths work on this GPU, by the classes of tests/training/test_cuda.py."""

import os
from collections.abc import Collection

from benchmarks.steps import Steps

PATHS = ("streams", "batched", "graph", "bf16")  # in the order in which they are given up
SECONDS = 180  # after which a test is taken to hang


def working_paths(steps: Steps) -> list[str]:
    """Raises a ValueError if the plain path fails, or if the time ends before the answer is known."""

    def passing(*names: str) -> list[str]:
        pytest = "pytest", "-q", "-x", "--tb=short", "--disable-warnings", "-p", "no:cacheprovider"
        passed = steps.run([(*pytest, f"tests/training/test_cuda.py::Test{name.title()}") for name in names], SECONDS)
        if steps.left() <= 0:
            raise ValueError("the time ended before the CUDA tests did, so no record was made")
        return [name for name, success in zip(names, passed, strict=True) if success]

    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # the host's plugins only take time
    paths = passing("plain", *(path for path in PATHS if os.environ.get(_variable(path)) != "0"))
    if "plain" in paths:
        paths.remove("plain")
        for first in range(len(paths) + 1):
            use_only(paths[first:])
            if passing("together"):
                return paths[first:]
    raise ValueError("the plain path failed its CUDA tests, so no record was made")


def use_only(paths: Collection[str]) -> None:
    """Set the variables that `divlib.Speed` reads, for the commands that follow."""
    for path in PATHS:
        if path not in paths:
            os.environ[_variable(path)] = "0"
        elif path == "streams":  # the others are on unless they are switched off
            os.environ.setdefault(_variable(path), "1")


def _variable(path: str) -> str:
    return f"DIVLIB_{path.upper()}"
