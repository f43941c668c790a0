"""Where files live, how to write one so that it is whole or absent, and how to check one as it is read."""

import errno
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypedDict

import msgspec

_PACKAGE = Path(__file__).resolve().parent
# A wheel carries the book's sources and data inside the package; in a checkout they lie beside it.
BOOK_ROOT = _PACKAGE / "_sources" if (_PACKAGE / "_sources").is_dir() else _PACKAGE.parent


def data_folder() -> Path:
    """The folder of data sets and caches: ``DIVLIB_DATA``, or ``divlib`` in the user's cache folder."""
    if chosen := os.environ.get("DIVLIB_DATA"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "divlib"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, which replaces it once the block has succeeded.

    If the file cannot be written, the OSError names `path`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) or error.filename == str(scratch):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        with suppress(OSError):
            scratch.unlink()


class _Versioned(TypedDict):
    format: int


def parse_stored[T](text: str | bytes, schema: type[T], path: Path, kind: str, newest: int) -> T:
    """The JSON of `path` as a `schema`, or a ValueError that names the file and the fault.

    `kind` says what the file should be, and `newest` is the last format of that kind that this divlib reads.
    """
    try:
        content: Any = json.loads(text)
        version = msgspec.convert(content, _Versioned)["format"]
        if version <= newest:
            return msgspec.convert(content, schema)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged, or is not a divlib {kind} ({error})") from error
    raise ValueError(f"{path} has format {version}, and this divlib reads up to {newest}: upgrade divlib")
