"""The files that commands write appear whole or not at all, and replace only their own kind."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from divlib.files import atomic


def check_replaceable(file: Path, is_ours: Callable[[Path], bool], kind: str) -> None:
    if file.exists() and not (file.is_file() and (not file.stat().st_size or is_ours(file))):
        raise ValueError(f"{file} holds something other than {kind}, or more: choose another name, or delete it")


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
