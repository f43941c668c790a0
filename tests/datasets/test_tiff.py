"""TIFF files of every layout read as the picture that they hold, and as they did for a stored run."""

import struct

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from divlib.datasets import read_image
from divlib.datasets.decoding import read_header
from divlib.datasets.earlier import FORMAT_2
from divlib.datasets.images import read_picture
from tests.datasets.test_pixels import COLOUR, GREY, directory, tiff

pytestmark = pytest.mark.filterwarnings("error")

RGB = COLOUR[1]
ALPHA = GREY[2, ..., None] / 255
WHITES = {"u1": 255, "u2": 65535, "i4": 65535, "f2": 1, "f4": 1, "f8": 1}


def shown(path):
    return read_image(path, (3, *read_header(path).size)).permute(1, 2, 0).numpy().astype(int)


@given(
    st.sampled_from(list(WHITES)),
    st.sampled_from(["minisblack", "miniswhite", "rgb"]),
    st.sampled_from([None, "unspecified", "assocalpha", "unassalpha"]),
    st.booleans(),
    st.fixed_dictionaries(
        {
            "compression": st.sampled_from([None, "lzw", "zlib", "zstd", "lzma", "packbits"]),
            "byteorder": st.sampled_from("<>"),
            "tile": st.sampled_from([None, (16, 16)]),
            "bigtiff": st.booleans(),
        }
    ),
)
def test_every_layout_shows_the_same_picture(tmp_path_factory, kind, colours, extra, in_planes, storage):
    picture = (RGB if colours == "rgb" else RGB[..., :1]) / 255
    values = 1 - picture if colours == "miniswhite" else picture
    if extra:
        values = np.dstack([values * ALPHA if extra == "assocalpha" else values, ALPHA])
    bands = (values if kind[0] == "f" else np.rint(values * WHITES[kind])).astype(kind)
    layout = {"planarconfig": "separate" if in_planes else "contig"} if bands.shape[2] > 1 else {}
    stored = bands.transpose(2, 0, 1) if in_planes else bands
    path = tmp_path_factory.mktemp("tiff") / "a.tif"
    tifffile.imwrite(path, stored.squeeze(), photometric=colours, extrasamples=extra and [extra], **layout, **storage)
    opacity = 1 if extra in (None, "unspecified") else ALPHA
    assert np.abs(shown(path) - 255 * (picture * opacity + 1 - opacity)).max() <= 2


@pytest.mark.parametrize("bits", [1, 2, 4, 10, 14])
def test_packed_values_fill_the_range(tmp_path, bits):
    white = 2**bits - 1
    values = np.rint(GREY[1] / 255 * white).astype(bool if bits == 1 else np.min_scalar_type(white))
    tifffile.imwrite(tmp_path / "a.tif", values, bitspersample=bits, photometric="minisblack")
    assert np.abs(shown(tmp_path / "a.tif")[..., 0] - values / white * 255).max() <= 1


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("mode", "compression"),
    [("1", "group4"), ("P", "raw"), ("LAB", "tiff_lzw"), ("YCbCr", "tiff_lzw"), ("YCbCr", "jpeg"), ("CMYK", "jpeg")],
)
def test_what_pillow_writes_reads_as_in_pillow(tmp_path, mode, compression, orientation):
    Image.fromarray(RGB).convert(mode).save(tmp_path / "a.tif", compression=compression, tiffinfo={274: orientation})
    with (tmp_path / "a.tif").open("rb") as file:
        expected = ImageOps.exif_transpose(Image.open(file)).convert("RGB")
    assert np.array_equal(shown(tmp_path / "a.tif"), expected)


def test_subsampled_colours(tmp_path):
    """One block of 2×2 brightnesses, and the neutral colour that they share."""
    tags = {256: 2, 257: 2, 258: 8, 262: 6, 273: 256, 277: 3, 278: 2, 279: 6}
    header = directory({tag: (3, 1, value) for tag, value in tags.items()} | {530: (3, 2, 2 << 16 | 2)})
    (tmp_path / "a.tif").write_bytes(header.ljust(256, b"\0") + struct.pack("6B", 0, 50, 100, 255, 128, 128))
    assert shown(tmp_path / "a.tif").tolist() == [[[0] * 3, [50] * 3], [[100] * 3, [255] * 3]]


def test_without_a_photometric_tag_the_bands_decide(tmp_path):
    for pixels in (RGB, RGB[..., :1]):
        path = tiff(tmp_path / "a.tif", pixels, {277: (3, 1, pixels.shape[2])})
        path.write_bytes(path.read_bytes().replace(struct.pack("<2H", 262, 3), struct.pack("<2H", 263, 3), 1))
        assert (shown(path) == pixels).all()


def test_what_cannot_be_read_is_refused_in_one_wording(tmp_path):
    tifffile.imwrite(tmp_path / "floats.tif", np.ones((8, 8, 4), np.float32), photometric="separated")
    tifffile.imwrite(tmp_path / "cut.tif", RGB, compression="jpeg")
    (tmp_path / "cut.tif").write_bytes((tmp_path / "cut.tif").read_bytes()[:-20])
    (tmp_path / "empty.tif").write_bytes(b"II*\0" + bytes(20))
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match=f"{path.name}: it is damaged, or a kind of TIFF that cannot be read$"):
            shown(path)
    with pytest.raises(ValueError, match="20000x20000 is over the limit"):
        shown(tiff(tmp_path / "large.tif", RGB, {256: (3, 1, 20_000), 257: (3, 1, 20_000)}))


@pytest.mark.parametrize(
    ("bands", "options", "expected"),
    [
        (np.uint8([51, 102]), {"photometric": "minisblack", "extrasamples": [1]}, 51),
        (np.uint8([51, 102]), {"photometric": "miniswhite", "extrasamples": [2]}, 204),
        (np.uint16([13107, 26214]), {"photometric": "miniswhite", "extrasamples": [0]}, 51),
        (np.uint16([13107] * 3 + [26214]), {"photometric": "rgb", "extrasamples": [1]}, 173),
        (np.uint8([51] * 3), {"photometric": "rgb", "compression": "zstd", "tile": (16, 16)}, 51),
    ],
)
def test_a_stored_run_keeps_the_pixels_of_its_release(tmp_path, bands, options, expected):
    """The expected values are those that divlib 0.1.0 gave, with Pillow 12."""
    tifffile.imwrite(tmp_path / "a.tif", np.tile(bands, (8, 8, 1)), planarconfig="contig", **options)
    assert np.unique(read_picture(tmp_path / "a.tif", None, FORMAT_2.decode)).tolist() == [expected]
