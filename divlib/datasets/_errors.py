"""One wording for every file that cannot be read."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Turn any failure inside the block into a one-line ValueError that names the file."""
    try:
        yield
    except Exception as error:  # decoders raise all kinds on damaged input
        cause = getattr(error, "strerror", None) or " ".join(str(error).split()) or type(error).__name__
        raise ValueError(f"cannot read {path}: {cause}") from error


def regular(path: Path) -> Path:
    """The path, unless opening it could wait for ever."""
    if path.is_fifo() or path.is_char_device():
        raise ValueError("it is a pipe or a device, not a file")
    return path
