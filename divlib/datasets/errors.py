"""One wording for every file that cannot be read, and warnings that are safe to print."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from divlib.text import printable


@contextmanager
def errors_naming(path: Path) -> Iterator[None]:
    """Turn any failure inside the block into a one-line ValueError that names the file."""
    try:
        yield
    except Exception as error:  # decoders raise all kinds on damaged input
        cause = getattr(error, "strerror", None) or " ".join(str(error).split()) or type(error).__name__
        raise ValueError(printable(f"cannot read {path}: {cause}")) from error


def regular_file(path: Path) -> Path:
    """The path, unless opening it could wait for ever."""
    if path.is_fifo() or path.is_char_device():
        raise ValueError("it is a pipe or a device, not a file")
    return path


def warn(message: str) -> None:
    warnings.warn(printable(message), stacklevel=3)
