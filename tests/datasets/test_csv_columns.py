"""Tables and folders as competitions and labelling tools ship them: no row is lost, and no column is guessed."""

import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from divlib.datasets import load_dataset, load_split
from divlib.datasets.files.manifest import read_rows
from divlib.datasets.files.search import names_an_image

pytestmark = pytest.mark.filterwarnings("error")

PIXELS = np.random.default_rng(0).integers(256, size=(24, 1, 4, 4), dtype=np.uint8)
CLASSES = ("bus", "train", "y")
LABELS = CLASSES * 8
SPLITS = ["train"] * 18 + ["test"] * 6
IDS = [f"c{k}.v2" for k in range(24)]
FILES = [f"{name}.png" for name in IDS]
NUMBERS = [0, 1, 2] * 8
MARKS = [[int(label == name) for label in LABELS] for name in CLASSES]


def write(root, names):
    for name, image in zip(names, PIXELS, strict=False):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0]).save(root / name)
    return root


@pytest.fixture
def table(tmp_path):
    write(tmp_path, FILES)

    def written(heading, *columns):
        rows = [",".join(map(str, row)) for row in zip(*columns, strict=True)]
        (tmp_path / "list.csv").write_text("\n".join([heading, *rows]))
        return tmp_path / "list.csv"

    return written


def rows_of(split):
    places = {image.tobytes(): place for place, image in enumerate(PIXELS)}
    pairs = zip(split.images.numpy(), split.labels, strict=True)
    return {places[image.tobytes()]: split.classes[label] for image, label in pairs}


def is_whole(data):
    return rows_of(data.train) | rows_of(data.test) == dict(enumerate(LABELS))


def notes(marked):
    return [marked.get(k, "fine") for k in range(24)]


@pytest.mark.parametrize(
    ("heading", "columns"),
    [
        ("id,label", [IDS, LABELS]),
        ("Id,species", [IDS, LABELS]),
        ("image_id,notes,class", [IDS, notes({}), LABELS]),
        ("filename, bus, train, y", [FILES, *MARKS]),
        ("id,bus,train,y,eel,notes", [IDS, *np.array(MARKS, float), [0] * 24, range(24)]),
        ("path,class_id,class_name", [FILES, NUMBERS, LABELS]),
        ("path,x,y,label", [FILES, range(24), range(24), LABELS]),
        ("path,label,notes", [FILES, LABELS, notes({5: '"blurry'})]),
        ("path,label,notes", [FILES, LABELS, notes({5: '"blurry', 9: '"dark', 23: '"last'})]),
        ("id,label,notes", [IDS, LABELS, notes({5: '"blurry', 9: 'about 5"'})]),
        ("path,label,notes", [FILES, LABELS, notes({5: '"two, or\nthree, lines, of\nc1.v2.png"'})]),
        ("notes,path,label", [notes({5: '"blurry', 9: '"two\nlines"'}), FILES, LABELS]),
    ],
)
def test_every_row_is_read_with_its_label(table, heading, columns):
    assert is_whole(load_dataset(table(heading, *columns)))


@given(st.lists(st.lists(st.text('a,"\n', min_size=1).map("x{}x".format), min_size=2, max_size=3), max_size=4))
def test_well_formed_text_is_read_as_the_csv_module_reads_it(rows):
    text = "".join(",".join('"' + cell.replace('"', '""') + '"' for cell in row) + "\n" for row in rows)
    lines = text.splitlines(keepends=True)
    assert [cells for _, cells in read_rows(lines, ",", names_an_image)] == list(csv.reader(lines)) == rows


@pytest.mark.parametrize(
    ("heading", "columns"),
    [
        ("path,label,Train/Test", [FILES, LABELS, SPLITS]),
        ("path,fold,species", [FILES, SPLITS, LABELS]),
        ("path,label,phase,mode", [FILES, LABELS, ["arterial"] * 24, SPLITS]),
        ("path,label,split,fold2", [FILES, LABELS, SPLITS, SPLITS[::-1]]),
        ("path,label,is_test", [FILES, LABELS, [split == "test" for split in SPLITS]]),
        ("path,label,is_training_image", [FILES, LABELS, [int(split == "train") for split in SPLITS]]),
        ("path,bus,train,y,mode", [FILES, *MARKS, SPLITS]),
        ("", [SPLITS[1:] + SPLITS[:1], FILES[1:] + FILES[:1], LABELS[1:] + LABELS[:1]]),
    ],
)
def test_a_split_is_found_under_any_heading(table, heading, columns):
    data = load_dataset(table(heading, *columns))
    assert is_whole(data) and set(rows_of(data.test)) == set(range(18, 24))


@pytest.mark.parametrize(
    ("heading", "columns", "message"),
    [
        ("path,class,category", [FILES, LABELS, [0, 1] * 12], "'class', 'category' could each be the label"),
        ("path,label,label.1", [FILES, LABELS, [0, 1] * 12], "'label', 'label.1' could each be the label"),
        ("path,label,a,b", [FILES, LABELS, SPLITS, SPLITS[::-1]], "'a', 'b' could each be the split"),
        ("path,label,mode", [FILES, LABELS, ["tset", *SPLITS[1:]]], "line 2 has the split 'tset'"),
        ("path,label,held", [FILES, LABELS, [""] * 18 + SPLITS[18:]], "line 2 has no split under 'held'"),
        ("path,label,part", [FILES, LABELS, ["learn"] * 18 + SPLITS[18:]], "the split 'learn' under 'part'"),
        ("path,label,part", [FILES, LABELS, SPLITS[:18] + ["prueba"] * 6], "line 20 has the split 'prueba'"),
        ("path,a,b,c", [FILES, *MARKS[:2], [1] * 24], "line 2 marks 'a', 'c'"),
        ("path,a,b", [FILES, *MARKS[:2]], "line 4 marks no class"),
        ("path,kind,a,b", [FILES, LABELS, [0, 1] * 12, [1, 0] * 12], "'kind' or the columns 'a', 'b' could be"),
        ("id,label", [["gone", *IDS[1:]], LABELS], "line 2 names 'gone'"),
        *[
            ("path,label", [FILES, [*LABELS[:-1], mark]], "line 25 has no label: .* marks a missing value")
            for mark in ("NA", "#N/A", "NaN", "nan", "<NA>", "NULL", "#DIV/0!", "#NAME?", "#NV", "#WERT!")
        ],
    ],
)
def test_what_is_ambiguous_or_missing_is_refused(table, heading, columns, message):
    with pytest.raises(ValueError, match=message):
        load_dataset(table(heading, *columns))


def test_a_missing_value_is_no_group_and_no_class_of_an_array(table, tmp_path):
    with pytest.raises(ValueError, match="line 3 has no group"):
        load_dataset(table("path,label,patient", FILES, LABELS, notes({1: "#N/A"})), group="patient")
    np.savez(tmp_path / "a.npz", x=PIXELS, y=["nan", *LABELS[1:]])
    with pytest.raises(ValueError, match="'nan', which marks a missing value"):
        load_dataset(tmp_path / "a.npz")
    assert len(load_split(table("path,label", FILES, ["NA"] * 24), ["EU", "NA"], (1, 4, 4))) == 24


def test_the_only_other_column_is_the_label_whatever_it_holds(table):
    assert load_dataset(table("path,arm", FILES, ["test", "control"] * 12)).classes == ("control", "test")
    with pytest.warns(UserWarning, match="count as two classes"):
        load_dataset(table("path,arm", FILES, ["1", "1.0", "none"] * 8))


def test_a_flag_that_may_mean_validation_is_pointed_out(table):
    with pytest.warns(UserWarning, match="'is_valid' is not used"):
        assert load_dataset(table("path,label,is_valid", FILES, LABELS, MARKS[0])).validation is None


def test_ids_are_found_in_the_one_subfolder_that_has_them_all(table, tmp_path):
    (home := tmp_path / "competition").mkdir()
    path = table("id,label,notes", IDS, LABELS, notes({5: '"blurry'})).rename(home / "train.csv")
    write(home / "train", FILES)
    write(home / "test", FILES[:5])
    assert is_whole(load_dataset(path))
    write(home / "test", FILES)
    with pytest.raises(ValueError, match="could be those in 'test', 'train'"):
        load_dataset(path)
    write(tmp_path, [f"{IDS[3]}.bmp"])
    with pytest.raises(ValueError, match="add the extension"):
        load_dataset(table("id,label", IDS, LABELS))


@pytest.mark.parametrize("inner", ["", "one/", "{k}/"])
def test_a_class_named_train_is_a_class(tmp_path, inner):
    root = write(tmp_path, [f"{label}/{inner.format(k=k)}{k}.png" for k, label in enumerate(LABELS)])
    assert is_whole(load_dataset(root))


def test_test_images_may_all_be_trains(table, tmp_path):
    for source in (table("path,label", FILES, ["train"] * 24), write(tmp_path / "new", [f"train/{f}" for f in FILES])):
        assert load_split(source, CLASSES, (1, 4, 4)).labels.tolist() == [1] * 24


@pytest.mark.parametrize("other", ["test", "test/unknown", "test1", "unlabelled"])
def test_unlabelled_images_beside_train_are_left_out(tmp_path, other):
    write(tmp_path / "train", [f"{label}/{k}.png" for k, label in enumerate(LABELS)])
    write(tmp_path / other, FILES[:3])
    with pytest.warns(UserWarning, match=f"{other.partition('/')[0]} is left out"):
        assert is_whole(load_dataset(tmp_path))


def test_train_beside_one_other_folder_is_not_guessed(tmp_path):
    with pytest.raises(ValueError, match="could be the training split, or a class beside 'bus'"):
        load_dataset(write(tmp_path, ["train/steam/1.png", "train/diesel/1.png", "bus/1.png"]))


def test_subfolders_of_objects_get_a_hint(table, tmp_path):
    names = [f"{label}/object{k % 12}/{k}.png" for k, label in enumerate(LABELS)]
    root = write(tmp_path / "views", names)
    for source in (root, table("path,label", [f"views/{name}" for name in names], LABELS)):
        with pytest.warns(UserWarning, match="12 subfolders for 24 images.*--group folder"):
            load_dataset(source)
