"""The files that commands write appear whole or not at all, and replace only their own kind."""

import hashlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from divlib.files import atomic


def check_replaceable(file: Path, is_ours: Callable[[Path], bool], kind: str) -> None:
    if not file.exists() or (file.is_file() and not file.stat().st_size):
        return
    if not (file.is_file() and is_ours(file)):
        raise ValueError(f"{file} holds something other than {kind}: choose another name, or delete it")


def is_stdout(file: Path | None) -> bool:
    return str(file) in ("-", "/dev/stdout")


@contextmanager
def text_output(file: Path | None, is_ours: Callable[[Path], bool], kind: str) -> Iterator[TextIO]:
    if file is None or is_stdout(file):
        yield sys.stdout
        return
    check_replaceable(file, is_ours, kind)
    with atomic(file) as scratch, scratch.open("w", encoding="utf-8", newline="") as stream:
        yield stream


@contextmanager
def editable_output(file: Path | None, kind: str) -> Iterator[TextIO]:
    """For what people correct in place. A hidden checksum beside the file tells whether they have."""
    with text_output(file, _is_unedited, f"unedited {kind}") as stream:
        yield stream
    if file and not is_stdout(file):
        _checksum_path(file).write_bytes(_checksum(file))


def _is_unedited(file: Path) -> bool:
    return _checksum_path(file).is_file() and _checksum_path(file).read_bytes() == _checksum(file)


def _checksum_path(file: Path) -> Path:
    return file.with_name(f".{file.name}.sha256")


def _checksum(file: Path) -> bytes:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest().encode()
