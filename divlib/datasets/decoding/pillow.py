"""Every format but PNG, JPEG and TIFF, by Pillow."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.ImageFile import ImageFile

from divlib.datasets.decoding.decoded import Decoded, Header, check_size, shown_size, upright

FORMATS = ("BMP", "GIF", "PPM", "WEBP", "AVIF", "JPEG2000")
_GREY_MODES = ("1", "L", "I", "F")


def decode(path: Path, kind: str) -> Decoded:
    with opened(path, _formats(kind)) as image:
        return _decode_deep_ppm(image, path) if _is_deep_ppm(image) else decode_opened(image)


def read_header(path: Path, kind: str) -> Header:
    with opened(path, _formats(kind)) as image:
        size = shown_size(image.height, image.width, orientation_of(image))
        return Header(size, image.mode not in _GREY_MODES, _is_deep_grey(image) or _is_deep_ppm(image))


@contextmanager
def opened(path: Path, formats: tuple[str, ...]) -> Iterator[ImageFile]:
    Image.init()
    with warnings.catch_warnings(action="ignore"):  # of odd metadata
        try:
            image = Image.open(path, formats=[name for name in formats if name in Image.OPEN])
        except UnidentifiedImageError:
            raise ValueError("it is damaged, or not a JPEG, PNG, TIFF, WebP, HEIC, BMP, GIF or PNM image") from None
        with image:
            check_size(image.height, image.width)
            yield image


def decode_opened(image: ImageFile) -> Decoded:
    image.load()
    return upright(from_picture(image), orientation_of(image))


def from_picture(image: Image.Image) -> Decoded:
    if _is_deep_grey(image):  # `convert` would clip the values instead of scaling them
        values = np.asarray(image)
        transparent = image.info.get("transparency")
        return Decoded(values, None if transparent is None else values != transparent)
    if image.has_transparency_data:
        values = np.asarray(image.convert("RGBA"))
        return Decoded(values[..., :3], values[..., 3])
    return Decoded(np.asarray(image.convert("L" if image.mode in _GREY_MODES else "RGB")))


def from_mode(bands: np.ndarray, mode: str) -> Decoded:
    """RGB, from unsigned (H, W, bands) in another of Pillow's modes. The top eight bits of each value count."""
    pixels = bands[..., : Image.getmodebands(mode)] >> (8 * bands.itemsize - 8)
    return from_picture(Image.frombytes(mode, bands.shape[1::-1], pixels.astype(np.uint8).tobytes()))


def orientation_of(image: Image.Image) -> int:
    """From 1 to 8, and 1 (upright) where there is none that can be read."""
    with suppress(Exception), warnings.catch_warnings(action="ignore"):  # Pillow raises all kinds on damaged EXIF data
        return range(9).index(image.getexif().get(ExifTags.Base.Orientation, 1)) or 1
    return 1


def _formats(kind: str) -> tuple[str, ...]:
    if kind != "heic":
        return FORMATS
    try:
        import pillow_heif
    except ImportError:
        raise ValueError("it is a HEIC image; to read those, pip install pillow-heif") from None
    pillow_heif.register_heif_opener()
    return ("AVIF", "HEIF")


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _is_deep_ppm(image: ImageFile) -> bool:
    return image.format == "PPM" and image.tile[0][3] == ("RGB", 65535)


def _decode_deep_ppm(image: ImageFile, path: Path) -> Decoded:
    """Pillow keeps 16 bits only of grey, so the file is read as a grey one that is three times as wide."""
    file = path.read_bytes()
    signature = {b"P3": b"P2", b"P6": b"P5"}[file[:2]]
    header = b"%s %d %d 65535\n" % (signature, 3 * image.width, image.height)
    grey = Image.open(io.BytesIO(header + file[image.tile[0][2] :]))
    return Decoded(np.asarray(grey).reshape(image.height, image.width, 3))
