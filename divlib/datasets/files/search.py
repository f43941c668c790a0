"""Find the image files in folders."""

from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath

from divlib.datasets.decoding import starts_as_image
from divlib.datasets.errors import errors_naming

# Formats that cannot be decoded are listed too, so that such a file is refused by name and not passed over.
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".jp2"}
    | {".pbm", ".pgm", ".ppm", ".pnm", ".heic", ".heif", ".jxl", ".svg", ".psd", ".tga", ".exr", ".dcm"}
    | {".dng", ".cr2", ".cr3", ".nef", ".arw"}
)
_JUNK = frozenset({"thumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir", "$recycle.bin"})


def find_images(paths: str | Path | Iterable[str | Path]) -> Iterator[Path]:
    """The given files, and the images in the given folders at any depth, each folder in the order of its names.

    Hidden files, system files and files that are not images are skipped inside folders.
    """
    given = [Path(path).expanduser() for path in ([paths] if isinstance(paths, str | Path) else paths)]
    for path in given:
        if not path.exists():
            raise ValueError(f"there is no file or folder {path}")
        if path.is_dir() and not any(images_under(path)):
            raise ValueError(f"there are no images in {path}")
    return (image for path in given for image in (images_under(path) if path.is_dir() else [path]))


def images_under(folder: Path, searched: Iterable[Path] = ()) -> Iterator[Path]:
    """A link to a folder is followed once, and only if it leads away from this one and the other `searched` ones.

    `searched` holds resolved paths.
    """
    covered = {folder.resolve(), *searched}

    def walk(here: Path, above: set[Path]) -> Iterator[Path]:
        for path in entries(here):
            if not path.is_dir():
                if is_image(path):
                    yield path
                continue
            real = path.resolve()
            if real in above:
                continue
            if path.is_symlink():
                if any(other.is_relative_to(real) or _reaches(other, real) for other in covered):
                    continue
                covered.add(real)
            yield from walk(path, above | {real})

    return walk(folder, {folder.resolve()})


def _reaches(folder: Path, inner: Path) -> bool:
    return inner.is_relative_to(folder) and not any(map(_is_junk, inner.relative_to(folder).parts))


def _is_junk(name: str) -> bool:
    return name.startswith(".") or name.lower() in _JUNK


def entries(folder: Path) -> list[Path]:
    """A folder's files and folders in the order of their names, without the junk."""
    with errors_naming(folder):
        kept = [path for path in folder.iterdir() if not _is_junk(path.name)]
    return sorted(kept, key=lambda path: path.name)


def names_an_image(text: str) -> bool:
    return "." in text and PureWindowsPath(text).suffix.lower() in IMAGE_SUFFIXES


def is_image(file: Path) -> bool:
    """By its extension, or failing that by its first bytes."""
    return file.suffix.lower() in IMAGE_SUFFIXES or (file.is_file() and starts_as_image(file))
