import csv
import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from divlib.datasets.corruptions import CORRUPTIONS, FAMILIES, apply, cached_corrupt, corrupt

SEVERITIES = range(1, 6)
DETERMINISTIC = (
    "gaussian_blur",
    "defocus_blur",
    "zoom_blur",
    "brightness",
    "contrast",
    "saturate",
    "pixelate",
    "jpeg_compression",
)

severities = st.integers(1, 5)
shapes = st.tuples(st.integers(0, 3), st.sampled_from([1, 3]), st.integers(1, 40), st.integers(1, 40))

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def random_images(*shape):
    return torch.from_numpy(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8))


# Against the authors' generator


@pytest.fixture(scope="module")
def clean(cifar10):
    return cifar10.test[:1000]


@pytest.fixture(scope="module")
def published(reference):
    with (reference / "corruption-stats.csv").open() as file:
        return {
            (row.pop("corruption"), int(row["severity"])): {key: float(value) for key, value in row.items()}
            for row in csv.DictReader(file)
        }


@pytest.mark.parametrize("name", DETERMINISTIC)
def test_deterministic_corruptions_match_pixel_for_pixel(name, clean, reference):
    with np.load(reference / "corruption-examples.npz") as examples:
        for severity in SEVERITIES:
            ours = corrupt(clean.images[:8], name, severity).permute(0, 2, 3, 1).float().numpy()
            assert np.abs(ours - examples[f"{name}_{severity}"]).mean() < 0.5, severity


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_statistics_match(name, clean, published):
    tolerance = 0.1 if name == "frost" else 0.05
    for severity in SEVERITIES:
        ours, theirs = corrupt(clean.images, name, severity).float(), published[name, severity]
        rmse = (ours - clean.images).square_().mean().sqrt()
        edge = (ours.diff(dim=2).abs_().mean() + ours.diff(dim=3).abs_().mean()) / 2
        assert rmse.item() == pytest.approx(theirs["rmse"], rel=tolerance), severity
        assert edge.item() == pytest.approx(theirs["edge"], rel=tolerance), severity
        assert ours.mean().item() == pytest.approx(theirs["mean"], abs=1.5), severity


@torch.inference_mode()
def test_a_trained_network_suffers_as_much(clean, published, reference_resnet):
    accuracy = {}
    for name in CORRUPTIONS:
        images = (corrupt(clean.images, name, 5) / 255).contiguous(memory_format=torch.channels_last)
        logits = torch.cat([reference_resnet(batch) for batch in images.split(25)])
        accuracy[name] = (logits.argmax(dim=1) == clean.labels).float().mean().item()
    assert accuracy == pytest.approx({name: published[name, 5]["accuracy"] for name in CORRUPTIONS}, abs=0.05)
    assert np.mean(list(accuracy.values())) == pytest.approx(0.534, abs=0.01)


# On any images


def test_the_families_are_those_of_cifar_c():
    assert Counter(FAMILIES.values()) == {"noise": 4, "blur": 5, "weather": 5, "digital": 5}


@pytest.mark.parametrize("name", CORRUPTIONS)
@settings(max_examples=10)
@given(shape=shapes, severity=severities)
@example(shape=(0, 3, 8, 8), severity=1)
@example(shape=(2, 3, 1, 1), severity=2)
@example(shape=(1, 1, 1, 1), severity=5)
@example(shape=(1, 3, 1, 500), severity=3)
@example(shape=(1, 3, 224, 300), severity=1)
def test_any_shape_comes_back_and_the_input_is_untouched(name, shape, severity):
    images = random_images(*shape)
    corrupted = corrupt(images, name, severity)
    assert (corrupted.shape, corrupted.dtype) == (shape, torch.uint8)
    corrupted.zero_()
    assert torch.equal(images, random_images(*shape))


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_black_and_white_images_divide_by_no_zero(name):
    flat = torch.tensor([0, 255], dtype=torch.uint8).view(2, 1, 1, 1).expand(2, 3, 4, 4)
    for severity in SEVERITIES:
        black, white = corrupt(flat, name, severity).float()
        assert black.mean() < white.mean()


@pytest.mark.parametrize("name", [name for name in CORRUPTIONS if FAMILIES[name] == "blur"] + ["elastic_transform"])
def test_flat_images_stay_flat_and_do_not_bleed_into_one_another(name):
    flat = torch.arange(256, dtype=torch.uint8).view(-1, 1, 1, 1).expand(-1, 3, 5, 7)
    for severity in SEVERITIES:
        assert torch.equal(corrupt(flat, name, severity), flat)


@given(shape=shapes, name=st.sampled_from(["pixelate", "jpeg_compression"]))
def test_pixelate_and_jpeg_are_pillows(shape, name, tmp_path_factory):
    images, file = random_images(*shape), tmp_path_factory.getbasetemp() / "corrupted.jpg"
    for before, after in zip(images, corrupt(images, name, 5, scaled=False), strict=True):
        picture = Image.fromarray(before.permute(1, 2, 0).squeeze(2).numpy())
        if name == "pixelate":
            small = [max(1, int(side * 0.65)) for side in picture.size]
            expected = picture.resize(small, Image.Resampling.BOX).resize(picture.size, Image.Resampling.BOX)
        else:
            picture.save(file, quality=40)
            expected = Image.open(file)
        assert np.abs(after.permute(1, 2, 0).squeeze(2).float().numpy() - np.asarray(expected)).mean() < 0.5


@pytest.mark.parametrize("name", [name for name in CORRUPTIONS if FAMILIES[name] != "noise" and name != "saturate"])
def test_grey_images_change_as_the_luma_of_colour_ones(name):
    grey = random_images(4, 1, 12, 17) // 3
    luma = torch.tensor([0.299, 0.587, 0.114]).view(3, 1, 1)
    for severity in (2, 5):
        expected = (corrupt(grey.expand(-1, 3, -1, -1), name, severity) * luma).sum(dim=1, keepdim=True)
        assert (corrupt(grey, name, severity) - expected).abs().mean() < 1


def test_grey_images_have_no_saturation_to_change():
    grey = random_images(4, 1, 8, 8)
    assert torch.equal(corrupt(grey, "saturate", 5), grey)


@pytest.mark.parametrize("name", CORRUPTIONS)
@settings(max_examples=3)
@given(severity=severities, seed=st.integers(0, 2**70))
def test_the_seed_alone_decides(name, severity, seed):
    images = random_images(4, 3, 16, 16)
    numpy_state, torch_state = np.random.get_state()[1:3], torch.get_rng_state()
    first = corrupt(images, name, severity, seed)
    assert torch.equal(first, corrupt(images, name, severity, seed))
    assert torch.equal(first, corrupt(images, name, severity, seed + 1)) == (name in DETERMINISTIC)
    np.testing.assert_equal(np.random.get_state()[1:3], numpy_state)
    assert torch.equal(torch.get_rng_state(), torch_state)


def test_the_output_is_that_of_this_version():
    """Records and caches rest on these pixels. The tolerance is for processors that round differently."""
    images = random_images(2, 3, 32, 32)
    change = {name: (corrupt(images, name, 5).float() - images).abs().mean().item() for name in CORRUPTIONS}
    pinned = {
        "gaussian_noise": 19.03,
        "shot_noise": 18.09,
        "impulse_noise": 8.63,
        "speckle_noise": 18.26,
        "gaussian_blur": 54.7,
        "defocus_blur": 60.05,
        "glass_blur": 65.32,
        "motion_blur": 49.69,
        "zoom_blur": 55.12,
        "snow": 48.52,
        "frost": 44.03,
        "fog": 43.79,
        "spatter": 5.33,
        "brightness": 31.15,
        "contrast": 54.68,
        "saturate": 29.45,
        "elastic_transform": 59.95,
        "pixelate": 46.69,
        "jpeg_compression": 53.75,
    }
    assert (apply.VERSION, change) == (1, pytest.approx(pinned, abs=0.02))


def test_no_two_images_share_their_noise():
    noisy = corrupt(torch.full((1000, 1, 8, 8), 128, dtype=torch.uint8), "gaussian_noise", 3)
    assert len(noisy.unique(dim=0)) == 1000


def test_arrays_and_strides_make_no_difference():
    images = random_images(3, 3, 9, 14)
    backwards = images.flip(3).numpy()[..., ::-1]
    backwards.flags.writeable = False
    for name in CORRUPTIONS:
        for same in (backwards, images.contiguous(memory_format=torch.channels_last)):
            assert torch.equal(corrupt(same, name, np.int64(4)), corrupt(images, name, 4)), name


@pytest.mark.cuda
def test_images_on_a_gpu_come_back_on_the_cpu():
    images = random_images(3, 3, 8, 8)
    assert torch.equal(cached_corrupt(images.cuda(), "fog", 2), corrupt(images, "fog", 2))


def test_working_memory_does_not_grow_with_the_batch():
    images = random_images(4000, 3, 32, 32)
    tracemalloc.start()
    corrupt(images, "contrast", 1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2 * images.numel()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "gausian_noise"}, "did you mean 'gaussian_noise'"),
        *[({"severity": bad}, "severity must be") for bad in (0, 6, 2.0, "3", True, None)],
        *[({"seed": bad}, "seed must be") for bad in (-1, 0.5, None)],
        ({"images": [[1]]}, "tensor or an array, not list"),
        ({"images": torch.zeros(1, 3, 8, 8)}, "uint8.*float32"),
        ({"images": np.zeros((1, 3, 8, 8), dtype=np.int64)}, "uint8.*int64"),
        ({"images": random_images(3, 8, 8)}, r"\(N, C, H, W\)"),
        ({"images": random_images(1, 8, 8, 3)}, "1 or 3 channels"),
        ({"images": random_images(1, 3, 0, 8)}, "at least one pixel"),
        ({"images": random_images(1, 1, 1, 70_000), "name": "jpeg_compression"}, "JPEG holds at most"),
    ],
)
def test_bad_input_names_the_cause(change, message):
    with pytest.raises(ValueError, match=message):
        corrupt(**{"images": random_images(1, 3, 8, 8), "name": "fog", "severity": 1} | change)


# The cache


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DIVLIB_DATA", str(tmp_path))
    return tmp_path / "cache"


@given(shape=shapes.filter(all), name=st.sampled_from(CORRUPTIONS), severity=severities, seed=st.integers(0, 2**70))
def test_the_second_call_reads_the_same_result_from_disk(shape, name, severity, seed):
    request = random_images(*shape), name, severity, seed
    assert torch.equal(cached_corrupt(*request), corrupt(*request))
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(apply, "corrupt")
        assert torch.equal(cached_corrupt(*request), corrupt(*request))


def test_every_argument_and_the_version_are_in_the_key(folder, monkeypatch):
    images = random_images(2, 3, 8, 8)
    request = {"images": images, "name": "fog", "severity": 1, "seed": 0}
    for change in ({}, {"images": images.flip(0)}, {"name": "snow"}, {"severity": 2}, {"seed": 1}):
        cached_corrupt(**request | change)
    monkeypatch.setattr(apply, "VERSION", apply.VERSION + 1)
    cached_corrupt(**request)
    assert len(list(folder.rglob("*.bin"))) == 6


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:100], lambda data: data + b"!", lambda data: bytes([data[0] ^ 1]) + data[1:]],
    ids=["empty", "cut short", "too long", "one bit"],
)
def test_a_damaged_file_is_made_again(folder, damage):
    images = random_images(2, 3, 8, 8)
    expected = cached_corrupt(images, "snow", 3)
    (file,) = folder.rglob("*.bin")
    whole = file.read_bytes()
    file.write_bytes(damage(whole))
    assert torch.equal(cached_corrupt(images, "snow", 3), expected)
    assert file.read_bytes() == whole


def test_an_unwritable_folder_only_loses_the_caching(folder):
    folder.write_text("a file where the folder should be")
    images = random_images(2, 3, 8, 8)
    assert torch.equal(cached_corrupt(images, "snow", 3), corrupt(images, "snow", 3))


@pytest.mark.parametrize("name", ["gaussian_blur", "defocus_blur", "motion_blur"])
def test_a_blur_hides_as_much_of_a_large_picture_as_of_a_small_one(name):
    """The reference is the 32-pixel corruption of the same picture."""

    def shrunk(images):
        return torch.nn.functional.avg_pool2d(images.float(), 5)

    picture = Image.open(Path(__file__).parents[2] / "data/photos/cat.png").convert("RGB").resize((160, 160))
    large = torch.tensor(np.asarray(picture)).permute(2, 0, 1)[None]
    small = shrunk(large).round().byte()
    wanted = (corrupt(small, name, 5).float() - small).abs().mean()
    scaled, plain = ((shrunk(corrupt(large, name, 5, scaled=on)) - small).abs().mean() for on in (True, False))
    assert scaled == pytest.approx(wanted, rel=0.25) and plain < wanted / 3


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_scaling_leaves_small_images_as_they_are_and_has_its_own_cache(name, folder):
    small, large = random_images(2, 3, 32, 50), random_images(1, 3, 48, 48)
    assert torch.equal(corrupt(small, name, 3), corrupt(small, name, 3, scaled=False))
    for scaled in (False, True):
        assert torch.equal(cached_corrupt(large, name, 3, scaled=scaled), corrupt(large, name, 3, scaled=scaled))
