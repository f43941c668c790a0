"""The built-in sets, against torchvision's readers and files built by hand."""

import hashlib
import pickle
import struct
import sys
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.io import savemat
from sklearn.datasets import load_digits

from divlib.datasets import (
    BUILTIN,
    Split,
    fingerprint,
    hold_out,
    load_dataset,
    load_official_corruption,
    load_unlabelled,
)
from divlib.datasets.builtin import svhn, tinyimagenet

pytestmark = pytest.mark.filterwarnings("ignore:.*the published set has")


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    """An empty data folder on a machine that is offline, and can decode only with Pillow."""

    def offline(*_):
        raise OSError("no network")

    monkeypatch.setattr("torchvision.datasets.utils.download_url", offline)
    for reader in ("vips", "tiff"):
        monkeypatch.setitem(sys.modules, f"divlib.datasets.decoding.{reader}", None)
    monkeypatch.setenv("DIVLIB_DATA", str(tmp_path))
    return tmp_path


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


def same(split, images, labels):
    return np.array_equal(split.images, images) and split.labels.tolist() == list(labels)


def pairs(split):
    return Counter(zip((image.tobytes() for image in split.images.numpy()), split.labels.tolist(), strict=True))


def write_cifar(root, classes, batches, *, pickled=False):
    """`batches` maps a file's stem to its images and labels."""
    ten = classes == 10
    layouts = ("cifar-10-batches-bin", "cifar-10-batches-py") if ten else ("cifar-100-binary", "cifar-100-python")
    (folder := root / layouts[pickled]).mkdir(exist_ok=True)
    names = [f"class_{k}" for k in range(classes)]
    for stem, (images, labels) in batches.items():
        if pickled:
            batch = {"data": images.reshape(len(images), -1), "labels" if ten else "fine_labels": list(labels)}
            (folder / stem).write_bytes(pickle.dumps(batch, protocol=2))
        else:
            coarse = [] if ten else [19]
            records = (bytes([*coarse, label]) + image.tobytes() for image, label in zip(images, labels, strict=True))
            (folder / f"{stem}.bin").write_bytes(b"".join(records))
    if pickled:
        meta = {"label_names" if ten else "fine_label_names": names}
        (folder / ("batches.meta" if ten else "meta")).write_bytes(pickle.dumps(meta))
    else:
        (folder / ("batches.meta.txt" if ten else "fine_label_names.txt")).write_text("\n".join(names) + "\n\n")
    return folder


def cifar_batches(classes):
    stems = [f"data_batch_{k}" for k in range(1, 6)] + ["test_batch"] if classes == 10 else ["train", "test"]
    return {stem: (noise(3, 3, 32, 32, seed=k), [k, classes - 1, 0]) for k, stem in enumerate(stems)}


def write_mnist(root):
    (folder := root / "MNIST/raw").mkdir(parents=True)
    for stem, count in (("train", 7), ("t10k", 4)):
        images = struct.pack(">4I", 2051, count, 28, 28) + noise(count, 28, 28, seed=count).tobytes()
        (folder / f"{stem}-images-idx3-ubyte").write_bytes(images)
        (folder / f"{stem}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 2049, count) + bytes(range(count)))


def write_svhn(root, splits=("train", "test")):
    for seed, split in enumerate(splits):
        labels = np.arange(1, 11, dtype=np.uint8)[:, None]
        savemat(root / f"{split}_32x32.mat", {"X": noise(32, 32, 3, 10, seed=seed), "y": labels})


def write_tinyimagenet(root):
    folder = root / "tiny-imagenet-200"
    files = [f"train/{wnid}/images/{wnid}_{k}.JPEG" for wnid in ("n02", "n01") for k in range(12)]
    for seed, name in enumerate(files + [f"val/images/val_{k}.JPEG" for k in range(12)]):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise(64, 64, 3, seed=seed)).convert("RGB" if seed % 5 else "L").save(folder / name)
    (folder / "wnids.txt").write_text("n02\nn01\n")
    lines = [f"val_{k}.JPEG\tn0{1 + k % 2}\t0\t0\t9\t9\n" for k in range(12)]
    (folder / "val/val_annotations.txt").write_text("".join(sorted(lines)))
    return folder


@pytest.mark.parametrize("pickled", [False, True])
@pytest.mark.parametrize("classes", [10, 100])
def test_both_cifar_layouts_match_torchvision(root, monkeypatch, classes, pickled):
    (elsewhere := root / "elsewhere").mkdir()
    write_cifar(elsewhere, classes, cifar_batches(classes), pickled=True)
    write_cifar(root, classes, cifar_batches(classes), pickled=pickled)
    monkeypatch.setattr("torchvision.datasets.cifar.check_integrity", lambda *_: True)
    data = load_dataset(f"cifar{classes}")
    for split, train in ((data.train, True), (data.test, False)):
        theirs = getattr(torchvision.datasets, f"CIFAR{classes}")(elsewhere, train)
        assert same(split, theirs.data.transpose(0, 3, 1, 2), theirs.targets)
        assert data.classes == tuple(theirs.classes)


def test_only_the_published_pickles_are_opened(root):
    folder = write_cifar(root, 100, cifar_batches(100), pickled=True)
    (folder / "test").write_bytes(pickle.dumps(Fraction(1, 2)))
    with pytest.raises(ValueError, match=r"cifar-100-python: .* is not the published one"):
        load_dataset("cifar100")


def test_reduced_cifar100_is_the_same_from_any_order_and_from_itself(root):
    images, labels = noise(260, 3, 32, 32), np.array([0] * 230 + [1] * 30)
    images[-1] = images[0]  # the published set has identical images with different labels
    ranked = sorted(range(260), key=lambda k: (hashlib.sha256(images[k].transpose(1, 2, 0).tobytes()).digest(), k))
    dropped = [k for k in ranked if labels[k] == 0][200:]
    expected = [k for k in ranked if k not in dropped]
    for order in (list(range(260)), list(range(260))[::-1], expected[::-1]):
        test = [k for k in order if labels[k] == 1]
        write_cifar(root, 100, {"train": (images[order], labels[order]), "test": (images[test], labels[test])})
        data = load_dataset("cifar100", subset="reduced")
        assert same(data.train, images[expected], labels[expected])
        assert same(data.test, images[[k for k in ranked if labels[k] == 1]], [1] * 30)


def test_mnist_matches_torchvision(root):
    write_mnist(root)
    data = load_dataset("mnist")
    for split, train in ((data.train, True), (data.test, False)):
        theirs = torchvision.datasets.MNIST(root, train)
        assert same(split, theirs.data[:, None], theirs.targets.tolist())


def test_svhn_matches_torchvision(root, monkeypatch):
    write_svhn(root)
    monkeypatch.setattr("torchvision.datasets.svhn.check_integrity", lambda *_: True)
    data = load_dataset("svhn")
    for name in ("train", "test"):
        theirs = torchvision.datasets.SVHN(root, name)
        assert same(getattr(data, name), theirs.data, theirs.labels)


def test_reduced_svhn_needs_only_the_train_file(root, monkeypatch):
    write_svhn(root, ["train"])
    with pytest.raises(ValueError, match=r"test_32x32\.mat.*get it from http://ufldl"):
        load_dataset("svhn")
    with pytest.raises(ValueError, match="holds 10 images, and the reduced subset needs 20,000"):
        load_dataset("svhn", subset="reduced")
    monkeypatch.setattr(svhn, "REDUCED", {"train": slice(0, 6), "test": slice(6, 9)})
    data = load_dataset("svhn", subset="reduced")
    assert (data.train.labels.tolist(), data.test.labels.tolist()) == ([1, 2, 3, 4, 5, 6], [7, 8, 9])


def test_tinyimagenet_is_in_numerical_order_and_decoded_once(root, monkeypatch):
    folder = write_tinyimagenet(root)

    def decoded(names):
        return np.stack([np.asarray(Image.open(folder / name).convert("RGB")).transpose(2, 0, 1) for name in names])

    full = load_dataset("tinyimagenet")
    assert full.classes == ("n01", "n02")
    train = [f"train/{wnid}/images/{wnid}_{k}.JPEG" for wnid in full.classes for k in range(12)]
    assert same(full.train, decoded(train), [0] * 12 + [1] * 12)
    assert same(full.test, decoded(f"val/images/val_{k}.JPEG" for k in range(12)), [0, 1] * 6)

    monkeypatch.setattr(tinyimagenet, "REDUCED_TEST_IMAGES", 11)
    reduced = load_dataset("tinyimagenet", subset="reduced")
    assert same(reduced.train, full.train.images[[*range(10), *range(12, 22)]], [0] * 10 + [1] * 10)
    assert torch.equal(reduced.test.images, full.test.images[:11])

    monkeypatch.setattr(tinyimagenet, "fit_picture", None)
    assert torch.equal(load_dataset("tinyimagenet").test.images, full.test.images)


def test_too_few_images_give_both_counts(root):
    write_cifar(root, 100, cifar_batches(100))
    with pytest.warns(UserWarning, match="holds 3 train images, but the published set has 50,000"):
        load_dataset("cifar100")


@pytest.mark.parametrize("share", [0, 0.001, 0.5])
@pytest.mark.parametrize(
    ("name", "write", "file"),
    [
        ("cifar10", lambda root: write_cifar(root, 10, cifar_batches(10)), "data_batch_3.bin"),
        ("cifar10", lambda root: write_cifar(root, 10, cifar_batches(10)), "batches.meta.txt"),
        ("mnist", write_mnist, "t10k-images-idx3-ubyte"),
        ("mnist", write_mnist, "train-labels-idx1-ubyte"),
        ("svhn", write_svhn, "train_32x32.mat"),
        ("tinyimagenet", write_tinyimagenet, "val_3.JPEG"),
    ],
)
def test_a_truncated_file_is_named(root, name, write, file, share):
    write(root)
    path = next(root.rglob(file))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match=f"^cannot read [^\n]*{file}: [^\n]+$"):
        load_dataset(name)


def test_digits_are_all_there_and_split_for_good():
    data, theirs = load_dataset("digits"), load_digits()
    scaled = torch.tensor(np.rint(theirs.images / 16 * 255), dtype=torch.uint8)
    assert pairs(data.train) + pairs(data.test) == pairs(Split(scaled, torch.tensor(theirs.target)))
    assert data.test.images.shape == (500, 1, 8, 8)
    assert np.abs(data.test.labels.bincount().numpy() - np.bincount(theirs.target) * 500 / 1797).max() < 1
    assert fingerprint(data.test.images) == "c306d18c7f93e503"
    assert load_dataset("digits", size=(12, 10), channels=3).train.images.shape == (1297, 3, 12, 10)


def test_unlabelled_images_read_one_split_and_resize_as_torch_does(root):
    write_svhn(root, ["test"])
    original = torch.from_numpy(noise(32, 32, 3, 10)).permute(3, 2, 0, 1).float()
    expected = torch.nn.functional.interpolate(original, (12, 20), mode="bilinear", antialias=True)
    assert (load_unlabelled("svhn", (3, 12, 20)) - expected).abs().max() <= 1
    grey = torchvision.transforms.functional.rgb_to_grayscale(original)
    assert (load_unlabelled("svhn", (1, 32, 32)) - grey).abs().max() <= 1


def test_photos_are_fixed_and_differ_between_splits():
    train, test = (load_unlabelled("photos", (1, 8, 8), split=split) for split in ("train", "test"))
    assert (test.shape, test.dtype) == ((500, 1, 8, 8), torch.uint8)
    assert torch.equal(test, load_unlabelled("photos", (1, 8, 8)))
    assert not torch.equal(train, test)


def test_official_corruptions_come_in_blocks_with_their_own_labels(root):
    (folder := root / "CIFAR-100-C").mkdir()
    np.save(folder / "fog.npy", images := noise(20, 32, 32, 3))
    np.save(folder / "labels.npy", np.arange(20, dtype=np.uint8))
    assert same(load_official_corruption("cifar100", "fog", 2), images[4:8].transpose(0, 3, 1, 2), [4, 5, 6, 7])
    (folder / "snow.npy").write_bytes((folder / "fog.npy").read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"cannot read .*snow\.npy"):
        load_official_corruption("cifar100", "snow", 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: load_dataset("cifar-10"), "did you mean 'cifar10'"),
        (lambda: load_dataset("digits", subset="small"), "unknown subset"),
        (lambda: load_unlabelled("photo", (3, 8, 8)), "did you mean 'photos'"),
        (lambda: load_unlabelled("photos", (8, 8, 3)), "channels must be 1"),
        (lambda: load_official_corruption("svhn", "fog", 1), "official corruptions 'svhn'"),
        (lambda: load_official_corruption("cifar10", "fogg", 1), "did you mean 'fog'"),
        (lambda: load_official_corruption("cifar10", "fog", 0), "severity must be"),
        (lambda: hold_out(load_dataset("digits").test, 1), "between 0 and 1"),
        (lambda: hold_out(load_dataset("digits").test[:1], 0.5), "no class has more than one"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@given(st.lists(st.integers(0, 5), min_size=7, max_size=60), st.floats(0.01, 0.99), st.randoms())
def test_hold_out_is_a_stratified_partition_that_ignores_order(labels, share, random):
    whole = Split(torch.from_numpy(noise(len(labels), 1, 2, 2)), torch.tensor(labels))
    rest, held = hold_out(whole, share)
    assert pairs(rest) + pairs(held) == pairs(whole)
    assert len(held) and set(rest.labels.tolist()) == set(labels)
    assert (held.labels.bincount(minlength=6) - share * whole.labels.bincount(minlength=6)).abs().max() <= 1
    shuffled = whole[torch.tensor(random.sample(range(len(labels)), len(labels)))]
    assert pairs(hold_out(shuffled, share)[1]) == pairs(held)


def test_the_real_sets(real_data, monkeypatch):
    monkeypatch.setenv("DIVLIB_DATA", str(real_data))
    for name, counts, first_test_labels in [
        ("cifar10", (50_000, 10_000), [3, 8, 8, 0, 6]),
        ("cifar10_held_out", (40_000, 10_000), []),
        ("mnist", (60_000, 10_000), [7, 2, 1, 0, 4]),
        ("cifar100", (20_000, 10_000), []),
        ("svhn", (15_999, 4_001), []),
        ("tinyimagenet", (2_000, 4_000), [107, 139]),
    ]:
        data = load_dataset(name, subset="reduced")
        assert (len(data.train), len(data.test)) == counts == BUILTIN[name].reduced
        assert (data.shape, len(data.classes)) == (BUILTIN[name].shape, BUILTIN[name].classes)
        assert data.test.labels[: len(first_test_labels)].tolist() == first_test_labels
        assert set(data.train.labels.tolist()) == set(range(len(data.classes)))


def test_the_held_out_images_are_training_images_that_are_not_trained_on(cifar10, real_data, monkeypatch):
    monkeypatch.setenv("DIVLIB_DATA", str(real_data))
    data = load_dataset("cifar10_held_out")
    train, held, whole = (
        {image.tobytes() for image in split.images.numpy()} for split in (data.train, data.test, cifar10.train)
    )
    assert train | held == whole and not train & held and data.test.labels.bincount().tolist() == [1000] * 10
