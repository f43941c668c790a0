"""The GPU's fast paths against its plain one, and that against the CPU.

`python -m benchmarks.gpu` runs each class in a process of its own, and switches off the path that it is named after
if it fails. For its rehearsal it sets DIVLIB_REHEARSAL, which puts the CPU in the GPU's place.
"""

import os
from dataclasses import replace

import pytest
import torch

import divlib
from divlib import BatchEnsemble, DeepEnsemble, FDLEnsemble, Recipe, Speed, TreeNet, fit
from divlib.study.papers.selection import Selection
from divlib.study.records import Store
from divlib.study.running.run import run
from divlib.study.running.sweep import sweep
from divlib.training.speed import NotCaptured

DEVICE = "cpu" if os.environ.get("DIVLIB_REHEARSAL") else "cuda"
pytestmark = [pytest.mark.filterwarnings("error:could not", "error:.*capturable")]  # a fallback would hide a failure
pytestmark += [pytest.mark.cuda] if DEVICE == "cuda" else []

PLAIN = Speed(device=DEVICE, bf16=False, graph=False, batched=False, streams=False)
GRAPH = replace(PLAIN, graph=True)
RECIPE = Recipe(epochs=3, batch_size=64, lr=1e-3, crop=0)
EACH_CASE = pytest.mark.parametrize(
    ("kind", "recipe"),
    [
        (DeepEnsemble, replace(RECIPE, regularizer="adp")),
        (TreeNet, replace(RECIPE, regularizer="sd", ortho_init=0.4)),
        (TreeNet, replace(RECIPE, regularizer="sd_chi2", noise_source="adversarial")),
        (BatchEnsemble, replace(RECIPE, regularizer="sd+nc")),
        (FDLEnsemble, replace(RECIPE, pretrain_optimizer="adadelta")),
    ],
)


@pytest.fixture(autouse=True)
def exact_convolutions():
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


def make(kind):
    return kind(divlib.backbone("resnet8", 10, shape=(1, 8, 8), width=8), 2)


@pytest.fixture
def losses(digits):
    def train(kind, recipe, speed, **options):
        curve = fit(make(kind), digits.train[:320], recipe, speed=speed, **options)
        return curve[["cross_entropy", "weight_norm"]].values

    return train


class TestPlain:
    def test_the_gpu_trains_as_the_cpu_does(self, losses):
        recipe = replace(RECIPE, regularizer="adp")
        assert losses(TreeNet, recipe, PLAIN) == pytest.approx(
            losses(TreeNet, recipe, replace(PLAIN, device="cpu")), rel=0.01
        )

    def test_the_gpu_is_the_default_and_scores_as_the_cpu_does(self, digits, tmp_path):
        model = make(TreeNet)
        fit(model, digits.train, replace(RECIPE, lr=0.02, regularizer="sd"), speed=replace(PLAIN, device=None))
        assert model.device.type == ("cuda" if torch.cuda.is_available() else "cpu")
        divlib.save(model, tmp_path / "model")
        on_gpu, on_cpu = (
            divlib.evaluate(m, digits.test, shift="sliced").to_frame() for m in (model, divlib.load(tmp_path / "model"))
        )
        assert on_gpu.accuracy[0] > 0.7
        assert on_gpu.nll.values == pytest.approx(on_cpu.nll.values, rel=0.01)


class TestBf16:
    @EACH_CASE
    def test_it_trains_as_float32_does(self, kind, recipe, losses):
        assert losses(kind, recipe, replace(PLAIN, bf16=True)) == pytest.approx(losses(kind, recipe, PLAIN), rel=0.2)


class TestBatched:
    @EACH_CASE
    def test_it_trains_as_a_loop_does(self, kind, recipe, losses):
        batched = losses(kind, recipe, replace(PLAIN, batched=True))
        assert batched == pytest.approx(losses(kind, recipe, PLAIN), rel=0.05)


class TestGraph:
    @EACH_CASE
    def test_it_trains_as_plain_steps_do(self, kind, recipe, losses):
        assert losses(kind, recipe, GRAPH) == pytest.approx(losses(kind, recipe, PLAIN), rel=0.01)

    def test_fdls_graphs_replayed_from_one_pool_in_any_order_train_as_plain_steps_do(self, digits):
        def train(speed):
            model = FDLEnsemble(divlib.backbone("resnet8", 10, shape=(1, 8, 8), width=8), 3)
            return fit(model, digits.train[:640], RECIPE, speed=speed)[["cross_entropy", "weight_norm"]].values

        assert train(GRAPH) == pytest.approx(train(PLAIN), rel=0.01)

    def test_a_captured_run_resumes(self, losses, tmp_path):
        def stop(done, total):
            if done == 7:
                raise KeyboardInterrupt

        recipe = replace(RECIPE, regularizer="sd", crop=1, flip=True)
        with pytest.raises(KeyboardInterrupt):
            losses(TreeNet, recipe, GRAPH, checkpoint=tmp_path / "run", progress=stop)
        resumed = losses(TreeNet, recipe, GRAPH, checkpoint=tmp_path / "run")
        assert resumed == pytest.approx(losses(TreeNet, recipe, GRAPH), rel=0.01)


class TestFailedCapture:
    def test_training_goes_on_plainly_and_the_generator_still_works(self, digits):
        def train(speed):
            model = make(DeepEnsemble)
            model.register_forward_hook(lambda _, inputs, y: torch.dropout(y, 0.1, True) + 0 * y.sum().item())
            return fit(model, digits.train[:320], RECIPE, speed=speed).cross_entropy.values

        with pytest.warns(NotCaptured):
            assert train(GRAPH) == pytest.approx(train(PLAIN), rel=0.01)
        assert torch.rand(8, device=DEVICE).std() > 0


class TestStreams:
    @EACH_CASE
    def test_it_trains_as_one_stream_does(self, kind, recipe, losses):
        streams = losses(kind, recipe, replace(GRAPH, streams=True))
        assert streams == pytest.approx(losses(kind, recipe, GRAPH), rel=0.01)

    @pytest.mark.parametrize("kind", [TreeNet, DeepEnsemble])
    def test_kernels_that_are_long_enough_to_overlap_give_the_same_weights(self, kind):
        """The same deterministic kernels run in both, so any difference is a race."""
        images = torch.randint(256, (1280, 3, 32, 32), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
        models = [kind(divlib.backbone("resnet20", 10), 5) for _ in range(2)]
        for model, streams in zip(models, (False, True), strict=True):
            recipe, speed = Recipe(epochs=2, regularizer="sd"), replace(GRAPH, streams=streams)
            fit(model, (images, torch.arange(1280) % 10), recipe, speed=speed)
        torch.testing.assert_close(*(model.state_dict() for model in models))


class TestCompile:
    def test_a_compiled_and_captured_step_trains_as_a_plain_one_does(self, losses):
        recipe = replace(RECIPE, regularizer="sd")
        compiled = losses(TreeNet, recipe, replace(GRAPH, compile=True))
        assert compiled == pytest.approx(losses(TreeNet, recipe, PLAIN), rel=0.01)


class TestTogether:
    """The paths that the environment leaves on, with cuDNN's search and TF32, as in a sweep."""

    @EACH_CASE
    def test_they_train_as_the_plain_path_does(self, kind, recipe, losses):
        plain, speed = losses(kind, recipe, PLAIN), Speed(device=DEVICE).resolved()
        with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=True):
            for batched in {False, bool(speed.batched)}:
                assert losses(kind, recipe, replace(speed, batched=batched)) == pytest.approx(plain, rel=0.2)

    @pytest.mark.filterwarnings("default::divlib.training.speed.NotCaptured")
    def test_a_sweep_makes_a_weight_cos_run_whether_or_not_its_solver_can_be_captured(self, tmp_path):
        settings = {"regularizer": "weight_cos", "members": 2, "epochs": 1, "lr": 1e-3, "shift": "none"}
        (spec,), store = Selection.of("smoke", settings).specs(["fig5"]), Store("smoke", tmp_path, fresh=True)
        assert sweep([spec], store, [DEVICE], Speed()).errors == {}
        plain = run(spec, Store("smoke", tmp_path / "plain"), PLAIN).content["curve"]["regularizer"]
        assert store.get(spec).content["curve"]["regularizer"] == pytest.approx(plain, rel=0.05)
