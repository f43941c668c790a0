"""TIFF, by tifffile and its codecs. They give the stored numbers, and the tags say what those mean."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from operator import add
from pathlib import Path

import numpy as np
from imagecodecs import tiff_decode
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from divlib.datasets.decoding.decoded import Decoded, Header, TooLarge, check_size, from_bands, shown_size, upright
from divlib.datasets.decoding.pillow import from_mode

_GREYS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_PILLOW_MODES = {PHOTOMETRIC.SEPARATED: "CMYK", PHOTOMETRIC.CIELAB: "LAB"}

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # it logs odd metadata as errors


def decode(path: Path, kind: str) -> Decoded:
    with first_page(path) as page:
        if max(map(add, page.dataoffsets, page.databytecounts)) > path.stat().st_size:
            raise EOFError  # some codecs would make up the rest
        orientation = _orientation(page)
        if page.photometric == PHOTOMETRIC.YCBCR and page.compression != COMPRESSION.JPEG:
            return upright(_decode_ycbcr(path, orientation), orientation)
        planes = page.asarray(squeeze=False)[:, 0]  # the bands are along its first axis or its last
        return upright(_interpreted(np.dstack(list(planes)), page), orientation)


def read_header(path: Path, kind: str) -> Header:
    with first_page(path) as page:
        size = shown_size(page.imagelength, page.imagewidth, _orientation(page))
        return Header(size, colours_of(page) not in _GREYS, page.dtype not in ("bool", "uint8"))


@contextmanager
def first_page(path: Path) -> Iterator[TiffPage]:
    try:
        with TiffFile(path) as file:
            page = file.pages.first
            check_size(page.imagelength, page.imagewidth)
            yield page
    except (TooLarge, MemoryError):
        raise
    except Exception as error:  # damaged tags raise all kinds
        raise ValueError("it is damaged, or a kind of TIFF that cannot be read") from error


def colours_of(page: TiffPage) -> PHOTOMETRIC:
    """The photometric tag, which some writers leave out."""
    usual = PHOTOMETRIC.RGB if page.samplesperpixel >= 3 else PHOTOMETRIC.MINISBLACK
    return page.tags.valueof("PhotometricInterpretation", usual)


def _orientation(page: TiffPage) -> int:
    orientation = page.tags.valueof("Orientation")
    return orientation if orientation in range(1, 9) else 1


def _interpreted(bands: np.ndarray, page: TiffPage) -> Decoded:
    colours = colours_of(page)
    if colours == PHOTOMETRIC.PALETTE and page.colormap is not None:
        palette = (page.colormap.T >> 8).astype(np.uint8)
        decoded = from_bands(np.dstack([palette.take(bands[..., 0], axis=0), bands[..., 1:]]))
    elif colours in _GREYS:
        decoded = from_bands(_widened(bands[..., :2], page))
    elif colours in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR):  # JPEG's codec has made RGB of the latter
        decoded = from_bands(_widened(bands, page))
    elif colours in _PILLOW_MODES and page.dtype in ("uint8", "uint16"):
        return from_mode(_widened(bands, page), _PILLOW_MODES[colours])
    else:
        raise NotImplementedError
    extra = next(iter(page.extrasamples), None)
    return Decoded(
        decoded.values,
        None if extra == EXTRASAMPLE.UNSPECIFIED else decoded.alpha,
        inverted=colours == PHOTOMETRIC.MINISWHITE,
        premultiplied=extra == EXTRASAMPLE.ASSOCALPHA,
    )


def _widened(bands: np.ndarray, page: TiffPage) -> np.ndarray:
    """Packed values are made to fill 8 or 16 bits. Those of 12-bit grey are not: stored models have their range."""
    bits = page.bitspersample
    if bits < 8:
        return bands.astype(np.uint8) * (255 // (2**bits - 1))
    if 8 < bits < 16 and (bits, colours_of(page)) != (12, PHOTOMETRIC.MINISBLACK):
        return bands << (16 - bits)
    return bands


def _decode_ycbcr(path: Path, orientation: int) -> Decoded:
    """As stored. The codec that fills in subsampled colours also does an orientation's mirroring, which is undone."""
    mirrored = Decoded(tiff_decode(path.read_bytes(), asrgb=True)[..., :3])
    return upright(mirrored, orientation - 4 if orientation >= 5 else orientation)
