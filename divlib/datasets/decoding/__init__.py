"""An image file's values as they are stored, upright. A file's first bytes decide which one library reads it."""

from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType

from divlib.datasets.decoding.decoded import Decoded, Header
from divlib.datasets.errors import errors_naming, regular_file

__all__ = ["Decoded", "decode", "format_of", "read_header", "starts_as_image"]

_SIGNATURES = {
    "png": (b"\x89PNG\r\n\x1a\n",),
    "jpeg": (b"\xff\xd8\xff",),
    "tiff": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
}
_HEIC_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif", b"ftypmsf")
_READERS = {"png": "vips", "jpeg": "vips", "tiff": "tiff", "heic": "pillow", "other": "pillow"}


def decode(path: Path) -> Decoded:
    """Any failure becomes a ValueError that names the file."""
    with errors_naming(path):
        kind = format_of(path)
        return _reader(kind).decode(path, kind)


def read_header(path: Path) -> Header:
    with errors_naming(path):
        kind = format_of(path)
        return _reader(kind).read_header(path, kind)


def starts_as_image(path: Path) -> bool:
    with suppress(ValueError), errors_naming(path):
        return format_of(path) in ("png", "jpeg", "heic") or bool(read_header(path))
    return False


def format_of(path: Path) -> str:
    with regular_file(path).open("rb") as file:
        start = file.read(12)
    if start[4:].startswith(_HEIC_BRANDS):
        return "heic"
    return next((kind for kind, signatures in _SIGNATURES.items() if start.startswith(signatures)), "other")


def _reader(kind: str) -> ModuleType:
    """Imported on first use, so that the built-in data sets need only Pillow."""
    return import_module(f".{_READERS[kind]}", __name__)
