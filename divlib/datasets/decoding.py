"""An image file's values as they are stored, upright.

A file's header decides which library reads it. libvips takes PNG, JPEG and TIFF, since it keeps all 16 bits of colour
and passes over damaged metadata. Pillow takes the other formats, and TIFF of 12 bits or in CMYK, YCbCr or Lab. Neither
reads a TIFF of doubles, which is left to OpenCV.
"""

import io
import logging
import mmap
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.ExifTags import Base as Tag
from PIL.ImageFile import ImageFile
from PIL.TiffImagePlugin import PREFIXES, ImageFileDirectory_v2

from divlib.datasets.errors import errors_naming, regular_file

MAX_MEGAPIXELS = 120
PILLOW_FORMATS = ("BMP", "GIF", "PPM", "WEBP", "AVIF", "JPEG2000", "TIFF")
_SIGNATURES = {b"\x89PNG\r\n\x1a\n": "png", b"\xff\xd8\xff": "jpeg"} | dict.fromkeys(PREFIXES, "tiff")
_HEIC_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif", b"ftypmsf")
_GREY_MODES = ("1", "L", "I", "F")
_PNG_EXIF = re.compile(rb"eXIf((?:Exif\0\0)?(?:II\*\0|MM\0\*).*)", re.DOTALL)

logging.getLogger("pyvips").setLevel(logging.ERROR)  # it warns of odd metadata


class Decoded(NamedTuple):
    """`values` is (H, W) or (H, W, 3), of any type. `alpha` is (H, W), if the file has transparency."""

    values: np.ndarray
    alpha: np.ndarray | None = None
    inverted: bool = False  # 0 is white


class TiffTags(NamedTuple):
    size: tuple[int, int]  # height and width, as stored
    bits: int
    photometric: int  # 0: grey, and 0 is white; 1: grey; 2: RGB; 3: a palette; above: other colour spaces
    extra_samples: tuple[int, ...]  # 0: of no stated meaning; 1 or 2: alpha
    in_planes: bool


class Header(NamedTuple):
    size: tuple[int, int]  # height and width, as shown
    may_have_colour: bool
    is_deep: bool  # of more than 8 bits


def decode(path: Path) -> Decoded:
    """Any failure becomes a ValueError that names the file."""
    with errors_naming(path):
        match kind := format_of(path):
            case "png" | "jpeg" | "tiff":
                return _decode_with_vips(path, kind)
            case "tiff of doubles":
                return _from_tiff_bands(read_with_opencv(path), tiff_tags(path))
            case _:
                with open_with_pillow(path, _pillow_formats(kind)) as image:
                    return _decode_deep_ppm(image, path) if _is_deep_ppm(image) else decode_with_pillow(image)


def read_header(path: Path) -> Header:
    with errors_naming(path):
        match kind := format_of(path):
            case "png" | "jpeg" | "tiff":
                with _open_with_vips(path, kind) as (image, orientation):
                    return Header(_shown_size(image, orientation), image.bands >= 3, image.format != "uchar")
            case "tiff of doubles":
                return Header(tiff_tags(path).size, may_have_colour=True, is_deep=True)
            case _:
                with open_with_pillow(path, _pillow_formats(kind)) as image:
                    orientation = 1 if image.format == "TIFF" else _exif_orientation(image)  # Pillow turns those itself
                    is_deep = _is_deep_grey(image) or _is_deep_ppm(image)
                    return Header(_shown_size(image, orientation), image.mode not in _GREY_MODES, is_deep)


def starts_as_image(path: Path) -> bool:
    with suppress(ValueError), errors_naming(path):
        return format_of(path) in ("png", "jpeg", "heic") or bool(read_header(path))
    return False


def format_of(path: Path) -> str:
    """The kinds of TIFF that libvips does not read count as formats of their own."""
    with regular_file(path).open("rb") as file:
        start = file.read(12)
    if start[4:].startswith(_HEIC_BRANDS):
        return "heic"
    kind = next((kind for signature, kind in _SIGNATURES.items() if start.startswith(signature)), "other")
    if kind != "tiff":
        return kind
    tags = tiff_tags(path)
    if tags.bits == 64:
        return "tiff of doubles"
    return "other" if tags.photometric > 3 or tags.bits == 12 else "tiff"


def tiff_tags(path: Path) -> TiffTags:
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        header = file.read(16)
        tags = ImageFileDirectory_v2(header if header[2:3] == b"+" else header[:8])  # "+" marks a BigTIFF
        file.seek(tags.next)
        tags.load(file)
        return TiffTags(
            size=(tags.get(Tag.ImageLength, 0), tags.get(Tag.ImageWidth, 0)),
            bits=max(tags.get(Tag.BitsPerSample, (1,))),
            photometric=tags.get(Tag.PhotometricInterpretation, 1),
            extra_samples=tags.get(Tag.ExtraSamples, ()),
            in_planes=tags.get(Tag.PlanarConfiguration) == 2 and tags.get(Tag.SamplesPerPixel, 1) > 1,
        )


def _check_size(height: int, width: int) -> None:
    if width * height > MAX_MEGAPIXELS * 10**6:
        raise ValueError(f"{width}x{height} is over the limit of {MAX_MEGAPIXELS} megapixels")


def _exif_orientation(image: Image.Image) -> int:
    """From 1 to 8, and 1 (upright) where there is none that can be read."""
    with suppress(Exception), warnings.catch_warnings(action="ignore"):  # Pillow raises all kinds on damaged EXIF data
        return range(9).index(image.getexif().get(Tag.Orientation, 1)) or 1
    return 1


def _shown_size(image: Any, orientation: int) -> tuple[int, int]:
    return (image.width, image.height) if orientation >= 5 else (image.height, image.width)


def _upright(decoded: Decoded, orientation: int) -> Decoded:
    def turned(values: np.ndarray) -> np.ndarray:
        values = values.swapaxes(0, 1) if orientation >= 5 else values
        return np.flip(values, ((), (1,), (0, 1), (0,))[(orientation - 1) % 4])

    alpha = None if decoded.alpha is None else turned(decoded.alpha)
    return decoded._replace(values=turned(decoded.values), alpha=alpha)


# libvips


@contextmanager
def _open_with_vips(path: Path, kind: str) -> Iterator[tuple[Any, int]]:
    """The image, whose pixels are not read yet, and its orientation."""
    import pyvips  # only here, so that the built-in data sets load without it

    with path.open("rb") as opened:
        file = memoryview(mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ))
    load = getattr(pyvips.Image, f"{kind}load_source")
    strictness = "error" if kind == "tiff" else "truncated"  # the least at which damaged pixels are refused
    try:
        image = load(pyvips.Source.new_from_memory(file), access="sequential", fail_on=strictness)
        _check_size(image.height, image.width)
        yield image, image.get("orientation") if kind == "tiff" else _exif_orientation(_metadata_of(image, file, kind))
    except pyvips.Error as error:
        raise ValueError(f"it is damaged, or a kind of {kind.upper()} that cannot be read") from error


def _metadata_of(image: Any, file: memoryview, kind: str) -> Image.Image:
    """An empty picture with all the places that can hold an orientation, of which libvips reads only one."""
    picture = Image.Image()
    for field in image.get_fields():
        if field in ("exif-data", "xmp-data") or field.endswith("Raw profile type exif"):
            picture.info[field.removesuffix("-data").rpartition("-")[2]] = image.get(field)
    if kind == "png" and (chunk := _PNG_EXIF.search(file)):  # it may follow the pixels
        picture.info["exif"] = chunk[1]
    return picture


def _decode_with_vips(path: Path, kind: str) -> Decoded:
    with _open_with_vips(path, kind) as (image, orientation):
        bands = _pixels(image)
        is_cmyk = bands.shape[2] >= 4 and image.interpretation == "cmyk"
    if is_cmyk:
        decoded = from_pillow(Image.frombytes("CMYK", bands.shape[1::-1], bands.tobytes()))
    elif kind == "tiff":
        decoded = _from_tiff_bands(bands, tiff_tags(path))
    else:
        decoded = from_bands(bands)
    return _upright(decoded, orientation)


def _pixels(image: Any) -> np.ndarray:
    """As (H, W, bands). `image.numpy()` would start threads, which takes longer than decoding a small file."""
    import pyvips

    height = image.height
    width = image.width
    fetched = pyvips.Region.new(image).fetch(0, 0, width, height)
    return np.frombuffer(fetched, pyvips.vimage.FORMAT_TO_TYPESTR[image.format]).reshape(height, width, -1)


def from_bands(bands: np.ndarray) -> Decoded:
    """Grey or RGB, perhaps followed by alpha."""
    count = bands.shape[2]
    if count >= 3:
        return Decoded(bands[..., :3], bands[..., 3] if count > 3 else None)
    return Decoded(bands[..., 0], bands[..., 1] if count > 1 else None)


def _from_tiff_bands(bands: np.ndarray, tags: TiffTags) -> Decoded:
    values, alpha, _ = from_bands(bands[..., :2] if tags.photometric < 2 else bands)
    if tags.extra_samples[:1] == (0,):
        alpha = None
    inverted = tags.photometric == 0 and tags.bits > 8
    if inverted and values.dtype.kind == "u":
        values = ~values  # libvips has inverted them in the range of their type, which need not be the data's
    return Decoded(values, alpha, inverted)


# OpenCV


def read_with_opencv(path: Path) -> np.ndarray:
    """A TIFF file's bands, upright, as (H, W, bands)."""
    tags = tiff_tags(path)
    _check_size(*tags.size)
    if tags.in_planes:
        raise ValueError("its colours are doubles in separate planes; save them interleaved")
    bands = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if bands is None:
        raise ValueError("it is damaged, or holds a kind of number that cannot be read")
    bands = np.atleast_3d(bands)
    return np.concatenate([bands[..., 2::-1], bands[..., 3:]], axis=2)  # from BGR


# Pillow


def _pillow_formats(kind: str) -> tuple[str, ...]:
    if kind != "heic":
        return PILLOW_FORMATS
    try:
        import pillow_heif
    except ImportError:
        raise ValueError("it is a HEIC image; to read those, pip install pillow-heif") from None
    pillow_heif.register_heif_opener()
    return ("AVIF", "HEIF")


@contextmanager
def open_with_pillow(path: Path, formats: tuple[str, ...]) -> Iterator[ImageFile]:
    Image.init()
    with warnings.catch_warnings(action="ignore"):  # of odd metadata
        try:
            image = Image.open(path, formats=[name for name in formats if name in Image.OPEN])
        except UnidentifiedImageError:
            raise ValueError("it is damaged, or not a JPEG, PNG, TIFF, WebP, HEIC, BMP, GIF or PNM image") from None
        with image:
            _check_size(image.height, image.width)
            yield image


def decode_with_pillow(image: ImageFile) -> Decoded:
    image.load()
    return _upright(from_pillow(image), _exif_orientation(image))


def from_pillow(image: Image.Image) -> Decoded:
    if _is_deep_grey(image):  # `convert` would clip the values instead of scaling them
        values = np.asarray(image)
        transparent = image.info.get("transparency")
        return Decoded(values, None if transparent is None else values != transparent)
    if image.has_transparency_data:
        values = np.asarray(image.convert("RGBA"))
        return Decoded(values[..., :3], values[..., 3])
    return Decoded(np.asarray(image.convert("L" if image.mode in _GREY_MODES else "RGB")))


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
