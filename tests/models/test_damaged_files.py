"""Models and checkpoints that are changed, damaged or cannot be written."""

import errno
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn
from torch.utils.data import TensorDataset

import divlib
from divlib import DeepEnsemble, TreeNet
from divlib.files import atomic
from divlib.models import ENSEMBLES, storage
from divlib.training.checkpoint import lighten

STORED = Path(__file__).parents[1] / "stored/format-1"
IMAGES = torch.rand(6, 1, 8, 8, generator=torch.Generator().manual_seed(0))
MISSING = object()
VALUES = [MISSING, None, True, -1, 0, 1, 3, 10**6, 10**30, 0.5, float("nan"), "", "vgg16", "timm/", [], [0], [[]], {}]


def small(**options):
    return divlib.backbone("resnet8", 10, shape=(1, 8, 8), width=2, **options)


def header_of(path):
    with safe_open(path, "pt") as file:
        return json.loads(file.metadata()["divlib"])


def edited(source, target, place, value):
    """A copy of a stored file with one value of its header, at the keys `place`, replaced."""
    header = inner = header_of(source)
    for key in place[:-1]:
        inner = inner[key]
    if value is MISSING:
        del inner[place[-1]]
    else:
        inner[place[-1]] = value
    save_file(load_file(source), target, {"divlib": json.dumps(header)})
    return target


def places(value):
    children = value.items() if isinstance(value, dict) else enumerate(value[:1]) if isinstance(value, list) else ()
    return [place for key, child in children for place in [(key,), *((key, *rest) for rest in places(child))]]


def test_the_calibration_the_shape_and_group_norm_are_kept(tmp_path):
    model = TreeNet(small(norm="group"), 2).eval()
    model.calibration, model.shape = {"sets": torch.arange(3.0).double(), "a.b": torch.tensor(7)}, (1, 9, 9)
    divlib.save(model, path := tmp_path / "m.safetensors")
    loaded = divlib.load(path)
    torch.testing.assert_close(loaded.calibration, model.calibration)
    assert loaded.shape == (1, 9, 9) and torch.equal(loaded(IMAGES), model(IMAGES))
    older = divlib.load(STORED / "tree.safetensors")
    assert (older.calibration, older.shape) == ({}, (1, 8, 8))


def test_a_format_1_model_with_its_own_mean_still_normalises_twice(tmp_path):
    path = edited(STORED / "tree.safetensors", tmp_path / "m.safetensors", ("arguments", "mean"), [0.25])
    expected = divlib.load(STORED / "tree.safetensors")(IMAGES - 0.25)
    divlib.save(divlib.load(path), again := tmp_path / "again.safetensors")
    assert all(torch.equal(divlib.load(file)(IMAGES), expected) for file in (path, again))
    assert header_of(again)["format"] == storage.FORMAT


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        lambda network: setattr(network.conv1, "stride", (2, 2)),
        lambda network: setattr(network, "relu", nn.Tanh()),
        lambda network: setattr(network, "linear", nn.Linear(8, 3)),
        lambda network: network.bn1.register_forward_hook(lambda layer, inputs, output: -output),
    ],
)
def test_a_changed_backbone_is_not_saved_under_its_name(change, wrapped, tmp_path):
    def make():
        change(network := small())
        return network

    model = DeepEnsemble(small() if wrapped else make(), 1).eval()
    if wrapped:
        change(model.branches[0])
    with pytest.warns(UserWarning, match="model="):
        divlib.save(model, path := tmp_path / "m.safetensors")
    with pytest.raises(ValueError, match="your own network"):
        divlib.load(path)
    torch.testing.assert_close(divlib.load(path, make())(IMAGES), model(IMAGES))


@pytest.mark.parametrize("temperature", [0, -1, float("nan"), float("inf")])
def test_a_stored_temperature_must_be_positive(temperature, tmp_path):
    with pytest.raises(ValueError, match=r"m\.safetensors is damaged.*temperature"):
        divlib.load(edited(STORED / "deep.safetensors", tmp_path / "m.safetensors", ("temperature",), temperature))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits")
def test_an_inflated_header_is_refused_in_little_memory_and_time(tmp_path):
    edits = [("arguments", "members", 10**6), ("backbone", "width", 10**5), ("backbone", "classes", 10**9)]
    edits += [
        ("backbone", "name", name) for name in ("resnet6000002", "torchvision/vit_h_14", "torchvision/regnet_y_128gf")
    ]
    edits += [("backbone", "shape", [10**9, 8, 8]), ("backbone", "width", 10**4)]
    for kind in ENSEMBLES:
        for number, (*place, value) in enumerate(edits):
            edited(STORED / f"{kind}.safetensors", tmp_path / f"{kind}{number}", place, value)
    code = """if True:
        import pathlib, resource, sys, divlib, torchvision
        used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**29,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (120,) * 2)
        for path in sys.argv[1:]:
            try:
                divlib.load(path)
            except ValueError as error:
                print(error)
    """
    lines = subprocess.check_output([sys.executable, "-c", code, *tmp_path.iterdir()], text=True).splitlines()
    assert [line for line in lines if "allocate" in line] == [] and len(lines) == len(ENSEMBLES) * len(edits)


@settings(max_examples=100)
@given(st.sampled_from(list(ENSEMBLES)), st.data())
def test_a_model_with_any_header_predicts_or_is_refused_by_name(tmp_path_factory, kind, data):
    source, path = STORED / f"{kind}.safetensors", tmp_path_factory.getbasetemp() / "fuzzed.safetensors"
    edited(source, path, data.draw(st.sampled_from(places(header_of(source)))), data.draw(st.sampled_from(VALUES)))
    try:
        model = divlib.load(path)
    except ValueError as error:
        assert path.name in str(error) and "\n" not in str(error)
    else:
        torch.testing.assert_close(model.predict_proba(IMAGES).sum(1), torch.ones(6))


def resume(path):
    network, recipe = nn.Sequential(nn.Flatten(), nn.Linear(64, 6)), divlib.Recipe(epochs=2, batch_size=3)
    return divlib.fit(
        DeepEnsemble(network, 1), (IMAGES, range(6)), recipe, checkpoint=path, speed=divlib.Speed(device="cpu")
    )


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    resume(path := tmp_path_factory.mktemp("run") / "checkpoint")
    return path


@settings(max_examples=100)
@given(st.data())
def test_a_checkpoint_with_any_header_resumes_or_is_refused_by_name(checkpoint, data):
    header = header_of(checkpoint)
    header["recipe"] = {"lr": 0}  # one field stands for all
    place, value = data.draw(st.sampled_from(places(header))), data.draw(st.sampled_from(VALUES))
    try:
        curve = resume(edited(checkpoint, checkpoint.with_name("fuzzed"), place, value))
    except ValueError as error:
        assert "fuzzed" in str(error)
    else:
        assert curve.epoch.tolist() == [1, 2]


@pytest.mark.parametrize(
    "change", [{"0/0/exp_avg": None}, {"0/0/exp_avg": torch.ones(1)}, {"7/0/step": torch.ones(())}]
)
def test_a_checkpoint_with_a_wrong_optimiser_state_is_refused(checkpoint, change, tmp_path):
    tensors = {key: value for key, value in (load_file(checkpoint) | change).items() if value is not None}
    save_file(
        tensors, path := tmp_path / "checkpoint", {"divlib": json.dumps(header_of(checkpoint) | {"checksum": None})}
    )
    with pytest.raises(ValueError, match="checkpoint is damaged"):
        resume(path)


@pytest.fixture(scope="module")
def saved(digits, tmp_path_factory):
    model = divlib.calibrate(TreeNet(small(), 2), digits.test[:40])
    divlib.save(model, path := tmp_path_factory.mktemp("saved") / "model")
    return path


@given(st.booleans(), st.floats(0, 1, exclude_max=True), st.integers(0, 7))
def test_any_changed_bit_of_a_tensor_is_noticed(saved, checkpoint, is_model, share, bit):
    source, read = (saved, divlib.load) if is_model else (checkpoint, resume)
    content = bytearray(source.read_bytes())
    start = 8 + int.from_bytes(content[:8], "little")
    content[start + int(share * (len(content) - start))] ^= 1 << bit
    (path := source.with_name("flipped")).write_bytes(content)
    with pytest.raises(ValueError, match=r"flipped is damaged.*checksum"):
        read(path)


def test_halved_and_light_copies_open_and_have_their_own_checksums(saved, checkpoint, tmp_path):
    storage.halve(saved, half := tmp_path / "half")
    lighten(checkpoint, light := tmp_path / "light")
    ours, theirs = divlib.load(half), divlib.load(saved)
    torch.testing.assert_close(ours.predict_proba(IMAGES), theirs.predict_proba(IMAGES), atol=1e-2, rtol=0)
    torch.testing.assert_close(ours.calibration, theirs.calibration)
    assert resume(light).equals(resume(checkpoint))
    assert len({header_of(path)["checksum"] for path in (saved, half, checkpoint, light)}) == 4


@pytest.mark.parametrize("wrap", [lambda pair: pair, lambda pair: TensorDataset(*pair)])
def test_a_model_keeps_the_range_of_the_arrays_that_it_has_seen(wrap, tmp_path):
    images = wrap(((IMAGES * 4000).int(), torch.arange(6)))
    trained, calibrated = TreeNet(small(), 2), TreeNet(small(), 2)
    divlib.fit(trained, images, divlib.Recipe(epochs=1))
    divlib.calibrate(calibrated, images)
    for model in (trained, calibrated):
        divlib.save(model, tmp_path / "model")
        assert divlib.load(tmp_path / "model").reading == {"integers": 4095}


def test_a_model_takes_only_a_network_that_computes_the_same(tmp_path):
    def network(activation):
        return nn.Sequential(nn.Flatten(), nn.Linear(64, 8), activation, nn.Linear(8, 6))

    divlib.fit(model := DeepEnsemble(network(nn.ReLU()), 2), (IMAGES, range(6)), divlib.Recipe(epochs=1))
    divlib.save(model, path := tmp_path / "model")
    assert torch.equal(divlib.load(path, network(nn.Threshold(0, 0)))(IMAGES), model.cpu()(IMAGES))
    other = DeepEnsemble(network(nn.GELU()), 2, seed=1)
    before = other.member_weights()
    for wrong in (network(nn.GELU()), other):
        with pytest.raises(ValueError, match="holds another network"):
            divlib.load(path, wrong)
    assert torch.equal(other.member_weights(), before)


def test_a_full_disk_names_the_file_and_keeps_the_old_one(tmp_path):
    (path := tmp_path / "model").write_text("old")
    with pytest.raises(OSError, match=r"No space left.*model'$"), atomic(path) as scratch:
        scratch.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
