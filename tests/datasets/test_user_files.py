"""Files as people have them give the same result as clean ones, or one line that names the cause."""

import csv
import io
import os
import shutil
import tempfile
import unicodedata
from pathlib import Path
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from divlib.datasets import (
    as_images,
    as_split,
    cache,
    decoding,
    find_images,
    fingerprint,
    hold_out,
    load_dataset,
    read_image,
)
from divlib.datasets.files import contents
from divlib.files import data_folder
from divlib.text import escape_formula

pytestmark = pytest.mark.filterwarnings("error")

PIXELS = np.random.default_rng(0).integers(256, size=(20, 6, 8, 3), dtype=np.uint8)
FIRST = PIXELS.transpose(0, 3, 1, 2)
LABELS = ["cat", "éléphant gris"] * 10
NAMES = [f"{label}/{k}.png" for k, label in enumerate(LABELS)]
ROWS = list(zip(NAMES, LABELS, strict=True))


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def write(root, names, pixels=PIXELS):
    for name, image in zip(names, pixels, strict=False):
        save(root / name, image, format="PNG")
    return root


def identity(data):
    splits = [split for split in (data.train, data.validation, data.test) if split is not None]
    return data.classes, [fingerprint(split.images, split.labels) for split in splits]


def refused(message):
    return pytest.raises(ValueError, match=f"^[^\n]*{message}[^\n]*$")


def lines(template, rows=ROWS):
    return "".join(template.format(*row) for row in rows)


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "pets", NAMES)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return identity(load_dataset(write(tmp_path_factory.mktemp("clean"), NAMES)))


def test_a_folder_keeps_every_image_with_its_label(folder):
    data = load_dataset(folder)
    assert (data.classes, data.validation) == (("cat", "éléphant gris"), None)
    assert data.test.labels.bincount().tolist() == [2, 2]
    found = [
        (image.numpy().tobytes(), data.classes[label])
        for split in (data.train, data.test)
        for image, label in zip(split.images, split.labels, strict=True)
    ]
    assert sorted(found) == sorted((image.tobytes(), label) for image, label in zip(FIRST, LABELS, strict=True))


def test_names_nesting_and_junk_change_nothing(tmp_path, clean):
    endings = [".PNG", " copy (2).Png", ".jpg", "", "/deeper/ü.png"] * 4
    names = [f"{label}/{99 - k}{end}" for k, (label, end) in enumerate(zip(LABELS, endings, strict=True))]
    write(tmp_path, [unicodedata.normalize("NFD", name) for name in names])
    write(tmp_path, [".ipynb_checkpoints/a.png", "cat/.ipynb_checkpoints/a.png", "__MACOSX/cat/a.png"])
    for junk in (".DS_Store", "README.txt", "cat/Thumbs.db", "cat/._1.png", "cat/notes.json"):
        (tmp_path / junk).write_bytes(b"junk")
    (tmp_path / "cat/loop").symlink_to(tmp_path / "cat")
    assert identity(load_dataset(tmp_path)) == clean


@pytest.mark.parametrize(
    ("link", "target"),
    [("cat/up", ".."), ("cat/up", "../.."), ("cat/other", f"../{LABELS[1]}"), ("self", "."), ("up", "..")],
)
def test_links_within_the_data_add_no_images(folder, clean, link, target):
    (folder / link).symlink_to(target)
    assert identity(load_dataset(folder)) == clean
    assert len(list(find_images(folder))) == 20


@pytest.mark.parametrize("store", ["elsewhere", "pets/cat/.store"])
def test_links_to_other_images_are_followed_once(folder, clean, tmp_path, store):
    (tmp_path / store).mkdir()
    (folder / NAMES[0]).rename(tmp_path / store / "0.png")
    for name in "ab":
        (folder / "cat" / name).symlink_to(tmp_path / store)
    assert identity(load_dataset(folder)) == clean


def test_the_released_search_follows_every_link_but_a_loop(folder):
    (folder / "cat/other").symlink_to(folder / LABELS[1])
    data = load_dataset(folder, reading="released")
    assert (data.train.labels.bincount() + data.test.labels.bincount()).tolist() == [20, 10]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("name", ["cat/f.png", "f.csv", "f.npz"])
def test_a_pipe_is_refused_and_not_waited_for(folder, name):
    os.mkfifo(folder / name)
    with refused(f"{name}: it is a pipe"):
        load_dataset(folder if "/" in name else folder / name)


@pytest.mark.parametrize("splits", [("train", "val", "test"), ("Training_Set", "Validation", "testing")])
def test_split_folders_and_a_split_column_agree(tmp_path, splits):
    where = [splits[0]] * 14 + [splits[1]] * 5 + [splits[2]]
    rows = [(f"{split}/{name}", label, split) for (name, label), split in zip(ROWS, where, strict=True)]
    data = load_dataset(write(tmp_path, [row[0] for row in rows]))
    assert (len(data.train), len(data.validation), data.test.labels.tolist()) == (14, 5, [1])
    for heading in ("path,label,split\n", ""):
        (tmp_path / "list.csv").write_text(heading + lines("{},{},{}\n", rows), "utf-8")
        assert identity(load_dataset(tmp_path / "list.csv")) == identity(data)
    shutil.rmtree(tmp_path / splits[2])
    data = load_dataset(tmp_path)
    assert (len(data.train), len(data.validation), len(data.test)) == (11, 5, 3)


@pytest.mark.parametrize("classes", [("bus", "train"), ("-1", "2", "10")])
def test_class_names_and_their_order(tmp_path, classes):
    assert load_dataset(write(tmp_path, [f"{name}/{k}.png" for name in classes for k in range(2)])).classes == classes


@pytest.mark.parametrize(
    ("extra", "message"),
    [("test/c/1.png", "no training image of 'c'"), ("train/1.png", "1.png is left out"), ("x/1.png", "x is left out")],
)
def test_what_cannot_be_trained_on_is_pointed_out(tmp_path, extra, message):
    with pytest.warns(UserWarning, match=message):
        load_dataset(write(tmp_path, ["train/a/1.png", "train/b/1.png", "test/a/1.png", extra]))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "holds no images"),
        (["1.png"], "has no class folders"),
        (["train/1.png", "train/2.png", "test/1.png"], "has no class folders"),
        (["cat/1.png", "cat/2.png"], "only one class to train on, 'cat'"),
        (["cat/1.png", "dog/1.png", "eel/.hidden.png"], "eel holds no images"),
        (["cat/1.png", "dog/1.png"], "no class has more than one"),
        (["test/cat/1.png", "test/dog/1.png"], "no training images"),
    ],
)
def test_unusable_folders(tmp_path, names, message):
    with refused(message):
        load_dataset(write(tmp_path, names))


@pytest.mark.parametrize(("name", "length"), [("bad.png", 0), ("bad.png", 90), ("bad.HEIC", 3)])
def test_an_unreadable_image_is_named(folder, name, length):
    (folder / "cat" / name).write_bytes((folder / NAMES[0]).read_bytes()[:length])
    with refused(f"cannot read .*{name}"):
        load_dataset(folder)


GREY = PIXELS[0, :, :, 0]
GREY_FILES = {
    "rgb.bmp": Image.fromarray(GREY).convert("RGB"),
    "rgba.png": Image.fromarray(GREY).convert("RGBA"),
    "alpha.png": Image.fromarray(GREY).convert("LA"),
    "palette.gif": Image.fromarray(GREY).convert("P"),
    "cmyk.tif": Image.fromarray(GREY).convert("CMYK"),
    "16-bit.png": GREY.astype(np.uint16) * 257,
    "16-bit.tif": (GREY.astype(np.uint16) * 256).astype(">u2"),
    "float.tif": GREY.astype(np.float32) / 255,
}


@pytest.mark.parametrize("name", GREY_FILES)
def test_every_mode_gives_the_same_grey_image(tmp_path, name):
    path = save(tmp_path / "a" / name, GREY_FILES[name])
    save(tmp_path / "a/plain.png", GREY)
    data = load_dataset(write(tmp_path, ["b/1.png", "b/2.png"], PIXELS[1:, ..., 0]))
    assert np.array_equal(data.train.images[data.train.labels == 0], np.broadcast_to(GREY, (2, 1, 6, 8)))
    assert np.array_equal(read_image(path, (3, 6, 8)), np.broadcast_to(GREY, (3, 6, 8)))


def test_colour_modes_and_transparency(tmp_path):
    image = Image.fromarray(PIXELS[0])
    for name, stored in {
        "a.png": image.convert("RGBA"),
        "b.png": image.quantize(method=Image.Quantize.MEDIANCUT),
        "c.tif": image.convert("CMYK"),
    }.items():
        assert np.array_equal(read_image(save(tmp_path / name, stored), (3, 6, 8)), FIRST[0])
    image.putalpha(0)
    assert (read_image(save(tmp_path / "clear.png", image), (3, 6, 8)) == 255).all()


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation(tmp_path, clean, suffix, orientation, turns):
    (exif := Image.Exif())[0x0112] = orientation
    for name, pixels in zip(NAMES, PIXELS, strict=True):
        save((tmp_path / name).with_suffix(suffix), np.rot90(pixels, turns), exif=exif, lossless=True)
    assert identity(load_dataset(tmp_path)) == clean


def test_sizes(folder, tmp_path):
    odd = save(folder / "cat/odd.png", np.tile(PIXELS[0], (5, 2, 1)))
    assert load_dataset(folder).train.images.shape[1:] == (3, 6, 8)
    data = load_dataset(folder, size=5, channels=1)
    assert any(map(read_image(odd, (1, 5, 5)).equal, [*data.train.images, *data.test.images]))
    large = write(tmp_path / "large", NAMES[:4], np.kron(PIXELS[:4, ..., 0], np.ones((1, 50, 75), np.uint8)))
    assert load_dataset(large).train.images.shape[1:] == (1, 112, 224)


def test_limits(folder, monkeypatch):
    for size in (0, 1025, 2.5, "32", (1, 2, 3)):
        with refused("from 1 to 1024"):
            load_dataset(folder, size=size)
    with refused("no file or folder"):
        load_dataset(folder / "absent")
    with refused("is not a folder of class folders"):
        load_dataset(folder / NAMES[0])
    monkeypatch.setattr(contents, "fit_picture", None)  # both refusals come before any decoding
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    monkeypatch.setattr(cache, "MEMORY_LIMIT", 500)
    with refused("need 8.6 kB of disk in .*images, but 1.0 kB are free"):
        load_dataset(folder)
    Image.new("1", (1001, 1000)).save(folder / "cat/huge.png")
    monkeypatch.setattr(decoding.decoded, "MAX_MEGAPIXELS", 1)
    with refused("huge.png: 1001x1000 is over the limit"):
        load_dataset(folder)


WINDOWS = [(name.replace("/", "\\"), label) for name, label in ROWS]
TABLES = {
    "plain": ("path,label\n" + lines("{},{}\n")).encode(),
    "no heading": lines("{},{}\n").encode(),
    "unknown heading": ("Art,Datei\n" + lines("{1},{0}\n")).encode(),
    "other label heading": (",File Name,species\n" + lines("7,{},{}\n", ROWS[::-1])).encode(),
    "more columns": ("id,Class,notes,image_path\n" + lines('7,{1},"a, b",./{0}\n')).encode(),
    "excel": ("sep=;\r\nMy pets, 2024;\r\n;\r\nPath;Label\r\n" + lines("{};{}\r\n;\r\n")).encode("utf-8-sig"),
    "title like a heading": ("Images,2024\npath,label\n" + lines("{},{}\n")).encode(),
    "tabs": ("path\tlabel\n" + lines("{}\t{}\n")).encode("utf-16"),
    "padded": ("path , label\n\n" + lines(' {} , "{}" \n')).encode("cp1252"),
    "backslashes": ("path,label\n" + lines("{},{}\n", WINDOWS)).encode(),
    "drive": ("path,label\n" + lines("C:\\Users\\me\\pets\\{},{}\n", WINDOWS)).encode(),
    "from above": ("path,label\n" + lines("pets/{},{}\n")).encode(),
    "case": ("path,label\n" + lines("{},{}\n", [(name.upper(), label) for name, label in ROWS])).encode(),
    "macos": unicodedata.normalize("NFD", "path,label\r" + lines("{},{}\r")).encode(),
}


@pytest.mark.parametrize("form", TABLES)
def test_a_table_gives_what_the_folder_gives(folder, clean, form):
    (folder / "list.csv").write_bytes(TABLES[form])
    assert identity(load_dataset(folder / "list.csv")) == clean


def test_a_table_in_another_encoding_is_refused(folder):
    (folder / "list.csv").write_bytes(lines("{},{}\n", zip(NAMES[::2], "あ、" * 5, strict=True)).encode("shift_jis"))
    with refused("list.csv: it is not in UTF-8, UTF-16 or Windows-1252"):
        load_dataset(folder / "list.csv")


def test_absolute_paths(folder, clean, tmp_path):
    text = lines("{},{}\n", [(folder / name, label) for name, label in ROWS])
    (tmp_path / "list.csv").write_text(unicodedata.normalize("NFD", text), "utf-8")
    assert identity(load_dataset(tmp_path / "list.csv")) == clean
    (folder / NAMES[0]).rename(tmp_path / "0.png")
    with refused("line 1 names"):  # and not a file of the same name beside the table
        load_dataset(tmp_path / "list.csv")


@given(
    st.lists(st.text('ab1é ,;"|#=\\', min_size=1).map(lambda text: f"x{text}x"), min_size=2, max_size=2, unique=True),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_label_survives_any_dialect(classes, delimiter, quoting):
    classes = [" ".join(name.split()) + str(k) for k, name in enumerate(classes)]
    with tempfile.TemporaryDirectory() as name:
        root = write(Path(name), NAMES[:4])
        writer = csv.writer(text := io.StringIO(), delimiter=delimiter, quoting=quoting)
        writer.writerows([("path", "label"), *zip(NAMES, classes * 2, strict=False)])
        (root / "list.csv").write_bytes(text.getvalue().encode())
        assert load_dataset(root / "list.csv").classes == tuple(sorted(classes))


PIECES = [*',,,;\t|"\n\n\r#\0\x1a\\/~ é', "..", "C:", "path", "label", "split", "id", "test", "x" * 300, *NAMES[:4]]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_mangled_table_loads_or_is_refused_in_one_line(folder):
    random, loaded = Random(0), 0
    for _ in range(400):
        table = bytearray(random.choice(list(TABLES.values())))
        for _ in range(random.randint(1, 3)):
            start, piece = random.randrange(random.choice([30, len(table)])), random.choice(PIECES).encode()
            table[start : start + random.choice([0, 1, 9])] = random.choice([piece, piece, random.randbytes(1)])
        (folder / "list.csv").write_bytes(table)
        try:
            data = load_dataset(folder / "list.csv", group=random.choice([None, None, None, "id", "folder"]))
        except ValueError as error:
            assert type(error) is ValueError and "\n" not in str(error)
            assert not isinstance(error.__cause__, LookupError | TypeError | AttributeError)
        else:
            loaded += 1
            assert {image.tobytes() for image in data.train.images.numpy()} <= {image.tobytes() for image in FIRST}
    assert 20 < loaded < 380


@given(st.lists(st.text('a=+@\r\n\t ,"'), min_size=2, max_size=2))
def test_a_name_stays_in_its_cell_and_is_no_formula(names):
    csv.writer(text := io.StringIO(newline=""), lineterminator="\n").writerow(map(escape_formula, names))
    ((first, second),) = csv.reader(io.StringIO(text.getvalue(), newline=""))
    assert not any(cell.lstrip().startswith(("=", "+", "@")) or "\r" in cell for cell in (first, second))
    assert first.removeprefix("'").replace("\\r", "\r") == names[0]


@pytest.mark.parametrize(("labels", "classes"), [(["10.0", "9"], ("9", "10")), (["None", "007"], ("007", "None"))])
def test_table_labels_stay_text(folder, labels, classes):
    (folder / "list.csv").write_text(lines("{},{}\n", zip(NAMES, labels * 10, strict=True)), "utf-8")
    assert load_dataset(folder / "list.csv").classes == classes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "head them 'path' and 'label'"),
        ("path,age,kind\ncat/0.png,3,cat", "'age', 'kind' could each be the label"),
        ("path,split\ncat/0.png,train\ncat/2.png,test", "splits but no labels"),
        ("path,label\n", "lists no images"),
        ("path,label\n\ncat/0.png,", "line 3 has no label"),
        ("path,label\ncat/0.png,cat,big", "line 2 has 3 cells"),
        ("path,label\ndog/0.png,cat", "line 2 names 'dog/0.png'"),
        ("cat/0.png,\ncat/2.png,cat", "line 1 has no label"),
        ("path,label,split\ncat/0.png,cat,maybe", "line 2 has the split 'maybe'"),
        ("path,label\ncat/0.png,cat\ncat/0.png,dog", "lines 2 and 3 give 0.png different labels"),
    ],
)
def test_unusable_tables(folder, text, message):
    (folder / "list.csv").write_text(text)
    with refused(f"list.csv: .*{message}"):
        load_dataset(folder / "list.csv")


@pytest.mark.parametrize(
    "arrays",
    [
        {"images": PIXELS, "labels": LABELS},
        {"X": FIRST[::-1] / 255, "y": np.char.encode(LABELS[::-1], "utf-8")},
        {"arr_0": PIXELS.astype(np.float32), "arr_1": np.array(LABELS)[:, None]},
        {"x_train": PIXELS, "y_train": np.eye(2)[[0, 1] * 10], "class_names": LABELS[:2]},
    ],
)
def test_an_npz_gives_what_the_folder_gives(tmp_path, clean, arrays):
    np.savez_compressed(tmp_path / "data.npz", **arrays)
    assert identity(load_dataset(tmp_path / "data.npz")) == clean


def test_an_npz_with_splits_and_labels_that_start_anywhere(tmp_path):
    grey, labels = PIXELS[..., 0], np.array([10.0, 3.0] * 10)
    splits = {"train_images": grey[:12], "train_labels": labels[:12], "valX": grey[12:19], "valY": labels[12:19]}
    np.savez(tmp_path / "data.npz", **splits, x_test=grey[19:], y_test=labels[19:])
    data = load_dataset(tmp_path / "data.npz")
    assert (data.classes, len(data.train), len(data.validation)) == (("3", "10"), 12, 7)
    assert np.array_equal(data.test.images, grey[19:, None]) and data.test.labels.tolist() == [0]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": PIXELS, "b": LABELS}, r"but has \['a', 'b'\]"),
        ({"x": PIXELS, "y": LABELS, "x_test": PIXELS}, "needs the keys"),
        ({"x": PIXELS, "images": PIXELS, "y": LABELS}, "both 'x' and 'images'"),
        ({"x": PIXELS, "y": LABELS[1:]}, "20 images, but 'y' 19 labels"),
        ({"x": PIXELS, "y": np.array(LABELS, object)}, "'y' holds pickled objects"),
        ({"x": PIXELS, "y": np.linspace(0, 1, 20)}, "whole numbers or words"),
        ({"x": PIXELS, "y": np.ones((20, 2))}, "one label"),
        ({"x": PIXELS * np.nan, "y": LABELS}, "NaN"),
    ],
)
def test_unusable_npz_files(tmp_path, arrays, message):
    np.savez(tmp_path / "data.npz", **arrays)
    with refused(f"data.npz: .*{message}"):
        load_dataset(tmp_path / "data.npz")


def test_files_are_decoded_once_until_one_changes(folder, clean, monkeypatch):
    load_dataset(folder)
    with monkeypatch.context() as patch:
        patch.setattr(decoding, "format_of", None)
        assert identity(load_dataset(folder)) == clean
    save(folder / NAMES[0], 255 - PIXELS[0])
    assert identity(load_dataset(folder)) != clean


def test_damaged_and_old_cache_entries_go(folder, clean, tmp_path, monkeypatch):
    monkeypatch.setenv("DIVLIB_DATA", str(tmp_path))
    load_dataset(folder)
    for entry in (tmp_path / "cache/images").iterdir():
        entry.write_bytes(b"")
    (old := tmp_path / "cache/images/old.bin").touch()
    os.utime(old, (0, 0))
    assert identity(load_dataset(folder)) == clean
    assert not old.exists()


@pytest.mark.parametrize("limit", [500, 2**30])
def test_a_cache_entry_that_is_damaged_inside_is_made_again(folder, clean, tmp_path, monkeypatch, limit):
    monkeypatch.setenv("DIVLIB_DATA", str(tmp_path))
    monkeypatch.setattr(cache, "MEMORY_LIMIT", limit)
    load_dataset(folder)
    entries = {entry: entry.read_bytes() for entry in (tmp_path / "cache/images").iterdir() if entry.stat().st_size}
    assert len(entries) >= 3
    for entry, whole in entries.items():
        entry.write_bytes(whole[:1] + (bytes(400) if entry.suffix == ".bin" else b"7"))
        with entry.open("ab") as file:
            file.write(whole[file.tell() :])
        assert identity(load_dataset(folder)) == clean
        assert entry.read_bytes() == whole


def test_a_full_disk_only_loses_the_caching_of_small_data(folder, clean, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert identity(load_dataset(folder)) == clean
    monkeypatch.setattr(cache, "MEMORY_LIMIT", 500)
    with refused("cannot write to .*images.*No space left"):
        load_dataset(folder)


def test_small_data_needs_no_data_folder(folder, clean, monkeypatch):
    monkeypatch.setenv("DIVLIB_DATA", str(folder / NAMES[0]))
    assert identity(load_dataset(folder)) == clean


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="asks Linux what is mapped")
def test_large_data_stays_on_disk_and_is_the_same(folder, clean, monkeypatch):
    def on_disk(tensor):
        starts = [line.split("-")[0] for line in Path("/proc/self/maps").read_text().splitlines() if cached in line]
        return tensor.data_ptr() in [int(start, 16) for start in starts]

    cached = str(data_folder() / "cache")
    expected = [fingerprint(part.images, part.labels) for part in hold_out(load_dataset(folder).train, 0.25)]
    np.savez_compressed(folder / "data.npz", x=PIXELS / 255, y=LABELS)
    monkeypatch.setattr(cache, "MEMORY_LIMIT", 500)
    for source in (folder, folder / "data.npz"):
        data = load_dataset(source)
        parts = hold_out(data.train, 0.25)
        assert identity(data) == clean
        assert [fingerprint(part.images, part.labels) for part in parts] == expected
        assert all(on_disk(split.images) for split in (data.train, data.test, *parts))


FORMS = [
    lambda x: x,
    lambda x: x.astype(np.int64),
    lambda x: x.astype(np.uint16) * 257,
    lambda x: x.astype(np.float16) / 255,
    lambda x: x / 255,
    lambda x: x.astype(np.float32),
    lambda x: x[::-1].copy()[::-1],
    lambda x: x.tolist(),
    torch.tensor,
    lambda x: torch.tensor(x / 255, requires_grad=True),
]


@pytest.mark.parametrize("form", FORMS)
@given(st.tuples(st.integers(1, 4), st.sampled_from([1, 3]), st.integers(4, 9), st.integers(4, 9)), st.integers(0, 2))
def test_every_array_form_gives_the_same_images(form, shape, layout):
    expected = np.random.default_rng(shape).integers(256, size=shape, dtype=np.uint8)
    given = [expected, expected.transpose(0, 2, 3, 1), expected[:, 0] if shape[1] == 1 else expected][layout]
    result = as_images(form(given))
    assert result.dtype == torch.uint8 and np.array_equal(result, expected)


def test_images_that_are_right_are_not_copied(tmp_path):
    np.save(tmp_path / "x.npy", FIRST.copy())
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert (tensor := as_images(mapped)).data_ptr() == mapped.ctypes.data
    assert as_images(tensor) is tensor


@pytest.mark.parametrize(
    ("pixels", "labels", "message"),
    [
        (np.where(PIXELS == 7, np.nan, PIXELS), range(20), "NaN"),
        (PIXELS / 255 - 0.5, range(20), "negative values"),
        (PIXELS * 2.0, range(20), "out of range, up to 510"),
        (PIXELS / 200, range(20), "out of range, up to 1.275"),
        (PIXELS + np.inf, range(20), "out of range, up to inf"),
        (PIXELS.astype(str), range(20), "must hold numbers"),
        (PIXELS[..., :2], range(20), "1 or 3 channels"),
        (PIXELS[:0], [], "no images"),
        (np.zeros((32, 32, 3)), range(32), "one colour image"),
        ([PIXELS[0], PIXELS[1, 1:]], range(2), "all of one shape"),
        (PIXELS, range(19), "20 images need one label each"),
        (PIXELS, LABELS, "must be integers"),
        (PIXELS, np.ones(20), "must be integers"),
        (PIXELS, range(-1, 19), "one is negative"),
    ],
)
def test_unusable_arrays(pixels, labels, message):
    with refused(message):
        as_split(pixels, labels)


def test_as_split():
    split = as_split(PIXELS, np.arange(20, dtype=np.uint8)[:, None])
    assert np.array_equal(split.images, FIRST) and torch.equal(split.labels, torch.arange(20))


def test_find_images(tmp_path):
    write(tmp_path, ["b/2.png", "b/1.JPG", "a.png", "c/d/e.png", "b/._1.JPG", "empty/.hidden.png"])
    (tmp_path / "b/notes.txt").write_text("no image")
    found = [path.relative_to(tmp_path).as_posix() for path in find_images([tmp_path / "b/2.png", str(tmp_path)])]
    assert found == ["b/2.png", "a.png", "b/1.JPG", "b/2.png", "c/d/e.png"]
    for name, message in (("absent", "no file or folder"), ("empty", "no images in")):
        with refused(message):
            find_images([tmp_path / name])
