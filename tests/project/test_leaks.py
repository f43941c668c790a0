"""Near copies and shared groups stay out of the test images or are reported, and a run keeps the split that it had."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import beta
from sklearn.datasets import load_sample_images

import divlib
from divlib.datasets import Split, hold_out, load_dataset
from divlib.datasets.copies import copies_in
from divlib.project.folder import Project
from divlib.spec import Spec
from divlib.study.records import Store
from divlib.study.running.run import run

STORED = Path(__file__).parents[1] / "stored/format-2/table"
QUICK = ("--members", 2, "--epochs", 2, "--set", "width=4", "--device", "cpu")


@pytest.fixture(scope="module")
def copies():
    """60 patches of photographs, each saved at three JPEG qualities; the groups say which patch."""
    china = load_sample_images().images[0]
    patches = [china[top : top + 32, left : left + 32] for top in range(230, 390, 32) for left in range(0, 384, 32)]
    images = []
    for patch in patches:
        for quality in (95, 75, 50):
            Image.fromarray(patch).save(file := io.BytesIO(), "JPEG", quality=quality)
            images.append(np.asarray(Image.open(file)).transpose(2, 0, 1))
    originals = torch.arange(len(images)) // 3
    return Split(torch.from_numpy(np.stack(images)), originals % 2, originals)


def originals_of(split, copies):
    known = {image.tobytes(): k for image, k in zip(copies.images.numpy(), copies.groups.tolist(), strict=True)}
    return {known[image.tobytes()] for image in split.images.numpy()}


def save(path, image):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image[0].numpy()).save(path)
    return path


def nudged(image):
    return image.clamp(min=1)


def write_table(digits):
    """A table that 0.2.0 reads in another way throughout: near copies, two labels, a split, a gap and a stray quote."""
    split, lines = digits.test[digits.test.labels < 3][:60], ["path,label,category,mode,notes"]
    for k in range(120):
        path = save(f"images/{k}.png", (nudged if k % 2 else torch.clone)(split.images[k // 2]))
        label = "#N/A" if k < 10 else split.labels[k // 2].item()
        note = '"blurry' if k == 109 else "fine"
        lines.append(f"{path},{label},{k % 5},{'test' if k % 4 else 'train'},{note}")
    Path("table.csv").write_text("\n".join(lines) + "\n")


@pytest.mark.filterwarnings("error")
def test_a_jpeg_saved_again_stays_on_one_side(copies, tmp_path):
    np.savez(tmp_path / "a.npz", x=copies.images, y=copies.labels)
    data = load_dataset(tmp_path / "a.npz")
    parts = [originals_of(split, copies) for split in (*hold_out(data.train, 0.25), data.test)]
    assert list(map(len, parts)) == [36, 12, 12] and len(set.union(*parts)) == 60


def test_near_copies_in_given_splits_are_counted(copies, tmp_path):
    train, test = copies[::3], copies[1:30:3]
    np.savez(tmp_path / "a.npz", x=train.images, y=train.labels, x_test=test.images, y_test=test.labels)
    with pytest.warns(UserWarning, match="^10 of 10 test images are near copies of train images"):
        load_dataset(tmp_path / "a.npz")


@given(st.randoms())
def test_copies_do_not_depend_on_the_order(copies, random):
    order = torch.tensor(random.sample(range(90), 90))
    assert torch.equal(copies_in(copies[order]), copies_in(copies[:90])[order])


def test_images_that_are_all_alike_are_not_copies(digits):
    assert len(copies_in(digits.train).unique()) > 0.99 * len(digits.train)
    labels = torch.arange(24) % 2
    noise = torch.randint(6, (24, 1, 8, 8), generator=torch.Generator().manual_seed(0))
    assert len(copies_in(Split((200 * labels[:, None, None, None] + noise).byte(), labels)).unique()) == 24


@pytest.mark.filterwarnings("ignore:no validation image")
def test_the_decisions_count_copies_once(copies):
    model = divlib.DeepEnsemble(torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3072, 2)), 1)
    assert len(divlib.calibrate(model, (copies.images, copies.labels)).calibration["labels"]) == 60


def test_a_run_of_format_2_keeps_its_rows_and_its_split(cli, digits):
    write_table(digits)
    shutil.copytree(STORED, "run")
    before = json.loads(Path("run/figures.json").read_text())
    with pytest.warns(UserWarning, match="test images are near copies of train images"):
        assert "already holds" in cli("train", "table.csv", "--out", "run", *QUICK)
        now = json.loads(cli("evaluate", "run", "--data", "table.csv", "--no-shift", "--json", "-"))
    assert now["classes"] == before["classes"] and now["nll"] == pytest.approx(before["nll"], abs=1e-4)
    assert json.loads(Path("run/run.json").read_text())["legacy"]
    assert "near copies of train images" in Path("run/report.html").read_text(encoding="utf-8")
    with pytest.raises(ValueError, match="'label', 'category' could each be the label"):
        cli("train", "table.csv", "--out", "new", *QUICK)


def test_a_study_run_that_format_2_began_keeps_its_rows_and_its_split(digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table(digits)
    shutil.copytree(STORED.with_name("study"), "runs/smoke")
    spec = Spec.of(
        dataset="table.csv",
        architecture="deep",
        members=2,
        backbone="resnet8",
        width=2,
        epochs=4,
        batch_size=16,
        shift="none",
    )
    steps = []
    with pytest.warns(UserWarning, match="near copies"):
        record = run(
            spec,
            Store("smoke", Path("runs")),
            divlib.Speed(device="cpu"),
            progress=lambda _, done, __: steps.append(done),
        )
    uninterrupted = json.loads(Path("runs/smoke/uninterrupted.txt").read_text())
    assert steps[0] == 8
    assert record.content["data"]["train"] == uninterrupted["train"]
    assert record.value("nll") == pytest.approx(uninterrupted["nll"], abs=0.02)


def test_new_test_images_get_their_own_report_with_what_they_share(cli, digits):
    split = digits.train[digits.train.labels < 3]
    labels = split.labels.tolist()
    rows = [f"{save(f'old/{k}.png', split.images[k])},{labels[k]},p{k // 3}" for k in range(120)]
    Path("old.csv").write_text("\n".join(["path,label,patient", *rows]))
    cli("train", "old.csv", "--out", "run", "--group", "patient", *QUICK)
    cli("evaluate", "run", "--no-shift")
    own = Path("run/report.html").read_bytes()
    trained_on = Project.open(Path("run")).data().train
    images = [*map(nudged, trained_on.images[:4]), *split.images[120:240]]
    labels = trained_on.labels[:4].tolist() + labels[120:240]
    rows = [f"{save(f'new/{labels[k]}/{k}.png', images[k])},{labels[k]},p{k // 3}" for k in range(124)]
    Path("later.csv").write_text("\n".join(["path,label,patient", *rows]))

    with pytest.warns(UserWarning) as caught:
        figures = json.loads(cli("evaluate", "run", "--no-shift", "--test", "later.csv", "--json", "-"))
    assert figures["warnings"] == [str(one.message) for one in caught]
    report = Path("run/report-later.html").read_text(encoding="utf-8")
    assert "4 of 124 test images are near copies of training images" in report
    assert f"{len(trained_on)} of 124 test images share a group with training images" in report
    with pytest.warns(UserWarning) as caught:
        cli("evaluate", "run", "--no-shift", "--test", "new")
    assert "not checked for the groups" in str(caught[0].message)
    assert Path("run/report.html").read_bytes() == own and b'class="caution"' not in own


@pytest.mark.parametrize("layout", ["p{}", "p{}/scans"])
def test_a_patients_folder_is_noticed_under_another_root(cli, digits, layout):
    split = digits.train[digits.train.labels < 3]

    def write(table, root, first, patients):
        paths = [f"{root}/{layout.format(patient)}/{k}.png" for k, patient in enumerate(patients)]
        rows = [f"{save(path, split.images[k])},{split.labels[k]}" for k, path in enumerate(paths, first)]
        Path(table).write_text("\n".join(["path,label", *rows]))

    write("old.csv", "old", 0, [k // 3 for k in range(120)])
    cli("train", "old.csv", "--out", "run", "--group", "folder", *QUICK)
    write("new.csv", "disk/later", 120, range(60))
    with pytest.warns(UserWarning) as caught:
        cli("evaluate", "run", "--no-shift", "--test", "new.csv")
    patients = len(Project.open(Path("run")).data().train.groups.unique())
    assert any(f"{patients} of 60 test images share a group with training" in str(one.message) for one in caught)


def test_the_interval_is_clopper_and_pearsons_and_counts_copies_once(cli, digits):
    split = digits.test[digits.test.labels < 3][:100]
    shutil.copy(Path(__file__).parents[1] / "stored/format-1/deep.safetensors", "model.safetensors")
    for name, times in (("once", 1), ("thrice", 3)):
        np.savez(name, x=split.images.repeat(times, 1, 1, 1), y=split.labels.repeat(times))
        command = ("evaluate", "model.safetensors", "--set", "size=8", "--no-shift", "--test", f"{name}.npz")
        figures = json.loads(cli(*command, "--json", "-"))
        right = round(100 * figures["accuracy"])
        low, high = beta.ppf(0.025, right, 101 - right), beta.ppf(0.975, right + 1, 100 - right)
        assert (figures["accuracy_low"], figures["accuracy_high"]) == pytest.approx((low, high))
        assert figures["accuracy_margin"] == pytest.approx(max(right / 100 - low, high - right / 100))
    assert f"[{low:.3f}, {high:.3f}]" in cli(*command)
