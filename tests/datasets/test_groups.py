"""No split that divlib makes parts a group or identical images, and overlap in one that it is given is reported."""

import warnings

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from divlib.datasets import Split, fingerprint, hold_out, load_dataset, load_split, warn_of_overlap

pytestmark = pytest.mark.filterwarnings("error")

PIXELS = np.random.default_rng(0).integers(256, size=(60, 1, 4, 4), dtype=np.uint8)
OWNERS = np.arange(60) // 3
LABELS = OWNERS % 2
NAMES = [f"{label}/p{owner}/{k}.png" for k, (label, owner) in enumerate(zip(LABELS, OWNERS, strict=True))]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("views")
    for name, image in zip(NAMES, PIXELS, strict=True):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0]).save(root / name)
    return root


def table(folder, heading, *columns, step=1):
    rows = [",".join(map(str, row)) for row in zip(NAMES, LABELS, *columns, strict=True)]
    (folder / "list.csv").write_text("\n".join([heading, *rows[::step]]))
    return folder / "list.csv"


def contents(split):
    return sorted(image.tobytes() for image in split.images.numpy())


def owners(split):
    return {owner for image, owner in zip(PIXELS, OWNERS, strict=True) if image.tobytes() in contents(split)}


def test_a_group_lies_in_one_of_the_three_splits(folder):
    data = load_dataset(folder, group="folder")
    train, validation = hold_out(data.train, 0.25)
    assert [split.labels.bincount().tolist() for split in (train, validation, data.test)] == [[18, 18], [6, 6], [6, 6]]
    assert sorted([*owners(train), *owners(validation), *owners(data.test)]) == list(range(20))


def test_every_way_to_give_the_groups_splits_alike(folder, tmp_path):
    expected = contents(load_dataset(folder, group="folder").test)
    renamed = table(folder, "path,species,Patient ID", [f"x{99 - owner}" for owner in OWNERS], step=-1)
    assert contents(load_dataset(renamed, group="patient_id").test) == expected
    assert contents(load_dataset(table(folder, "path,label"), group="folder").test) == expected
    spelt = table(folder, "path,label,id", [f"{owner}{'.0' * (k % 2)}" for k, owner in enumerate(OWNERS)])
    assert contents(load_dataset(spelt, group="id").test) == expected
    np.savez(tmp_path / "a.npz", x=PIXELS, y=LABELS, patient=OWNERS)
    assert contents(load_dataset(tmp_path / "a.npz", group="patient").test) == expected


@given(
    st.lists(st.tuples(st.integers(0, 59), st.integers(0, 3), st.integers(0, 40)), max_size=40),
    st.booleans(),
    st.floats(0.01, 0.99),
    st.randoms(),
)
def test_hold_out_parts_nothing_and_ignores_order(rows, grouped, share, random):
    def cut(rows):
        picks, labels, groups = torch.tensor(rows).T
        images = torch.from_numpy(np.concatenate([PIXELS, 255 - PIXELS]))[picks]
        with warnings.catch_warnings(action="ignore"):  # of classes with too few groups
            return hold_out(Split(images, labels, groups if grouped else None), share)

    rows = rows + [(60 + k, 4, 60 + k) for k in range(30)]  # so that something can always be held out
    rest, held = cut(rows)
    assert len(held) and len(rest) + len(held) == len(rows)
    assert set(rest.labels.tolist()) == {label for _, label, _ in rows}
    assert not set(contents(rest)) & set(contents(held))
    assert not grouped or not set(rest.groups.tolist()) & set(held.groups.tolist())
    assert contents(cut(random.sample(rows, len(rows)))[1]) == contents(held)


@pytest.mark.parametrize("share", [0.1, 0.2, 0.3, 0.5, 0.9])
def test_equal_groups_give_the_share_exactly(share):
    held = hold_out(Split(*map(torch.from_numpy, (PIXELS, LABELS, OWNERS))), share)[1]
    assert held.labels.bincount().tolist() == [round(30 * share)] * 2


def test_a_class_in_one_group_is_kept_for_training_and_pointed_out():
    split = Split(*map(torch.from_numpy, (PIXELS, LABELS, np.where(LABELS, 99, OWNERS))))
    with pytest.warns(UserWarning, match=r"classes numbered \[1\]"):
        assert hold_out(split, 0.2)[1].labels.tolist() == [0] * 6


def test_splits_are_those_of_the_release_unless_images_repeat(tmp_path):
    def prints(data):
        return [fingerprint(split.images) for split in (data.test, hold_out(data.train, 0.25, data.reading)[1])]

    np.savez(tmp_path / "plain.npz", x=PIXELS, y=LABELS)
    assert prints(load_dataset(tmp_path / "plain.npz")) == ["badd4839355db944", "66c281963fdf3953"]
    np.savez(tmp_path / "copies.npz", x=PIXELS[OWNERS // 2], y=OWNERS // 2 % 2 * (OWNERS < 18))
    with pytest.warns(UserWarning, match="test images are identical to train images"):
        assert prints(load_dataset(tmp_path / "copies.npz", reading="released")) == [
            "67061f466747f20c",
            "4b439dd1fa232aa5",
        ]
    data = load_dataset(tmp_path / "copies.npz")
    assert not set(contents(data.train)) & set(contents(data.test))


def test_overlap_in_given_splits_is_counted(folder, tmp_path):
    path = table(folder, "path,label,split,patient", ["train"] * 49 + ["test"] * 11, OWNERS)
    with pytest.warns(UserWarning, match="^2 of 11 test images share a group with train images"):
        assert len(load_dataset(path, group="patient").test) == 11
    np.savez(tmp_path / "a.npz", x=PIXELS[:50], y=LABELS[:50], x_test=PIXELS[47:], y_test=LABELS[47:])
    with pytest.warns(UserWarning, match="^3 of 13 test images are identical to train images"):
        data = load_dataset(tmp_path / "a.npz")
    with pytest.warns(UserWarning, match="^50 of 60 new images are identical to train images"):
        warn_of_overlap({"train": data.train, "new": load_split(folder, data.classes, data.shape)})


@pytest.mark.parametrize("name", ["patient_id", "Subject", "objectID", "case no"])
def test_an_unused_column_of_ids_gets_a_hint(folder, name):
    with pytest.warns(UserWarning, match=f"20 values of '{name}' for 60 images.*--group"):
        load_dataset(table(folder, f"path,label,{name}", OWNERS))


def test_other_columns_get_no_hint(folder):
    path = table(folder, "path,label,id,class_id,age,is_blurred", range(60), LABELS, OWNERS, np.arange(60) % 2)
    with pytest.warns(UserWarning, match="20 subfolders"):  # which come after any column
        assert load_dataset(path).train.groups is None


def test_groups_that_cannot_be_used_are_refused(folder, tmp_path):
    np.savez(tmp_path / "a.npz", x=PIXELS, y=LABELS, short=OWNERS[1:], site=LABELS * 0)
    for label in "ab":
        (tmp_path / label).mkdir()
        Image.fromarray(PIXELS[0, 0]).save(tmp_path / label / "0.png")
    path = table(folder, "path,label,patient", ["", *OWNERS[1:]])
    for source, group, message in [
        (path, "patent", "did you mean 'patient'"),
        (path, "patient", "line 2 has no group"),
        (folder, "patient", "has no column 'patient'"),
        (tmp_path, "folder", "no subfolders to group"),
        (tmp_path / "a.npz", "patient", "needs a key 'patient'"),
        (tmp_path / "a.npz", "short", "60 images, but 'short' 59 groups"),
        (tmp_path / "a.npz", "site", "too few groups"),
        ("digits", "folder", "has no groups"),
    ]:
        with pytest.raises(ValueError, match=message):
            load_dataset(source, group=group)


def test_a_new_set_takes_the_given_classes_and_shape(folder, tmp_path):
    split = load_split(folder, ["2", "1", "0"], (3, 2, 2))
    assert (split.images.shape, split.labels.bincount().tolist()) == ((60, 3, 2, 2), [0, 30, 30])
    np.savez(tmp_path / "a.npz", x_val=PIXELS[:2], y_val=[1, 1], x_test=PIXELS[2:3], y_test=[1])
    assert load_split(tmp_path / "a.npz", ["0", "1"], (1, 4, 4)).labels.tolist() == [1, 1, 1]
    with pytest.raises(ValueError, match="classes that the model lacks: '1'; it knows '0', 'cat'"):
        load_split(folder, ["0", "cat"], (1, 4, 4))
