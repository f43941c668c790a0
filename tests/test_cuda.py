"""The GPU's fast paths against its plain one, and that against the CPU."""

from dataclasses import replace

import pytest
import torch

import divlib
from divlib import BatchEnsemble, DeepEnsemble, FDLEnsemble, Recipe, Speed, TreeNet, fit

pytestmark = [pytest.mark.cuda, pytest.mark.filterwarnings("error:could not")]  # a fallback would hide a failure

PLAIN = Speed(device="cuda", bf16=False, graph=False, batched=False)
RECIPE = Recipe(epochs=3, batch_size=64, lr=1e-3, crop=0)
CASES = [
    (DeepEnsemble, {"regularizer": "adp+weight_cos"}),
    (TreeNet, {"regularizer": "sd", "ortho_init": 0.4}),
    (TreeNet, {"regularizer": "sd_chi2", "noise_source": "adversarial"}),
    (BatchEnsemble, {"regularizer": "sd+nc"}),
    (FDLEnsemble, {"pretrain_optimizer": "adadelta"}),
]


@pytest.fixture(autouse=True)
def exact_convolutions():
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


def make(kind):
    return kind(divlib.backbone("resnet8", 10, shape=(1, 8, 8), width=8), 2)


def losses(kind, digits, recipe, speed, **options):
    return fit(make(kind), digits.train[:320], recipe, speed=speed, **options)[["cross_entropy", "weight_norm"]].values


def test_the_gpu_trains_as_the_cpu_does(digits):
    recipe = replace(RECIPE, regularizer="adp")
    assert losses(TreeNet, digits, recipe, PLAIN) == pytest.approx(
        losses(TreeNet, digits, recipe, Speed(device="cpu")), rel=0.01
    )


@pytest.mark.parametrize(("kind", "fields"), CASES)
def test_graphs_batching_and_bf16_train_as_the_plain_path_does(kind, fields, digits):
    recipe = replace(RECIPE, **fields)
    plain = losses(kind, digits, recipe, PLAIN)
    assert losses(kind, digits, recipe, replace(PLAIN, graph=True)) == pytest.approx(plain, rel=0.01)
    assert losses(kind, digits, recipe, replace(PLAIN, graph=True, batched=True)) == pytest.approx(plain, rel=0.05)
    assert losses(kind, digits, recipe, Speed()) == pytest.approx(plain, rel=0.2)


def test_a_captured_run_resumes(digits, tmp_path):
    def stop(done, total):
        if done == 7:
            raise KeyboardInterrupt

    recipe, speed = replace(RECIPE, regularizer="sd", crop=1, flip=True), replace(PLAIN, graph=True)
    with pytest.raises(KeyboardInterrupt):
        losses(TreeNet, digits, recipe, speed, checkpoint=tmp_path / "run", progress=stop)
    resumed = losses(TreeNet, digits, recipe, speed, checkpoint=tmp_path / "run")
    assert resumed == pytest.approx(losses(TreeNet, digits, recipe, speed), rel=0.01)


def test_the_gpu_is_the_default_and_scores_as_the_cpu_does(digits, tmp_path):
    model = make(TreeNet)
    fit(model, digits.train, replace(RECIPE, lr=0.02, regularizer="sd"))
    assert model.device.type == "cuda"
    divlib.save(model, tmp_path / "model")
    on_gpu, on_cpu = (
        divlib.evaluate(m, digits.test, shift="sliced").to_frame() for m in (model, divlib.load(tmp_path / "model"))
    )
    assert on_gpu.accuracy[0] > 0.8
    assert on_gpu.nll.values == pytest.approx(on_cpu.nll.values, rel=0.01)
