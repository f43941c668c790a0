"""A CSV file of paths and labels, as people and spreadsheets write it."""

import csv
import io
import re
import shlex
import warnings
from itertools import islice
from math import inf
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from divlib._names import check_name
from divlib.datasets._errors import blaming, regular
from divlib.datasets.files.folders import LabelledFile
from divlib.datasets.files.locate import Locator
from divlib.datasets.files.naming import class_name, split_named, squeezed
from divlib.datasets.files.search import IMAGE_SUFFIXES

# Patterns for each column's heading; where a file has several, the earlier pattern wins.
_HEADINGS = {
    "path": ("(image|img|file|full|relative|rel)?paths?", "(image|img)?file(name)?s?|fname", "(image|img)(name|id|s)?"),
    "label": ("labels?", "(class|label|category)(name|label)|class(es)?|category", "(class|label)id|targets?|y"),
    "split": ("split|subset|set|partition|phase|usage",),
}
_GROUP_HEADING = (
    "(patient|subject|participant|person|user|writer|animal|object|item|product|case|study|series|session|visit|exam"
    "|lesion|specimen|slide|video|clip|scene|track|group|individual)s?(name|code|key|no|nr|num|number)?|mrn|.*(?<!val)id"
)
_Rows = dict[int, list[str]]  # by line number


class _Table(NamedTuple):
    rows: _Rows  # those below any title and heading
    columns: dict[str, int]  # which column has which role
    heading: list[str]  # of empty names, where the file has none


def list_table(path: Path, group: str | None = None, hint: bool = False) -> list[LabelledFile]:
    """Relative paths start from the table's own folder.

    `group` is a column's heading, or "folder" for each image's own. Without one, `hint` warns of a likely column.
    """
    with blaming(path):
        locator = Locator(path.parent)
        table = _parse(_text(path), locator, group)
        if group not in (None, "folder") and "group" not in table.columns:
            if not any(table.heading):
                raise ValueError(f"it needs columns headed 'path', 'label' and {group!r}")
            check_name("column", group, filter(None, table.heading))
        if not table.rows:
            raise ValueError("it lists no images")
        files = {line: _read_row(line, table, locator, by_folder=group == "folder") for line in table.rows}
        if all(split_named(file.label) for file in files.values()):
            raise ValueError("it has splits but no labels; add a column headed 'label'")
        first_lines: dict[Path, int] = {}
        for line, file in files.items():
            if files[first := first_lines.setdefault(file.path, line)] != file:
                raise ValueError(f"lines {first} and {line} give {file.path.name} different labels, splits or groups")
    if hint and group is None:
        _hint_at_groups(path, table)
    if all(re.fullmatch(r"-?\d+(\.0+)?", file.label) for file in files.values()):  # pandas writes 3 as 3.0
        return [file._replace(label=file.label.partition(".")[0]) for file in files.values()]
    return list(files.values())


def _text(path: Path) -> str:
    """A byte-order mark decides, or else the first encoding that fits: the second is Excel's on Western Windows."""
    from bs4 import UnicodeDammit

    text = UnicodeDammit(regular(path).read_bytes() or b"\n", user_encodings=["utf-8", "cp1252"])
    if text.contains_replacement_characters or not str(text.original_encoding).startswith(("utf", "cp1252")):
        raise ValueError("it is not in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    return text.unicode_markup or ""


def _hint_at_groups(path: Path, table: _Table) -> None:
    """A column is likely if it is named like an id, repeats some values, and does more than restate the label."""
    for k, name in enumerate(table.heading):
        if k not in table.columns.values() and re.fullmatch(_GROUP_HEADING, squeezed(name)):
            pairs = [(row[k], row[table.columns["label"]]) for row in table.rows.values() if any(row[k : k + 1])]
            count, labels = len(dict(pairs)), {label for _, label in pairs}
            if 1 < count < len(pairs) and len(set(pairs)) > len(labels):
                warnings.warn(
                    f"{path} has {count:,} values of {name!r} for {len(pairs):,} images. If those are patients or "
                    f"objects, scores will look too good unless each stays in one split: pass group={name!r}, "
                    f"or --group {shlex.quote(name)}",
                    stacklevel=2,
                )
                return


def _parse(text: str, locator: Locator, group: str | None) -> _Table:
    rows = max((_rows(text, delimiter) for delimiter in ",;\t|"), key=_plausibility)
    start = next((k for k, cells in rows.items() if any(_names_an_image(c) or locator.find(c) for c in cells)), inf)
    for line in reversed([k for k in rows if k < start]):
        if columns := _columns_by_heading(heading := rows[line], group):
            return _Table({k: cells for k, cells in rows.items() if k > line and cells != heading}, columns, heading)
    body = {k: cells for k, cells in rows.items() if k >= start}
    for cells in body.values():
        if columns := _columns_by_content(cells):
            return _Table(body, columns, [""] * len(cells))
    raise ValueError("it needs a column of paths and a column of labels; head them 'path' and 'label'")


def _plausibility(rows: _Rows) -> int:
    """The right delimiter cuts the most rows into cells, and leaves file names and headings whole."""
    sample = [cells for cells in islice(rows.values(), 200) if len(cells) > 1]
    return sum(1 + any(map(_names_an_image, cells)) + len(_columns_by_heading(cells)) for cells in sample)


def _rows(text: str, delimiter: str) -> _Rows:
    """Without blank rows, comments, and empty cells at the end of a row."""
    reader = csv.reader(io.StringIO(text.rstrip("\x1a"), newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = {}
    for row in reader:
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells and not (cells[0].startswith("#") and len(cells) == 1):
            rows[reader.line_num] = cells
    return rows


def _columns_by_heading(cells: list[str], group: str | None = None) -> dict[str, int]:
    named = [k for k, cell in enumerate(cells) if group and cell and squeezed(cell) == squeezed(group)]
    columns = {"group": named[0]} if named else {}
    for role, patterns in _HEADINGS.items():
        matches = [k for pattern in patterns for k, cell in enumerate(cells) if re.fullmatch(pattern, squeezed(cell))]
        if matches:
            columns[role] = matches[0]
    others = [k for k, cell in enumerate(cells) if cell and k not in columns.values()]
    missing = {"path", "label"} - set(columns)
    if len(missing) == len(others) == 1:
        return columns | {missing.pop(): others[0]}
    return {} if missing else columns


def _columns_by_content(cells: list[str]) -> dict[str, int]:
    """Without a known heading, a row must be a path, a label and perhaps a split, in any order."""
    paths = [k for k, cell in enumerate(cells) if _names_an_image(cell)]
    splits = [k for k, cell in enumerate(cells) if split_named(cell)][-1:] if len(cells) == 3 else []
    labels = [k for k in range(len(cells)) if k not in paths + splits]
    if len(paths) != 1 or len(labels) != 1:
        return {}
    return dict(zip(("path", "label", "split"), paths + labels + splits, strict=False))


def _names_an_image(cell: str) -> bool:
    return PureWindowsPath(cell).suffix.lower() in IMAGE_SUFFIXES


def _read_row(line: int, table: _Table, locator: Locator, by_folder: bool) -> LabelledFile:
    cells, width = table.rows[line], len(table.heading)
    if len(cells) > width:
        raise ValueError(f"line {line} has {len(cells)} cells, not {width}; put quotes around text with a separator")
    values = {role: cells[k] if k < len(cells) else "" for role, k in table.columns.items()}
    for role, value in values.items():
        if not value:
            raise ValueError(f"line {line} has no {role}")
    if not (split := split_named(values.get("split", "train"))):
        raise ValueError(f"line {line} has the split {values['split']!r}, which is not train, validation or test")
    if not (file := locator.find(values["path"])):
        raise ValueError(f"line {line} names {values['path']!r}, which is no file (paths start from {locator.folder})")
    group = values.get("group", str(file.parent.resolve()) if by_folder else "")
    return LabelledFile(file, class_name(values["label"]), split, class_name(group))
