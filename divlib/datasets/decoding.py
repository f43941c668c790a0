"""An image file's values as they are stored, upright. Pillow decodes, and OpenCV where Pillow would lose bits."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.ImageFile import ImageFile
from PIL.TiffImagePlugin import PREFIXES, ImageFileDirectory_v2, TiffImageFile

from divlib.datasets.errors import errors_naming, regular_file
from divlib.datasets.metadata import JPEG, PNG, orientation, without_metadata

MAX_MEGAPIXELS = 120
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000")
_HEIC_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif", b"ftypmsf")
_GREY_MODES = ("1", "L", "I", "F")
_TAG = ExifTags.Base


class Stored(NamedTuple):
    """`values` is (H, W) or (H, W, 3), of any type. `alpha` is (H, W), if the file has transparency."""

    values: np.ndarray
    alpha: np.ndarray | None = None
    inverted: bool = False  # 0 is white


def decode(path: Path, released: bool = False) -> Stored:
    """Any failure becomes a ValueError that names the file. `released` keeps divlib 0.1.0's misreadings."""
    with errors_naming(path), warnings.catch_warnings(action="ignore"):  # Pillow warns of odd metadata
        start = _start(path)
        try:
            with _opened(path, heic=start[4:].startswith(_HEIC_BRANDS)) as image:
                return _upright(image, path, released)
        except Exception:  # the pixels may be intact all the same
            if start.startswith((PNG, JPEG)):
                bare, exif = without_metadata(path.read_bytes())
                with _opened(io.BytesIO(bare)) as image:
                    image.info["exif"] = exif
                    return _upright(image, bare, released)
            if start.startswith(tuple(PREFIXES)):
                return _tiff(path)
            raise


def read_header(path: Path, released: bool = False) -> tuple[tuple[int, int], bool] | None:
    """The (height, width) as shown, and whether the mode can hold colour; None if only decoding tells enough."""
    with suppress(Exception), warnings.catch_warnings(action="ignore"), _opened(regular_file(path)) as image:
        if released or not (_is_deep_grey(image) or _needs_opencv(image)):
            # Pillow turns TIFF files itself, and would decode a whole PNG to look for EXIF data after its pixels.
            on_its_side = "exif" in image.info and orientation(image) >= 5
            size = image.size if on_its_side else (image.height, image.width)
            return size, image.mode.partition(";")[0] not in _GREY_MODES
    return None


def starts_as_image(path: Path, released: bool = False) -> bool:
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        if not released and ((start := _start(path)).startswith((PNG, JPEG)) or start[4:].startswith(_HEIC_BRANDS)):
            return True
        with _opened(path):
            return True
    return False


def from_pillow(image: Image.Image) -> Stored:
    if _is_deep_grey(image):  # `convert` would clip the values instead of scaling them
        values, key = np.asarray(image), image.info.get("transparency")
        inverted = isinstance(image, TiffImageFile) and image.tag_v2.get(_TAG.PhotometricInterpretation) == 0
        return Stored(values, None if key is None else values != key, inverted)
    if image.has_transparency_data:
        values = np.asarray(image.convert("RGBA"))
        return Stored(values[..., :3], values[..., 3])
    return Stored(np.asarray(image.convert("L" if image.mode in _GREY_MODES else "RGB")))


def _start(path: Path) -> bytes:
    with regular_file(path).open("rb") as file:
        return file.read(12)


@contextmanager
def _opened(file: Path | io.BytesIO, heic: bool = False) -> Iterator[ImageFile]:
    Image.init()
    if heic:
        with suppress(ImportError):
            import pillow_heif

            pillow_heif.register_heif_opener()
    try:
        image = Image.open(file, formats=[name for name in (*_FORMATS, *["HEIF"] * heic) if name in Image.OPEN])
    except UnidentifiedImageError:
        if heic and "HEIF" not in Image.OPEN:
            raise ValueError("it is a HEIC image; to read those, pip install pillow-heif") from None
        raise ValueError("it is damaged, or not a JPEG, PNG, TIFF, WebP, HEIC, BMP, GIF or PNM image") from None
    with image:
        _check_size(*image.size)
        yield image


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_MEGAPIXELS * 10**6:
        raise ValueError(f"{width}x{height} is over the limit of {MAX_MEGAPIXELS} megapixels")


def _upright(image: ImageFile, file: Path | bytes, released: bool) -> Stored:
    by_opencv = not released and _needs_opencv(image)
    if by_opencv and image.format == "TIFF":
        return _tiff(Path(os.fsdecode(image.filename)))
    if not released and image.format == "PNG" and image.mode == "L" and "transparency" in image.info:
        step = {"L;2": 85, "L;4": 17}.get(str(image.tile[0][3]), 1)  # Pillow scales every value but the transparent one
        image.info["transparency"] *= step if image.info["transparency"] * step <= 255 else 1
    image.load()
    stored = _from_opencv(file) if by_opencv else from_pillow(image)
    if released and _is_deep_grey(image):
        stored = Stored(stored.values)
    turn = orientation(image)  # of a TIFF file, 1 by now: Pillow turns those itself
    alpha = None if stored.alpha is None else _turned(stored.alpha, turn)
    return Stored(_turned(stored.values, turn), alpha, stored.inverted)


def _turned(values: np.ndarray, orientation: int) -> np.ndarray:
    values = values.swapaxes(0, 1) if orientation >= 5 else values
    return np.flip(values, ((), (1,), (0, 1), (0,))[(orientation - 1) % 4])


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _needs_opencv(image: ImageFile) -> bool:
    """Of 16-bit colour Pillow keeps only the high byte, and it garbles some compressed big-endian TIFF files."""
    if not isinstance(image, TiffImageFile):
        layouts = ("RGB;16B", "RGBA;16B", "LA;16B", ("RGB", 65535))
        return image.format in ("PNG", "PPM") and image.tile[0][3] in layouts
    tags, compressed = image.tag_v2, image.info["compression"] != "raw"
    if image.mode in ("I", "F"):
        return compressed and tags.prefix == b"MM"
    deep_colour = image.mode in ("RGB", "RGBA") and 16 in tags.get(_TAG.BitsPerSample, ())
    return deep_colour and not (compressed and _in_planes(tags))  # those only Pillow reads


def _in_planes(tags: ImageFileDirectory_v2) -> bool:
    return tags.get(_TAG.PlanarConfiguration) == 2 and tags.get(_TAG.SamplesPerPixel, 1) > 1


def _tiff(path: Path) -> Stored:
    """Pillow reads no TIFF file of doubles or of colour floats, and none with certain tags amiss."""
    with path.open("rb") as file:
        header = file.read(16)
        tags = ImageFileDirectory_v2(header if header[2:3] == b"+" else header[:8])  # "+" marks a BigTIFF
        file.seek(tags.next)
        tags.load(file)
    _check_size(tags.get(_TAG.ImageWidth, 0), tags.get(_TAG.ImageLength, 0))
    deep = max(tags.get(_TAG.BitsPerSample, (1,))) > 8
    if deep and _in_planes(tags):
        raise ValueError("its colours have more than 8 bits and lie in separate planes; save them interleaved")
    inverted = deep and tags.get(_TAG.PhotometricInterpretation) == 0  # OpenCV inverts bytes itself
    return _from_opencv(path)._replace(inverted=inverted)


def _from_opencv(file: Path | bytes) -> Stored:
    encoded = np.frombuffer(file.read_bytes() if isinstance(file, Path) else file, np.uint8)
    level = cv2.utils.logging.getLogLevel()
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:
        values = cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED)
    finally:
        cv2.utils.logging.setLogLevel(level)
    if values is None:
        raise ValueError("it is damaged, or holds a kind of number that cannot be read")
    if values.ndim == 2:
        return Stored(values)
    return Stored(values[..., 2::-1], values[..., 3] if values.shape[2] == 4 else None)
