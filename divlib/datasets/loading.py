"""One way in for every data set."""

from pathlib import Path

from divlib.datasets.builtin import load_builtin
from divlib.datasets.splits import Dataset


def load_dataset(name_or_path: str | Path, *, subset: str = "full") -> Dataset:
    """A built-in data set, downloaded on first use."""
    return load_builtin(str(name_or_path), subset)
