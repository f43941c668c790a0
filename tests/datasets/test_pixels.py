"""Every depth and encoding of a picture reads like its 8-bit twin, whatever metadata it has and wherever it is held."""

import io
import json
import struct
import sys
import zlib

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, ImageOps, PngImagePlugin
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, TensorDataset

from divlib.datasets import as_images, as_split, load_dataset, load_split, read_image
from divlib.datasets.sources import as_one_split, collate, reading_of
from divlib.evaluation.ood import ood_sets
from divlib.training.batches import Batches

pytestmark = pytest.mark.filterwarnings("error")

COLOUR = np.random.default_rng(0).integers(256, size=(6, 8, 12, 3), dtype=np.uint8)
COLOUR[0] //= 32  # a dark image, which alone would pass for one of fewer bits
GREY = COLOUR[..., 0]
LABELS = np.arange(6) % 2
DEPTHS = {
    "8 in 16": (lambda x: x.astype(np.uint16), {"integers": 255}),
    "10": (lambda x: np.rint(x / 255 * 1023).astype(np.uint16), {"integers": 1023}),
    "12": (lambda x: x.astype(np.uint16) << 4, {"integers": 4095}),
    "14": (lambda x: x.astype(np.uint16) << 6, {"integers": 16383}),
    "16": (lambda x: x.astype(np.uint16) * 257, {"integers": 65535}),
    "12 in 32": (lambda x: x.astype(np.int32) << 4, {"integers": 4095}),
    "floats": (lambda x: x.astype(np.float32) / 255, {"floats": 1}),
    "doubles": (lambda x: x.astype(np.float64), {"floats": 255}),
}


def write(root, images, suffix=".tif"):
    paths = [root / str(k % 2) / f"{k}{suffix}" for k in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        assert cv2.imwrite(str(path), image[..., [2, 1, 0, 3][: image.shape[2]]] if image.ndim == 3 else image)
    return paths


def held(data):
    return sorted(image.tobytes() for split in (data.train, data.test) for image in split.images.numpy())


def first(images):
    return images.transpose(0, 3, 1, 2) if images.ndim == 4 else images[:, None]


def chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def png(path, rows, width, depth, colour_type, before=b"", after=b""):
    header = chunk(b"IHDR", struct.pack(">2I5B", width, len(rows), depth, colour_type, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + bytes(row) for row in rows)))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + before + pixels + after + chunk(b"IEND", b""))
    return path


@pytest.mark.parametrize("twins", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("depth", DEPTHS)
def test_files_and_arrays_of_any_depth_read_like_their_twins(tmp_path, depth, twins):
    store, reading = DEPTHS[depth]
    stored, expected = store(twins), first(twins)
    suffixes = [".tif", ".png", ".pnm"] if stored.dtype == np.uint16 else [".tif"]
    for suffix in suffixes:
        paths = write(tmp_path / suffix[1:], stored, suffix)
        data = load_dataset(tmp_path / suffix[1:])
        assert (held(data), data.reading) == (sorted(image.tobytes() for image in expected), reading)
        assert np.array_equal(read_image(paths[0], data.shape, json.loads(json.dumps(data.reading))), expected[0])
    np.savez(tmp_path / "a.npz", x=stored[1:], y=LABELS[1:], x_test=stored[:1], y_test=LABELS[:1])
    assert held(load_dataset(tmp_path / "a.npz")) == held(data)
    assert np.array_equal(as_images(stored), expected)
    assert np.array_equal(as_images(stored[:1], reading), expected[:1])


@pytest.mark.parametrize("depth", DEPTHS)
def test_datasets_and_loaders_read_like_the_array(depth):
    store, reading = DEPTHS[depth]
    dataset = TensorDataset(torch.from_numpy(store(GREY)), torch.from_numpy(LABELS))
    for source in (dataset, DataLoader(dataset, batch_size=1)):
        assert reading_of(source) == reading
        assert np.array_equal(as_one_split(source).images, first(GREY))
    assert np.array_equal(collate([dataset[0]], reading).images, first(GREY[:1]))
    assert np.array_equal(collate([(Image.fromarray(store(GREY[0])), 0)], reading).images, first(GREY[:1]))


def test_settling_a_loader_leaves_its_order_alone():
    dataset = TensorDataset(torch.from_numpy(GREY / 255), torch.arange(6))
    one, other = (DataLoader(dataset, 6, shuffle=True, generator=torch.Generator().manual_seed(1)) for _ in range(2))
    reading_of(one)
    assert next(iter(one))[1].equal(next(iter(other))[1])


def test_recognising_a_loader_leaves_its_batch_sampler_alone():
    dataset = TensorDataset(torch.from_numpy(GREY / 255), torch.arange(6))
    generator = torch.Generator().manual_seed(1)
    before = generator.get_state()
    loader = DataLoader(dataset, batch_sampler=BatchSampler(RandomSampler(dataset, generator=generator), 2, False))
    assert len(Batches(loader, 2, 0, torch.device("cpu")).fingerprints()) == 2
    assert generator.get_state().equal(before)


def test_values_beyond_the_settled_range_are_refused(tmp_path):
    path = write(tmp_path, GREY.astype(np.uint16) * 257)[1]
    with pytest.raises(ValueError, match=r"1\.tif: its values go up to .* 0\.\.4095"):
        read_image(path, (1, 8, 12), {"integers": 4095})
    for bad in ("old", 4095, {"integers": 7}, {"bits": 255}):
        with pytest.raises(ValueError, match="reading must be"):
            load_dataset(tmp_path, reading=bad)


def test_files_that_come_out_dark_are_pointed_out(tmp_path):
    path = write(tmp_path / "deep", GREY.astype(np.uint16) << 4)[1]
    with pytest.warns(UserWarning, match=r"1\.tif looks 12-bit"):
        read_image(path, (1, 8, 12), {})
    write(tmp_path / "mixed", [GREY[0] / 255, *GREY[1:].astype(float)])
    with pytest.warns(UserWarning, match=r"0\.tif comes out black"):
        assert load_dataset(tmp_path / "mixed").reading == {"floats": 255}


def test_a_new_set_is_read_in_the_range_that_it_is_given(tmp_path):
    write(tmp_path, GREY[:1].astype(np.uint16) << 4)
    assert np.array_equal(load_split(tmp_path, ["0"], (1, 8, 12), {"integers": 4095}).images, first(GREY[:1]))


def test_the_released_reading_guesses_for_each_file(tmp_path):
    for name, stored, expected in [
        ("grey", GREY.astype(np.uint16) << 4, GREY >> 4),
        ("colour", COLOUR.astype(np.uint16) << 4, COLOUR >> 4),
        ("floats", np.float32([GREY[0] > 3, *GREY[1:]]), np.uint8([(GREY[0] > 3) * 255, *GREY[1:]])),
    ]:
        write(tmp_path / name, stored)
        if name != "floats":
            load_dataset(tmp_path / name)  # fills the cache with the other reading
        data = load_dataset(tmp_path / name, reading="released")
        assert (held(data), data.reading) == (sorted(image.tobytes() for image in first(expected)), "released")
    clear = png(tmp_path / "clear.png", [[0x55]], 2, 4, 0, chunk(b"tRNS", b"\0\5"))
    assert read_image(clear, (1, 1, 2), "released").tolist() == [[[85, 85]]]
    black = png(tmp_path / "black.png", [[0x05]], 2, 4, 0, chunk(b"tRNS", b"\0\0"))
    assert read_image(black, (1, 1, 2), "released").tolist() == [[[255, 85]]]


@pytest.mark.parametrize(
    ("row", "depth", "colour_type", "key"),
    [
        (b"\x80", 1, 0, b"\0\1"),
        (b"\x40", 2, 0, b"\0\1"),
        (b"\x50", 4, 0, b"\0\5"),
        (b"\x55\0", 8, 0, b"\0\x55"),
        (b"\x55\x55\0\0", 16, 0, b"\x55\x55"),
        (b"\x55" * 6 + bytes(6), 16, 2, b"\x55" * 6),
        (b"\x55\x55\0\0\0\0\xff\xff", 16, 4, b""),
        (b"\x55" * 6 + bytes(8) + b"\xff\xff", 16, 6, b""),
    ],
)
def test_transparency_is_white_at_every_depth(tmp_path, row, depth, colour_type, key):
    path = png(tmp_path / "a.png", [row], 2, depth, colour_type, key and chunk(b"tRNS", key))
    assert read_image(path, (1, 1, 2)).tolist() == [[[255, 0]]]


@pytest.mark.parametrize("depth", ["12", "16", "floats"])
def test_a_tiff_in_which_zero_is_white(tmp_path, depth):
    Image.fromarray(DEPTHS[depth][0](255 - GREY[1])).save(tmp_path / "a.tif", tiffinfo={262: 0})
    assert np.array_equal(read_image(tmp_path / "a.tif", (1, 8, 12), DEPTHS[depth][1])[0], GREY[1])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_pillows(tmp_path, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    Image.fromarray(COLOUR[1]).save(tmp_path / "a.png", exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "a.png"))).transpose(2, 0, 1)
    deep = DEPTHS["16"][0](COLOUR[1])
    png(tmp_path / "b.png", deep.astype(">u2"), 12, 16, 2, chunk(b"eXIf", exif.tobytes()[6:]))
    for name, stored in (("c.tif", deep), ("d.tif", DEPTHS["floats"][0](COLOUR[1]))):
        tiff(tmp_path / name, stored, {274: (3, 1, orientation)})
    for name in ("a.png", "b.png", "c.tif", "d.tif"):
        assert np.array_equal(read_image(tmp_path / name, expected.shape), expected), name


def directory(tags):
    entries = b"".join(struct.pack("<2H2I", tag, *tags[tag]) for tag in sorted(tags))
    return b"II*\0\x08\0\0\0" + struct.pack("<H", len(tags)) + entries + bytes(4)


def tiff(path, pixels, tags):
    height, width, _ = pixels.shape
    needed = {256: width, 257: height, 258: 8 * pixels.itemsize, 259: 1, 262: 2, 273: 256, 277: 3, 278: height}
    needed |= {279: pixels.nbytes, 339: 3 if pixels.dtype.kind == "f" else 1}
    path.write_bytes(
        directory({tag: (3, 1, value) for tag, value in needed.items()} | tags).ljust(256, b"\0") + pixels.tobytes()
    )
    return path


TEXT = (2, 3, int.from_bytes(b"72", "little"))
ODD_EXIF = directory({274: (3, 1, 6), 282: TEXT, 283: TEXT, 296: (3, 1, 3)})


@pytest.mark.parametrize(
    ("marker", "body"),
    [
        (0xFE, b""),
        (0xE0, b"JFIF"),
        (0xE2, b"ICC_PROFILE\0"),
        (0xE2, b"MPF\0junk"),
        (0xED, b"Photoshop 3.0\08BIM\3\xed"),
    ],
)
def test_a_jpeg_with_odd_metadata_loads_upright(tmp_path, marker, body):
    Image.fromarray(COLOUR[1]).save(clean := io.BytesIO(), "JPEG")
    segments = [(0xE1, b"Exif\0\0" + ODD_EXIF), (marker, body)]
    added = b"".join(struct.pack(">2BH", 0xFF, code, len(content) + 2) + content for code, content in segments)
    (tmp_path / "0").mkdir()
    (tmp_path / "0/no suffix").write_bytes(b"\xff\xd8" + added + clean.getvalue()[2:])
    expected = np.rot90(np.asarray(Image.open(clean)), -1)
    assert np.array_equal(load_split(tmp_path, ["0"], (3, 12, 8)).images, first(expected[None]))


@pytest.mark.parametrize("place", ["before", "after"])
@pytest.mark.parametrize(
    "odd",
    [
        chunk(b"zTXt", b"a\0\0" + zlib.compress(bytes(PngImagePlugin.MAX_TEXT_CHUNK + 1))),
        chunk(b"iCCP", b"a\0\7"),
        chunk(b"tEXt", b"a\0b")[:-1] + b"!",
        chunk(b"pHYs", b"\0"),
        chunk(b"eXIf", b"junk"),
        chunk(b"eXIf", directory({274: TEXT})),
        chunk(b"tEXt", b"Raw profile type exif\0\n\n\nnot hex"),
    ],
    ids=range(7),
)
def test_a_png_with_odd_metadata_loads(tmp_path, odd, place):
    for k, path in enumerate(write(tmp_path, GREY, ".png")):
        png(path, GREY[k], 12, 8, 0, **{place: odd})
    assert held(load_dataset(tmp_path)) == sorted(image.tobytes() for image in GREY)


@pytest.mark.parametrize(
    "tags", [{282: TEXT, 283: TEXT, 296: (3, 1, 3)}, {274: TEXT}, {34665: (4, 1, 10**6)}, {700: (3, 1, 7)}]
)
def test_a_tiff_with_odd_metadata_loads(tmp_path, tags):
    assert np.array_equal(read_image(tiff(tmp_path / "a.tif", COLOUR[1], tags), (3, 8, 12)), first(COLOUR)[1])


@pytest.mark.parametrize(("suffix", "depth"), [(".jpg", None), (".png", "16"), (".tif", None), (".tif", "floats")])
def test_truncated_pixels_are_still_refused(tmp_path, suffix, depth):
    pixels = DEPTHS[depth][0](COLOUR[1]) if depth else COLOUR[1]
    path = tiff(tmp_path / "0.tif", pixels, {}) if suffix == ".tif" else write(tmp_path, [pixels], suffix)[0]
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(ValueError, match=f"^cannot read .*0{suffix}: [^\n]+$"):
        read_image(path, (3, 8, 12))


def test_deep_colour_in_separate_planes(tmp_path):
    planes = DEPTHS["16"][0](first(COLOUR)[1])
    size = planes[0].nbytes
    path = tiff(tmp_path / "a.tif", planes.reshape(8, 12, 3), {284: (3, 1, 2), 273: (3, 3, 240), 279: (3, 3, 246)})
    file = bytearray(path.read_bytes())
    file[240:252] = struct.pack("<6H", 256, 256 + size, 256 + 2 * size, size, size, size)
    path.write_bytes(file)
    assert np.array_equal(read_image(path, (3, 8, 12)), first(COLOUR)[1])


def with_extra_sample(path, bands, meaning):
    """Grey or RGB, and one more band."""
    count = bands.shape[2]
    return tiff(path, bands, {262: (3, 1, 2 if count == 4 else 1), 277: (3, 1, count), 338: (3, 1, meaning)})


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)], ids=["8", "16"])
@pytest.mark.parametrize(("meaning", "expected"), [(0, 51), (1, 51 + 153), (2, 20.4 + 153)])
def test_a_tiffs_extra_sample_is_alpha_only_if_it_says_so(tmp_path, channels, scale, meaning, expected):
    """Alpha is .4, so white adds 153. The value, 51, is weighted already if the meaning is 1."""
    bands = np.full((2, 2, channels + 1), [*[51] * channels, 102], np.uint8) * scale
    image = read_image(with_extra_sample(tmp_path / "a.tif", bands, meaning), (channels, 2, 2))
    assert image.numpy() == pytest.approx(expected, abs=1)


def test_an_earlier_run_keeps_its_misreading_of_extra_samples(tmp_path):
    for k, image in enumerate(GREY):
        (tmp_path / str(k % 2)).mkdir(exist_ok=True)
        with_extra_sample(tmp_path / f"{k % 2}/{k}.tif", np.dstack([image, 0 * image]) * np.uint16(257), 2)
    assert held(load_dataset(tmp_path, legacy=True)) == sorted(image.tobytes() for image in GREY)


@pytest.mark.parametrize(("mode", "suffix"), [("CMYK", "jpg"), ("CMYK", "tif"), ("YCbCr", "tif"), ("P", "tif")])
def test_other_colour_spaces_are_converted_as_pillow_does(tmp_path, mode, suffix):
    Image.fromarray(COLOUR[1]).convert(mode).save(path := tmp_path / f"a.{suffix}", compression="tiff_lzw")
    with Image.open(path) as image:
        assert np.array_equal(read_image(path, (3, 8, 12)).permute(1, 2, 0), image.convert("RGB"))


def test_an_orientation_is_found_wherever_it_is_kept(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    as_text = b"Raw profile type exif\0\nexif\n30\n" + exif.tobytes().hex().encode()
    late = png(tmp_path / "late.png", GREY[1], 12, 8, 0, after=chunk(b"eXIf", exif.tobytes()[6:]))
    for path in (late, png(tmp_path / "text.png", GREY[1], 12, 8, 0, chunk(b"tEXt", as_text))):
        assert np.array_equal(read_image(path, (1, 12, 8))[0], np.rot90(GREY[1], -1))
    Image.fromarray(GREY[1]).save(path := tmp_path / "xmp.jpg", xmp=b'<x tiff:Orientation="6"/>')
    assert np.array_equal(read_image(path, (1, 12, 8))[0], np.rot90(Image.open(path), -1))


@pytest.mark.parametrize("form", [lambda x: x, torch.from_numpy, lambda x: TensorDataset(torch.from_numpy(x))])
def test_ood_images_are_read_in_the_range_of_the_test_images(form):
    deep = DEPTHS["12"][0](GREY)
    assert np.array_equal(ood_sets(form(deep[:1]), as_split(deep, LABELS))["ood"], first(GREY[:1]))
    with pytest.raises(ValueError, match=r"OOD set 'ood'.* 0\.\.4095"):
        ood_sets(form(DEPTHS["16"][0](GREY)), as_split(deep, LABELS))


def test_blank_images_are_refused_with_the_cause(tmp_path):
    strokes = np.concatenate([np.full_like(COLOUR, 255), GREY[..., None]], axis=3)
    write(tmp_path, strokes, ".png")
    with pytest.raises(ValueError, match=r"come out blank: .*0\.png is drawn in white on transparency"):
        load_dataset(tmp_path)
    write(tmp_path, COLOUR[:4], ".png")
    with pytest.warns(UserWarning, match=r"2 images come out blank: .*4\.png"):
        load_dataset(tmp_path)
    np.savez(tmp_path / "a.npz", x=GREY / 1e6, y=LABELS)
    with pytest.raises(ValueError, match=r"a\.npz come out blank: every pixel reads as \[0\]"):
        load_dataset(tmp_path / "a.npz")


def test_heic_loads_upright(tmp_path):
    heif = pytest.importorskip("pillow_heif")
    (exif := Image.Exif())[0x0112] = 6
    picture = Image.fromarray(np.kron(GREY[1], np.ones((8, 8), np.uint8)))
    heif.from_pillow(picture).save(tmp_path / "a.heic", quality=-1, exif=exif.tobytes())
    assert np.abs(read_image(tmp_path / "a.heic", (1, 96, 64))[0].int().numpy() - np.rot90(picture, -1)).max() <= 1


def test_heic_without_its_decoder_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.delitem(Image.OPEN, "HEIF", raising=False)
    (tmp_path / "a.jpg").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    with pytest.raises(ValueError, match=r"a\.jpg: .*pip install pillow-heif"):
        read_image(tmp_path / "a.jpg", (3, 8, 8))
