"""A CSV file of paths and labels, as people and spreadsheets write it."""

import csv
import io
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from math import inf
from pathlib import Path

from divlib.datasets.errors import errors_naming, regular_file
from divlib.datasets.files.columns import NEEDS_HEADINGS, Column, assign_roles, count_roles, is_like_a_group
from divlib.datasets.files.listing import LabelledFile, Request, hint_at_groups
from divlib.datasets.files.locate import Locator
from divlib.datasets.files.naming import class_name, split_named
from divlib.datasets.files.search import names_an_image

Rows = dict[int, list[str]]  # by line number
IsPath = Callable[[str], bool]


def list_table(path: Path, request: Request) -> list[LabelledFile]:
    """Relative paths start from the table's own folder. The group is a column, or "folder" for each image's own."""
    with errors_naming(path):
        locator = Locator(path.parent)
        columns = _columns(read_lines(path), locator.is_path)
        roles = assign_roles(columns, request.group)
        files = labelled_files(roles, locator, request)
    if request.wants_hints:
        unused = [one for one in columns if one not in roles.values() and is_like_a_group(one)]
        hint_at_groups(path, files, {one.name: list(one.cells.values()) for one in unused} | _folders(files))
    return files


def labelled_files(roles: dict[str, Column], locator: Locator, request: Request) -> list[LabelledFile]:
    """One for each row of the columns that `assign_roles` found."""
    _refuse_missing_values(roles, request)
    locator = locator.holding(list(roles["path"].cells.values()))
    by_line = {line: _read_row(line, roles, locator) for line in roles["path"].cells}
    first_lines: dict[Path, int] = {}
    for line, file in by_line.items():
        first = first_lines.setdefault(file.path, line)
        if by_line[first] != file:
            raise ValueError(f"lines {first} and {line} give {file.path.name} different labels, splits or groups")
    files = list(by_line.values())
    if request.group == "folder" and "group" not in roles:
        files = _grouped_by_folder(files)
    if all(re.fullmatch(r"-?\d+(\.0+)?", file.label) for file in files):  # pandas writes 3 as 3.0
        return [file._replace(label=file.label.partition(".")[0]) for file in files]
    return files


def _grouped_by_folder(files: list[LabelledFile]) -> list[LabelledFile]:
    """A group is named by its folder's path below the root that all share, so that it is the same under any other."""
    folders = [file.path.parent.resolve().parts for file in files]
    root = os.path.commonprefix([parts[:-1] for parts in folders])  # noqa: RUF071 (of parts, not of letters)
    names = ("/".join(parts[len(root) :]) for parts in folders)
    return [file._replace(group=class_name(name)) for file, name in zip(files, names, strict=True)]


def read_lines(path: Path) -> list[str]:
    """A byte-order mark decides, or else the first encoding that fits: the second is Excel's on Western Windows."""
    from bs4 import UnicodeDammit

    text = UnicodeDammit(regular_file(path).read_bytes() or b"\n", user_encodings=["utf-8", "cp1252"])
    if text.contains_replacement_characters or not str(text.original_encoding).startswith(("utf", "cp1252")):
        raise ValueError("it is not in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    return list(io.StringIO((text.unicode_markup or "").rstrip("\x1a") + "\n", newline=""))


def read_rows(lines: list[str], delimiter: str, is_path: IsPath) -> Iterator[tuple[int, list[str]]]:
    """Numbered rows, without blank ones, comments, and empty cells at their ends.

    A quote that is left open ends with its line.
    """
    read = partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
    start = 0
    while start < len(lines):
        row = next(read([lines[start]]))
        length = 1
        if row and row[-1].endswith(("\n", "\r")):
            row = row[:-1] + row[-1].split(delimiter)
            with suppress(csv.Error):
                reader = read((lines[k] for k in range(start, len(lines))), strict=True)
                longer = next(reader)
                if not _takes_in_rows(longer, delimiter, is_path):
                    row = longer
                    length = reader.line_num
        start += length
        if cells := filled_cells(row):
            yield start, cells


def filled_cells(row: list[str]) -> list[str]:
    """Without spaces around them, and without empty ones at the end. A comment has none."""
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return [] if len(cells) == 1 and cells[0].startswith("#") else cells


def _takes_in_rows(row: list[str], delimiter: str, is_path: IsPath) -> bool:
    """Two stray quotes, as in `"blurry` and `5"`, look like one cell of many lines."""
    later = (line for cell in row for line in cell.splitlines()[1:] if delimiter in line)
    return any(is_path(piece.strip()) for line in later for piece in line.split(delimiter))


def _columns(lines: list[str], is_path: IsPath) -> list[Column]:
    """What stands below any title and heading."""
    rows = dict(read_rows(lines, delimiter_of(lines), is_path))
    start = next((line for line, cells in rows.items() if any(map(is_path, cells))), inf)
    above = [line for line, cells in islice(rows.items(), 200) if line < start and len(cells) > 1]
    known = [line for line in above if count_roles(rows[line])]
    if known:
        return columns_under(max(reversed(known), key=lambda line: count_roles(rows[line])), rows)
    if above and start in rows and len(rows[above[-1]]) == len(rows[int(start)]):
        return columns_under(above[-1], rows)
    body = {line: cells for line, cells in rows.items() if line >= start}
    if not body:
        raise ValueError(NEEDS_HEADINGS)
    width = next((len(cells) for cells in body.values() if len(cells) > 1), 1)
    return as_columns(body, [""] * width)


def columns_under(top: int, rows: Rows) -> list[Column]:
    """The heading is in line `top`, and is passed over where it comes again."""
    return as_columns({line: cells for line, cells in rows.items() if line > top and cells != rows[top]}, rows[top])


def as_columns(rows: Rows, heading: list[str]) -> list[Column]:
    if not rows:
        raise ValueError("it lists no images")
    for line, cells in rows.items():
        if len(cells) > len(heading):
            raise ValueError(
                f"line {line} has {len(cells)} cells, not {len(heading)}; put quotes around text with a separator"
            )
    return [
        Column(name, {line: cells[place] if place < len(cells) else "" for line, cells in rows.items()})
        for place, name in enumerate(heading)
    ]


def delimiter_of(lines: list[str]) -> str:
    """The right one cuts the most rows into cells, and leaves file names and headings whole."""

    def plausibility(delimiter: str) -> int:
        sample = [cells for _, cells in islice(read_rows(lines, delimiter, names_an_image), 200) if len(cells) > 1]
        with_an_image = [cells for cells in sample if any(map(names_an_image, cells))]
        return len(sample) + len(with_an_image) + sum(map(count_roles, sample))

    return max(",;\t|", key=plausibility)


def _refuse_missing_values(roles: dict[str, Column], request: Request) -> None:
    for role, column in roles.items():
        for line, cell in column.cells.items():
            if not cell:
                raise ValueError(f"line {line} has no {role}{_under(column)}")
            if role in ("label", "group") and request.marks_missing(cell):
                raise ValueError(
                    f"line {line} has no {role}: {cell!r} marks a missing value; fill it in or remove the row, "
                    "or if it is a real name, spell it out"
                )


def _read_row(line: int, roles: dict[str, Column], locator: Locator) -> LabelledFile:
    values = {role: column.cells[line] for role, column in roles.items()}
    split = split_named(values.get("split", "train"))
    if not split:
        where = _under(roles["split"])
        raise ValueError(
            f"line {line} has the split {values['split']!r}{where}, which is not train, validation or test"
        )
    file = locator.find(values["path"])
    if not file:
        raise ValueError(f"line {line} names {values['path']!r}, which is no file (paths start from {locator.folder})")
    return LabelledFile(file, class_name(values["label"]), split, class_name(values.get("group", "")))


def _under(column: Column) -> str:
    return f" under {column.name!r}" if column.name else ""


def _folders(files: list[LabelledFile]) -> dict[str, list[str]]:
    """The images' folders, if there are more of them than classes and splits account for."""
    folders = [str(file.path.parent) for file in files]
    return {"folder": folders} if len(set(folders)) > len({(file.label, file.split) for file in files}) else {}
