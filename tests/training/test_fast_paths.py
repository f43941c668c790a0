"""Each fast path against the plain one, as far as a CPU can run it."""

import copy
import os
import platform
import subprocess
import sys
from dataclasses import replace

import hand_written
import pytest
import torch

import divlib
from divlib import BatchEnsemble, DeepEnsemble, FDLEnsemble, Recipe, Speed, TreeNet, fit
from divlib.models.noise import NOISE_MODES
from divlib.models.running import run_batched, run_looped
from divlib.training import memory
from divlib.training.fdl import FDLTrainer
from divlib.training.step import RegularizedTrainer, objective

PLAIN = Speed(device="cpu")
RECIPE = Recipe(epochs=2, batch_size=32, regularizer="sd+adp")
EVERYTHING = Recipe(regularizer="sd+adp+nc+chi2+weight_cos")


def small():
    return divlib.backbone("resnet8", 10, shape=(1, 8, 8), width=4)


def curve(kind, digits, speed):
    recipe = replace(RECIPE, regularizer="none") if kind is FDLEnsemble else RECIPE
    return fit(kind(small(), 3), digits.train[:100], recipe, speed=speed)[
        ["cross_entropy", "loss", "weight_norm"]
    ].values


@pytest.mark.parametrize("kind", [DeepEnsemble, TreeNet, BatchEnsemble, FDLEnsemble])
def test_batched_members_and_bf16_train_as_the_plain_path_does(kind, digits):
    plain = curve(kind, digits, PLAIN)
    assert curve(kind, digits, replace(PLAIN, batched=True)) == pytest.approx(plain, rel=2e-3)
    assert curve(kind, digits, replace(PLAIN, bf16=True)) == pytest.approx(plain, rel=0.1)


@pytest.mark.parametrize("mode", NOISE_MODES)
@pytest.mark.parametrize("kind", [DeepEnsemble, TreeNet])
def test_batched_members_have_the_looped_ones_gradients_and_running_statistics(kind, mode, digits):
    def after_a_pass(batched):
        model, batch = kind(small(), 3).double(), digits.train[:8]
        model.batched, images = batched, batch.images.double() / 255
        recipe = Recipe(regularizer="sd", noise_mode=mode)
        objective(model, recipe, "both", images, batch.labels, images.flip(2))[0].backward()
        return [parameter.grad for parameter in model.parameters()], model.state_dict()

    torch.testing.assert_close(after_a_pass(True), after_a_pass(False))


def test_batched_members_may_begin_with_a_batch_norm_that_has_no_weights():
    layers = [torch.nn.BatchNorm1d(3, affine=False), torch.nn.Linear(3, 2)]
    members = [copy.deepcopy(torch.nn.Sequential(*layers)) for _ in range(2)]
    twins, inputs = copy.deepcopy(members), torch.arange(12.0).view(4, 3).square()
    torch.testing.assert_close(run_batched(members, inputs), run_looped(twins, inputs))
    torch.testing.assert_close(members[1].state_dict(), twins[1].state_dict())


def test_the_environment_chooses_only_what_the_caller_leaves_open(monkeypatch):
    monkeypatch.setenv("DIVLIB_BF16", "1")
    monkeypatch.setenv("DIVLIB_BATCHED", "0")
    assert replace(PLAIN, batched=True).resolved() == Speed(
        device="cpu", bf16=True, graph=False, batched=True, streams=False
    )
    monkeypatch.setenv("DIVLIB_GRAPH", "off")
    with pytest.raises(ValueError, match="DIVLIB_GRAPH 'off'"):
        PLAIN.resolved()


def test_measuring_the_two_forms_does_not_train_the_model(digits):
    assert curve(TreeNet, digits, replace(PLAIN, batched="measure")) == pytest.approx(
        curve(TreeNet, digits, PLAIN), rel=2e-3
    )


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("kind", [TreeNet, BatchEnsemble])
def test_the_loss_compiles_without_a_graph_break(kind, batched, digits):
    torch.compiler.reset()
    model, batch = kind(small(), 2), digits.train[:16]
    model.batched = batched
    arguments = (EVERYTHING, "both", batch.images / 255, batch.labels, batch.images.flip(2) / 255)
    expected = objective(copy.deepcopy(model), *arguments)
    torch.testing.assert_close(torch.compile(objective, backend="eager", fullgraph=True)(model, *arguments), expected)


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("kind", [TreeNet, BatchEnsemble, FDLEnsemble])
def test_a_step_never_reads_a_tensor_on_the_host(kind, batched):
    """Tensors on the meta device have no values, so any read raises."""
    model = kind(small(), 2)
    model.batched = batched
    fdl = kind is FDLEnsemble
    if fdl:
        trainer = FDLTrainer(model, Recipe(), 1, PLAIN)
    else:
        trainer = RegularizedTrainer(model, replace(EVERYTHING, noise_source="adversarial"), 1, PLAIN, None)
    for optimizer in trainer.optimizers:
        optimizer.step = lambda: None  # the fused kernels are torch's own, and have no meta form
    model.to("meta")
    images, labels = torch.zeros(4, 1, 8, 8, device="meta"), torch.zeros(4, dtype=torch.int64, device="meta")
    trainer.fast.autocast = lambda: torch.autocast("cpu", enabled=False)
    arguments = ((0, 1), images, labels) if fdl else ("both", images, labels, images)
    assert trainer.update(*arguments).is_meta


def test_a_gpu_captures_and_measures_the_users_code_only_when_asked(monkeypatch):
    monkeypatch.setattr("divlib.training.speed.pick_device", lambda name: torch.device("cuda", 0))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    asked = Speed(device="cuda:0", bf16=True, graph=True, batched="measure", streams=False)
    assert Speed().resolved(ours=True) == asked.resolved(ours=False) == asked
    assert Speed().resolved(ours=False) == replace(asked, graph=False, batched=False)
    monkeypatch.setenv("DIVLIB_GRAPH", "1")
    assert Speed().resolved(ours=False).graph


@divlib.regularizers.define(on="images")
def spread(logits):
    return logits.var(0).mean()


def with_a_hook():
    model = TreeNet(small(), 2)
    model.branches[1].linear.register_forward_hook(lambda *_: None)
    return model


@pytest.mark.parametrize(
    ("make", "regularizer", "expected"),
    [
        (lambda: TreeNet(small(), 2), "sd+adp", True),
        (lambda: BatchEnsemble(small(), 2), "none", True),
        (lambda: FDLEnsemble(small(), 2), "none", True),
        (lambda: TreeNet(small(), 2), spread, False),
        (lambda: DeepEnsemble(hand_written.Plain(10), 2), "none", False),
        (lambda: divlib.CustomEnsemble(hand_written.Heads(10, 2), 2), "none", False),
        (with_a_hook, "none", False),
    ],
)
def test_fit_knows_whether_everything_is_divlibs_own(make, regularizer, expected, digits, monkeypatch):
    told = []
    resolved = Speed.resolved
    monkeypatch.setattr(Speed, "resolved", lambda speed, ours: told.append(ours) or resolved(speed, ours))
    fit(make(), digits.train[:8], Recipe(epochs=1, regularizer=regularizer), speed=PLAIN)
    assert told == [expected]


def test_a_failed_capture_warns_and_runs_plainly(digits):
    with pytest.warns(UserWarning, match="could not capture"):
        assert (curve(TreeNet, digits, replace(PLAIN, graph=True)) == curve(TreeNet, digits, PLAIN)).all()


def test_a_failed_compilation_warns_and_runs_plainly(digits, monkeypatch):
    def broken(*arguments):
        raise RuntimeError("no compiler")

    monkeypatch.setattr(torch, "compile", lambda *arguments, **options: broken)
    with pytest.warns(UserWarning, match="could not compile the loss, so it runs plainly: no compiler"):
        assert (curve(TreeNet, digits, replace(PLAIN, compile=True)) == curve(TreeNet, digits, PLAIN)).all()


def test_a_step_beyond_memory_is_refused_before_training(digits, monkeypatch):
    monkeypatch.setattr(memory, "_capacity", lambda device: 2**21)
    model = TreeNet(small(), 3)
    before = model.member_weights().clone()
    with pytest.raises(ValueError, match=r"a step on 1000 images of 8×8 needs at least .* smaller batch_size"):
        fit(model, digits.train, replace(RECIPE, batch_size=1000), speed=PLAIN)
    assert torch.equal(model.member_weights(), before)
    assert len(fit(model, digits.train[:16], RECIPE, speed=PLAIN)) == 2


def test_the_fdl_control_equals_the_routine_with_vanishing_losses(digits):
    models = [FDLEnsemble(small(), 3) for _ in range(2)]
    for model, weight in zip(models, (0, 1e-20), strict=True):
        fit(model, digits.train[:100], Recipe(epochs=2, batch_size=32, fdl_weight=weight), speed=PLAIN)
    torch.testing.assert_close(*(model.state_dict() for model in models), rtol=0, atol=1e-12)


@pytest.mark.skipif(sys.platform != "linux" or platform.machine() != "x86_64", reason="needs Linux on x86")
def test_fit_flushes_subnormals_on_every_thread_and_only_while_it_runs(digits):
    tiny, kept = torch.full((2**17,), 1e-40), []

    def count(*_):
        kept.append((tiny * 2).view(torch.int32).count_nonzero().item())

    torch.set_num_threads(2)
    try:
        count()
        fit(TreeNet(small(), 2), digits.train[:8], Recipe(epochs=1), speed=PLAIN, progress=count)
        count()
    finally:
        torch.set_num_threads(1)
    assert kept == [len(tiny), 0, len(tiny)]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_a_command_keeps_freed_memory_and_its_threads_do_not_spin_for_long():
    program = """if True:
        import resource, divlib.cli
        divlib.cli.app = lambda **options: None
        divlib.cli.main()
        from divlib.training.speed import tune_process
        tune_process()
        bytearray(2**26)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        bytearray(2**26)
        print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
    """
    environment = os.environ | {"OMP_DISPLAY_ENV": "VERBOSE"}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=True)
    assert int(done.stdout) < 16 and "GOMP_SPINCOUNT = '1000'" in done.stderr
