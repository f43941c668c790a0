"""What a folder, a CSV file or an .npz holds: first its labels, and on request its pixels."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Console
from rich.progress import track
from torch import Tensor

from divlib.datasets.arrays import as_images
from divlib.datasets.cache import cached_list, files_key, stack_images
from divlib.datasets.decoding import decode
from divlib.datasets.errors import errors_naming
from divlib.datasets.files.folders import list_folder
from divlib.datasets.files.listing import Conventions, LabelledFile, Request
from divlib.datasets.files.manifest import list_table
from divlib.datasets.files.npz import Part, read_npz
from divlib.datasets.images import fit_picture, has_colour, read_picture, reshape_images, survey
from divlib.datasets.ranges import Reading, peaks_of, settle, warn_of_black
from divlib.datasets.shapes import usual_size

_COPIES = 3  # on disk: as decoded, in content order, and once more when a validation split is held out
TODAY = Conventions(
    name="today",
    list_folder=list_folder,
    list_table=list_table,
    knows_missing=True,
    decode=decode,
    inseparable=lambda labels, ranks, copies: copies,
)


class Pixels(NamedTuple):
    images: Tensor
    reading: Reading
    key: str  # identifies the images, so that only the first load hashes them


class Contents(NamedTuple):
    """One entry for each image, but no `paths` for arrays. An image in no group has the group ""."""

    labels: Sequence[str]
    splits: Sequence[str]
    groups: Sequence[str]
    paths: tuple[Path, ...]
    pixels: Callable[[], Pixels]


def list_contents(path: Path, request: Request) -> Contents:
    if path.is_dir():
        if request.group not in (None, "folder"):
            raise ValueError(
                f"{path} is a folder, so it has no column {request.group!r}; the group 'folder' means its subfolders"
            )
        return _of_files(request.conventions.list_folder(path, request), request)
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return _of_files(request.conventions.list_table(path, request), request)
    if path.suffix.lower() == ".npz":
        return _of_npz(path, request)
    raise ValueError(f"{path} is not a folder of class folders, a .csv of paths and labels, or an .npz")


def _of_npz(path: Path, request: Request) -> Contents:
    parts = read_npz(path, request.group)
    rows = [(*row, name) for name, part in parts.items() for row in zip(part.labels, part.groups, strict=True)]
    labels, groups, splits = zip(*rows, strict=True)
    if missing := set(filter(request.marks_missing, {*labels, *groups})):
        raise ValueError(f"{path} has the label or group {min(missing)!r}, which marks a missing value")
    return Contents(labels, splits, groups, (), partial(_converted, path, parts, request))


def _of_files(files: list[LabelledFile], request: Request) -> Contents:
    paths, labels, splits, groups = zip(*files, strict=True)
    return Contents(labels, splits, groups, paths, partial(_decoded, paths, request))


def _decoded(paths: Sequence[Path], request: Request) -> Pixels:
    key = f"{files_key(paths)} {request.conventions.name}"
    channels, size, reading, peaks = cached_list(
        f"{key} {request.max_side} {request.reading}", lambda: _surveyed(paths, request)
    )
    warn_of_black(dict(zip(paths, peaks, strict=True)), reading)
    height, width = request.size or size
    shape = (request.channels or channels, height, width)
    key = f"{key} {reading}"
    pictures = (read_picture(path, reading, request.conventions.decode) for path in _with_progress(paths, "Decoding"))
    fitted = (fit_picture(picture, shape) for picture in pictures)
    images = stack_images(fitted, (len(paths), *shape), lambda: key, keep=True, copies=_COPIES)
    return Pixels(images, reading, key)


def _surveyed(paths: Sequence[Path], request: Request) -> list[Any]:
    """Reading every header also finds most unreadable files before the slow decoding starts."""
    surveys = (survey(path, request.conventions.decode) for path in _with_progress(paths, "Checking"))
    sizes, may_have_colour, peaks = zip(*surveys, strict=True)
    highest = [found.get("floats", 0) for found in peaks]  # only floats can overshoot
    with errors_naming(paths[highest.index(max(highest))]):
        reading = settle(peaks, request.reading)
    pictures = (read_picture(path, reading, request.conventions.decode) for path in compress(paths, may_have_colour))
    return [3 if any(map(has_colour, pictures)) else 1, usual_size(sizes, request.max_side), reading, peaks]


def _converted(path: Path, parts: dict[str, Part], request: Request) -> Pixels:
    with errors_naming(path):
        peaks = {f"the {name} split of {path}": peaks_of(part.images) for name, part in parts.items()}
        reading = settle(peaks.values(), request.reading)
        batches = [batch for part in parts.values() for batch in as_images(part.images, reading).split(64)]
    warn_of_black(peaks, reading)
    height, width = request.size or usual_size([(one.shape[2], one.shape[3]) for one in batches], request.max_side)
    channels = request.channels or (3 if any((batch != batch[:, :1]).any() for batch in batches) else 1)
    shape = (channels, height, width)
    key = f"{files_key([path])} {reading}"
    reshaped = (reshape_images(batch, shape) for batch in batches)
    return Pixels(stack_images(reshaped, (sum(map(len, batches)), *shape), lambda: key, copies=_COPIES), reading, key)


def _with_progress(paths: Sequence[Path], doing: str) -> Iterator[Path]:
    """The paths, behind a progress bar that appears only once they are used, and only in a terminal."""
    console = Console(stderr=True)
    yield from track(paths, f"{doing} images", console=console, transient=True) if sys.stderr.isatty() else paths
