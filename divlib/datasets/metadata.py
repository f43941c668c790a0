"""What image files hold beside their pixels. None of it may keep intact pixels from loading."""

import re
from contextlib import suppress

from PIL import ExifTags, Image

PNG, JPEG = b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff"
_PNG_PIXELS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_JPEG_SEGMENT = re.compile(rb"\xff([\xc0-\xd7\xdb-\xfe])(..)", re.DOTALL)  # any but the start of the pixels
_JPEG_METADATA = {*range(0xE0, 0xF0), 0xFE} - {0xEE}  # Adobe's segment says what the channels mean


def orientation(image: Image.Image) -> int:
    """The EXIF orientation, or 1 (upright) where there is none that can be read."""
    with suppress(Exception):  # Pillow raises all kinds on damaged EXIF data
        return range(9).index(image.getexif().get(ExifTags.Base.Orientation, 1)) or 1
    return 1


def without_metadata(file: bytes) -> tuple[bytes, bytes]:
    """A PNG or JPEG file with only what its pixels need, and the EXIF data that it had."""
    return _bare_png(file) if file.startswith(PNG) else _bare_jpeg(file)


def _bare_png(file: bytes) -> tuple[bytes, bytes]:
    kept, exif, start = [PNG], b"", len(PNG)
    while start < len(file):
        name, end = file[start + 4 : start + 8], start + 12 + int.from_bytes(file[start : start + 4])
        if name in _PNG_PIXELS:
            kept.append(file[start:end])
        elif name == b"eXIf":
            exif = file[start + 8 : end - 4]
        start = end
    return b"".join(kept), exif


def _bare_jpeg(file: bytes) -> tuple[bytes, bytes]:
    kept, exif, start = [file[:2]], b"", 2
    while segment := _JPEG_SEGMENT.match(file, start):
        end = start + 2 + int.from_bytes(segment[2])
        if segment[1][0] not in _JPEG_METADATA:
            kept.append(file[start:end])
        elif file.startswith(b"Exif\0\0", start + 4):
            exif = exif or file[start + 4 : end]
        start = end
    return b"".join([*kept, file[start:]]), exif
