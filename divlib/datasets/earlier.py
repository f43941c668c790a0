"""How earlier releases read and split the user's data. A model is only fairly tested on the split that it was trained
with, so none of this may change. The formats are those of run.json."""

import csv
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from math import inf
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from divlib.datasets import decoding
from divlib.datasets.decoding import Decoded, pillow
from divlib.datasets.decoding.decoded import from_bands
from divlib.datasets.errors import errors_naming
from divlib.datasets.files import folders, manifest, search
from divlib.datasets.files.columns import HEADINGS, NEEDS_HEADINGS, Column
from divlib.datasets.files.contents import TODAY
from divlib.datasets.files.listing import Conventions, LabelledFile, Request
from divlib.datasets.files.locate import Locator
from divlib.datasets.files.naming import matches, split_named, squeezed
from divlib.datasets.holdout import canonical_order
from divlib.datasets.ranges import RELEASED, Reading, peaks_of, to_uint8

# The arguments of `load_dataset` that give each way of loading, the newest first.
WAYS_TO_LOAD: tuple[dict[str, Any], ...] = ({}, {"legacy": True}, {"reading": RELEASED})
_FORMATS = ("JPEG", "PNG", "TIFF", *pillow.FORMATS)


def conventions_for(reading: Reading | None, legacy: bool = False) -> Conventions:
    if reading == RELEASED:
        return FORMAT_1
    return FORMAT_2 if legacy else TODAY


# Both formats took the first column with a fitting heading, and let an open quote swallow the rows after it.


def _list_table(path: Path, request: Request) -> list[LabelledFile]:
    with errors_naming(path):
        locator = Locator(path.parent)
        roles = _roles(_rows(manifest.read_lines(path)), locator, request.group)
        if request.group not in (None, "folder") and "group" not in roles:
            raise ValueError(f"it has no column {request.group!r}")
        return manifest.labelled_files(roles, locator, request)


def _rows(lines: list[str]) -> manifest.Rows:
    reader = csv.reader(lines, delimiter=manifest.delimiter_of(lines), skipinitialspace=True)
    numbered = ((reader.line_num, manifest.filled_cells(row)) for row in reader)
    return {line: cells for line, cells in numbered if cells}


def _roles(rows: manifest.Rows, locator: Locator, group: str | None) -> dict[str, Column]:
    start = next((line for line, cells in rows.items() if any(map(locator.is_path, cells))), inf)
    for top in reversed([line for line in rows if line < start]):
        if places := _places_by_heading(rows[top], group):
            columns = manifest.columns_under(top, rows)
            return {role: columns[place] for role, place in places.items()}
    body = {line: cells for line, cells in rows.items() if line >= start}
    for cells in body.values():
        if places := _places_by_content(cells):
            columns = manifest.as_columns(body, [""] * len(cells))
            return {role: columns[place] for role, place in places.items()}
    raise ValueError(NEEDS_HEADINGS)


def _places_by_heading(cells: list[str], group: str | None) -> dict[str, int]:
    groups = [place for place, cell in enumerate(cells) if group and cell and squeezed(cell) == squeezed(group)]
    places = {"group": groups[0]} if groups else {}
    for role, patterns in HEADINGS.items():
        if fitting := [place for pattern in patterns for place, cell in enumerate(cells) if matches(pattern, cell)]:
            places[role] = fitting[0]
    others = [place for place, cell in enumerate(cells) if cell and place not in places.values()]
    missing = {"path", "label"} - set(places)
    if len(missing) == len(others) == 1:
        return places | {missing.pop(): others[0]}
    return {} if missing else places


def _places_by_content(cells: list[str]) -> dict[str, int]:
    paths = [place for place, cell in enumerate(cells) if search.names_an_image(cell)]
    splits = [place for place, cell in enumerate(cells) if split_named(cell)][-1:] if len(cells) == 3 else []
    labels = [place for place in range(len(cells)) if place not in paths + splits]
    if len(paths) != 1 or len(labels) != 1:
        return {}
    return dict(zip(("path", "label", "split"), paths + labels + splits, strict=False))


# Both took any folder that is named like a split and has subfolders for one. Format 1 followed every link but a loop.


def _list_folder(
    subfolders: Callable[[Path], list[Path]], images_under: folders.Search, root: Path, request: Request
) -> list[LabelledFile]:
    splits = folders.named_as_splits(subfolders(root))
    if not splits or (len(splits) < len(subfolders(root)) and not any(map(subfolders, splits))):
        splits = {root: "train"}
    return folders.labelled_files(splits, {folder: subfolders(folder) for folder in splits}, images_under)


def _all_subfolders(folder: Path) -> list[Path]:
    return [path for path in search.entries(folder) if path.is_dir()]


def _all_images_under(folder: Path, searched: Iterable[Path], above: tuple[Path, ...] = ()) -> Iterator[Path]:
    if folder.resolve() in above:
        return
    for path in search.entries(folder):
        if path.is_dir():
            yield from _all_images_under(path, searched, (*above, folder.resolve()))
        elif path.suffix.lower() in search.IMAGE_SUFFIXES or (path.is_file() and _opens_in_pillow(path)):
            yield path


def _opens_in_pillow(path: Path) -> bool:
    with suppress(Exception), pillow.opened(path, _FORMATS):
        return True
    return False


# Both read TIFF with Pillow and OpenCV, which misread some extra samples and planes. Format 1 took all deep integers
# for 16-bit.


def _decode_format_2(path: Path) -> Decoded:
    if not _is_tiff(path):
        return decoding.decode(path)
    from divlib.datasets.decoding import tiff

    with errors_naming(path), tiff.first_page(path) as page:
        decoded = _tiff_from_pillow(path, page) or _tiff_from_opencv(path)
        return decoded._replace(inverted=page.bitspersample > 8 and tiff.colours_of(page) == 0)


def _decode_format_1(path: Path) -> Decoded:
    if not (_is_tiff(path) and _opens_in_pillow(path)):
        decoded = decoding.decode(path)
        if _is_tiff(path) or (decoded.values.dtype == np.uint8 and decoded.alpha is None):
            return decoded
    with errors_naming(path):
        decoded = _decode_with_pillow(path)
        if decoded.values.dtype == np.uint8:
            return decoded
        is_integer = "integers" in peaks_of(decoded.values)
        return Decoded(to_uint8(decoded.values, 65535) if is_integer else decoded.values)


def _is_tiff(path: Path) -> bool:
    with errors_naming(path):
        return decoding.format_of(path) == "tiff"


def _tiff_from_pillow(path: Path, page: Any) -> Decoded | None:
    """None for what Pillow 12 could not read, for most 16-bit colour, and for the big-endian values that it garbles."""
    if page.photometric == 1 and page.extrasamples == (1,):  # premultiplied grey
        return None
    is_compressed = page.compression != 1
    with suppress(Exception), pillow.opened(path, _FORMATS) as image:
        is_garbled = image.mode in ("I", "F") and is_compressed and page.parent.byteorder == ">"
        is_deep_colour = image.mode in ("RGB", "RGBA") and page.bitspersample == 16
        is_beyond_opencv = is_compressed and page.planarconfig == 2
        if not is_garbled and (is_beyond_opencv or not is_deep_colour):
            return pillow.decode_opened(image)
    return None


def _tiff_from_opencv(path: Path) -> Decoded:
    bands = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if bands is None:
        raise NotImplementedError  # `first_page` words it
    bands = np.atleast_3d(bands)
    return from_bands(np.dstack([bands[..., 2::-1], bands[..., 3:]]))  # from BGR


def _decode_with_pillow(path: Path) -> Decoded:
    with pillow.opened(path, (*_FORMATS, "HEIF")) as image:
        is_shallow_grey = image.format == "PNG" and image.tile[0][3] in ("L;2", "L;4")
        if is_shallow_grey and image.info.get("transparency"):  # in those, Pillow then let only black be transparent
            del image.info["transparency"]
        return pillow.decode_opened(image)


FORMAT_2 = Conventions(
    name="format 2",
    list_folder=partial(_list_folder, folders.subfolders, search.images_under),
    list_table=_list_table,
    knows_missing=False,
    decode=_decode_format_2,
    inseparable=lambda labels, ranks, copies: ranks,  # identical images, but not near copies
)
FORMAT_1 = FORMAT_2._replace(
    name="format 1",
    list_folder=partial(_list_folder, _all_subfolders, _all_images_under),
    decode=_decode_format_1,
    inseparable=lambda labels, ranks, copies: canonical_order(ranks, labels).argsort(),  # none
)
