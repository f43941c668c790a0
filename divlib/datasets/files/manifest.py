"""A CSV file of paths and labels, as people and spreadsheets write it."""

import re
from collections.abc import Collection
from itertools import islice
from math import inf
from pathlib import Path

from divlib.datasets.errors import errors_naming
from divlib.datasets.files.columns import Column, assign_roles, count_roles, is_like_a_group, names_an_image
from divlib.datasets.files.listing import LabelledFile, Request, hint_at_groups
from divlib.datasets.files.locate import Locator
from divlib.datasets.files.naming import class_name, is_missing, split_named
from divlib.datasets.files.rows import IsPath, Rows, read_lines, read_rows


def list_table(path: Path, request: Request) -> list[LabelledFile]:
    """Relative paths start from the table's own folder. The group is a column, or "folder" for each image's own."""
    with errors_naming(path):
        locator = Locator(path.parent)
        columns = _columns(read_lines(path), lambda cell: names_an_image(cell) or locator.find(cell), request.legacy)
        roles = assign_roles(columns, request.group, request.legacy)
        _check_filled(roles, request)
        locator = locator.holding(list(roles["path"].cells.values()))
        files = {line: _read_row(line, roles, locator, request.group == "folder") for line in roles["path"].cells}
        first_lines: dict[Path, int] = {}
        for line, file in files.items():
            if files[first := first_lines.setdefault(file.path, line)] != file:
                raise ValueError(f"lines {first} and {line} give {file.path.name} different labels, splits or groups")
    listed = list(files.values())
    if request.wants_hints:
        unused = [one for one in columns if one not in roles.values() and is_like_a_group(one)]
        hint_at_groups(path, listed, {one.name: list(one.cells.values()) for one in unused} | _folders(listed))
    if all(re.fullmatch(r"-?\d+(\.0+)?", file.label) for file in listed):  # pandas writes 3 as 3.0
        return [file._replace(label=file.label.partition(".")[0]) for file in listed]
    return listed


def _columns(lines: list[str], is_path: IsPath, legacy: bool) -> list[Column]:
    """What stands below any title and heading."""
    delimiter = max(",;\t|", key=lambda delimiter: _plausibility(lines, delimiter, legacy))
    rows = dict(read_rows(lines, delimiter, is_path, legacy))
    start = next((line for line, cells in rows.items() if any(map(is_path, cells))), inf)
    above = [line for line, cells in islice(rows.items(), 200) if line < start and len(cells) > 1]
    known = [line for line in above if count_roles(rows[line])]
    if known:
        top = max(reversed(known), key=lambda line: count_roles(rows[line]))
    elif above and start in rows and len(rows[above[-1]]) == len(rows[int(start)]):
        top = above[-1]
    else:
        body = {line: cells for line, cells in rows.items() if line >= start}
        if not body:
            raise ValueError("it needs a column of paths and a column of labels; head them 'path' and 'label'")
        return _cut(body, [""] * next((len(cells) for cells in body.values() if len(cells) > 1), 1))
    return _cut({line: cells for line, cells in rows.items() if line > top and cells != rows[top]}, rows[top])


def _cut(rows: Rows, heading: list[str]) -> list[Column]:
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


def _plausibility(lines: list[str], delimiter: str, legacy: bool) -> int:
    """The right delimiter cuts the most rows into cells, and leaves file names and headings whole."""
    sample = [cells for _, cells in islice(read_rows(lines, delimiter, names_an_image, legacy), 200) if len(cells) > 1]
    return sum(1 + any(map(names_an_image, cells)) + count_roles(cells) for cells in sample)


def _check_filled(roles: dict[str, Column], request: Request) -> None:
    for role, column in roles.items():
        marks: Collection[str] = ()
        if role in ("label", "group") and not request.legacy:
            marks = set(filter(is_missing, column.values)) - set(request.classes)
        for line, cell in column.cells.items():
            if not cell:
                raise ValueError(f"line {line} has no {role}{_under(column)}")
            if cell in marks:
                raise ValueError(
                    f"line {line} has no {role}: {cell!r} marks a missing value; fill it in or remove the row, "
                    "or if it is a real name, spell it out"
                )


def _read_row(line: int, roles: dict[str, Column], locator: Locator, by_folder: bool) -> LabelledFile:
    values = {role: column.cells[line] for role, column in roles.items()}
    if not (split := split_named(values.get("split", "train"))):
        where = _under(roles["split"])
        raise ValueError(
            f"line {line} has the split {values['split']!r}{where}, which is not train, validation or test"
        )
    if not (file := locator.find(values["path"])):
        raise ValueError(f"line {line} names {values['path']!r}, which is no file (paths start from {locator.folder})")
    group = values.get("group", str(file.parent.resolve()) if by_folder else "")
    return LabelledFile(file, class_name(values["label"]), split, class_name(group))


def _under(column: Column) -> str:
    return f" under {column.name!r}" if column.name else ""


def _folders(files: list[LabelledFile]) -> dict[str, list[str]]:
    """The images' folders, if there are more of them than classes and splits account for."""
    folders = [str(file.path.parent) for file in files]
    return {"folder": folders} if len(set(folders)) > len({(file.label, file.split) for file in files}) else {}
