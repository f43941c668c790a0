"""A CSV file's text as rows of cells."""

import csv
import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from divlib.datasets.errors import regular_file

Rows = dict[int, list[str]]  # by line number
IsPath = Callable[[str], object]


def read_lines(path: Path) -> list[str]:
    """A byte-order mark decides, or else the first encoding that fits: the second is Excel's on Western Windows."""
    from bs4 import UnicodeDammit

    text = UnicodeDammit(regular_file(path).read_bytes() or b"\n", user_encodings=["utf-8", "cp1252"])
    if text.contains_replacement_characters or not str(text.original_encoding).startswith(("utf", "cp1252")):
        raise ValueError("it is not in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    return list(io.StringIO((text.unicode_markup or "").rstrip("\x1a") + "\n", newline=""))


def read_rows(lines: list[str], delimiter: str, is_path: IsPath, legacy: bool) -> Iterator[tuple[int, list[str]]]:
    """Numbered rows, without blank ones, comments, and empty cells at their ends.

    A quote that is left open ends with its line, but with `legacy` it takes in the rows that follow.
    """
    read, start = partial(csv.reader, delimiter=delimiter, skipinitialspace=True), 0
    while start < len(lines):
        row, length = next(read([lines[start]])), 1
        if row and row[-1].endswith(("\n", "\r")):
            row = row[:-1] + row[-1].split(delimiter)
            with suppress(csv.Error):
                reader = read((lines[k] for k in range(start, len(lines))), strict=not legacy)
                longer = next(reader)
                if legacy or not _takes_in_rows(longer, delimiter, is_path):
                    row, length = longer, reader.line_num
        start += length
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells and not (cells[0].startswith("#") and len(cells) == 1):
            yield start, cells


def _takes_in_rows(row: list[str], delimiter: str, is_path: IsPath) -> bool:
    """Two stray quotes, as in `"blurry` and `5"`, look like one cell of many lines."""
    later = (line for cell in row for line in cell.splitlines()[1:] if delimiter in line)
    return any(is_path(piece.strip()) for line in later for piece in line.split(delimiter))
