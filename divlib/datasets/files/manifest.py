"""A CSV file of paths and labels, as people and spreadsheets write it."""

import codecs
import csv
import io
import re
from itertools import islice
from math import inf
from pathlib import Path, PureWindowsPath

from divlib.datasets._reading import reading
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
_Rows = dict[int, list[str]]  # by line number


def list_table(path: Path) -> list[LabelledFile]:
    """Relative paths start from the table's own folder."""
    with reading(path):
        locator = Locator(path.parent)
        rows, columns, width = _parse(_decode(path.read_bytes()), locator)
        if not rows:
            raise ValueError("it lists no images")
        files = {line: _read_row(line, cells, columns, width, locator) for line, cells in rows.items()}
        if all(split_named(file.label) for file in files.values()):
            raise ValueError("it has splits but no labels; add a column headed 'label'")
        first_lines: dict[Path, int] = {}
        for line, file in files.items():
            if files[first := first_lines.setdefault(file.path, line)] != file:
                raise ValueError(f"lines {first} and {line} give {file.path.name} different labels or splits")
    if all(re.fullmatch(r"-?\d+(\.0+)?", file.label) for file in files.values()):  # pandas writes 3 as 3.0
        return [file._replace(label=file.label.partition(".")[0]) for file in files.values()]
    return list(files.values())


def _decode(raw: bytes) -> str:
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252")  # what Excel writes on Western Windows


def _parse(text: str, locator: Locator) -> tuple[_Rows, dict[str, int], int]:
    """The rows below any title and heading, which column is which, and the number of columns."""
    rows = max((_rows(text, delimiter) for delimiter in ",;\t|"), key=_plausibility)
    start = next((k for k, cells in rows.items() if any(_names_an_image(c) or locator.find(c) for c in cells)), inf)
    for line in reversed([k for k in rows if k < start]):
        if columns := _columns_by_heading(heading := rows[line]):
            return {k: cells for k, cells in rows.items() if k > line and cells != heading}, columns, len(heading)
    body = {k: cells for k, cells in rows.items() if k >= start}
    for cells in body.values():
        if columns := _columns_by_content(cells):
            return body, columns, len(cells)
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


def _columns_by_heading(cells: list[str]) -> dict[str, int]:
    columns: dict[str, int] = {}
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


def _read_row(line: int, cells: list[str], columns: dict[str, int], width: int, locator: Locator) -> LabelledFile:
    if len(cells) > width:
        raise ValueError(f"line {line} has {len(cells)} cells, not {width}; put quotes around text with a separator")
    values = {role: cells[k] if k < len(cells) else "" for role, k in columns.items()}
    for role, value in values.items():
        if not value:
            raise ValueError(f"line {line} has no {role}")
    if not (split := split_named(values.get("split", "train"))):
        raise ValueError(f"line {line} has the split {values['split']!r}, which is not train, validation or test")
    if not (file := locator.find(values["path"])):
        raise ValueError(f"line {line} names {values['path']!r}, which is no file (paths start from {locator.folder})")
    return LabelledFile(file, class_name(values["label"]), split)
