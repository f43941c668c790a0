"""Find the image files in folders."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from divlib.datasets._reading import reading
from divlib.datasets.images import open_image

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


def images_under(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Links are followed, except back to a folder `above`."""
    if (real := folder.resolve()) not in above:
        for path in entries(folder):
            if path.is_dir():
                yield from images_under(path, above | {real})
            elif is_image(path):
                yield path


def entries(folder: Path) -> list[Path]:
    """A folder's files and folders in the order of their names, without the junk."""
    with reading(folder):
        kept = [path for path in folder.iterdir() if not path.name.startswith(".") and path.name.lower() not in _JUNK]
    return sorted(kept, key=lambda path: path.name)


def is_image(file: Path) -> bool:
    """By its extension, or failing that by its first bytes."""
    if file.suffix.lower() in IMAGE_SUFFIXES:
        return True
    if not file.is_file():
        return False
    try:
        with open_image(file):
            return True
    except ValueError:
        return False
