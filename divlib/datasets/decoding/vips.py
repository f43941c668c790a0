"""PNG and JPEG, by libvips, which keeps all 16 bits of colour and passes over damaged metadata."""

import logging
import mmap
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyvips
from PIL import Image

from divlib.datasets.decoding.decoded import Decoded, Header, check_size, from_bands, shown_size, upright
from divlib.datasets.decoding.pillow import from_mode, orientation_of

_PNG_EXIF = re.compile(rb"eXIf((?:Exif\0\0)?(?:II\*\0|MM\0\*).*)", re.DOTALL)

logging.getLogger("pyvips").setLevel(logging.ERROR)  # it warns of odd metadata


def decode(path: Path, kind: str) -> Decoded:
    with _opened(path, kind) as (image, orientation):
        bands = _pixels(image)
        is_cmyk = bands.shape[2] >= 4 and image.interpretation == "cmyk"
    return upright(from_mode(bands, "CMYK") if is_cmyk else from_bands(bands), orientation)


def read_header(path: Path, kind: str) -> Header:
    with _opened(path, kind) as (image, orientation):
        return Header(shown_size(image.height, image.width, orientation), image.bands >= 3, image.format != "uchar")


@contextmanager
def _opened(path: Path, kind: str) -> Iterator[tuple[pyvips.Image, int]]:
    """The image, whose pixels are not read yet, and its orientation."""
    with path.open("rb") as opened:
        file = memoryview(mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ))
    load = getattr(pyvips.Image, f"{kind}load_source")
    try:
        image = load(pyvips.Source.new_from_memory(file), access="sequential", fail_on="truncated")
        check_size(image.height, image.width)
        yield image, orientation_of(_metadata_of(image, file, kind))
    except pyvips.Error as error:
        raise ValueError(f"it is damaged, or a kind of {kind.upper()} that cannot be read") from error


def _metadata_of(image: pyvips.Image, file: memoryview, kind: str) -> Image.Image:
    """An empty picture with all the places that can hold an orientation, of which libvips reads only one."""
    picture = Image.Image()
    for field in image.get_fields():
        if field in ("exif-data", "xmp-data") or field.endswith("Raw profile type exif"):
            picture.info[field.removesuffix("-data").rpartition("-")[2]] = image.get(field)
    if kind == "png" and (chunk := _PNG_EXIF.search(file)):  # it may follow the pixels
        picture.info["exif"] = chunk[1]
    return picture


def _pixels(image: pyvips.Image) -> np.ndarray:
    """As (H, W, bands). `image.numpy()` would start threads, which takes longer than decoding a small file."""
    height = image.height
    width = image.width
    fetched = pyvips.Region.new(image).fetch(0, 0, width, height)
    return np.frombuffer(fetched, pyvips.vimage.FORMAT_TO_TYPESTR[image.format]).reshape(height, width, -1)
