"""Training steps on fake CUDA tensors. They have no values, but PyTorch picks a GPU's operators for them."""

import copy
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from torch._subclasses import FakeTensorMode

import divlib
from divlib import BatchEnsemble, DeepEnsemble, FDLEnsemble, Recipe, Speed, TreeNet
from divlib.models.noise import NOISE_MODES
from divlib.regularizers import REGULARIZERS
from divlib.study.running.sweep import devices
from divlib.training.fdl import FDLTrainer
from divlib.training.speed import WARM_UP_STEPS, NotCaptured
from divlib.training.step import RegularizedTrainer

pytestmark = pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="this PyTorch was built without CUDA")

EVERY_TERM = "+".join(REGULARIZERS)
BOTH_FORMS = pytest.mark.parametrize("batched", [False, True], ids=["looped", "batched"])


def gradients(loss):
    """Autograd's engine needs a real device, so this calls its nodes, latest first. It maps leaves to gradients."""
    waiting, leaves = {loss.grad_fn: {0: torch.ones_like(loss)}}, {}
    while waiting:
        node = max(waiting, key=lambda node: -1 if hasattr(node, "variable") else node._sequence_nr())
        arrived = waiting.pop(node)
        if hasattr(node, "variable"):
            leaves[node.variable] = arrived[0]
            continue
        with torch.no_grad(), torch._C._DisableAutocast():
            results = node(*map(arrived.get, range(len(node._input_metadata))))
        results = results if isinstance(results, tuple) else (results,)
        for (target, slot), result in zip(node.next_functions, results, strict=True):
            if target is not None and result is not None:
                wanted, slots = target._input_metadata[slot], waiting.setdefault(target, {})
                result = result.sum_to_size(wanted.shape).to(wanted.dtype)
                slots[slot] = slots[slot] + result if slot in slots else result
    return leaves


@pytest.fixture
def stepper_for(monkeypatch):
    """Makes a function that takes a step on fake tensors, and returns its statistics."""

    def backward(loss):
        for leaf, gradient in gradients(loss).items():
            leaf.grad = gradient

    monkeypatch.setattr(torch.Tensor, "backward", backward)
    monkeypatch.setattr(torch.autograd, "grad", lambda loss, leaf: (gradients(loss)[leaf],))
    monkeypatch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **options: True)

    def make(kind, recipe, batched=False, backbone="resnet8", norm="batch", **speed):
        model, mode = kind(divlib.backbone(backbone, 10, shape=(1, 8, 8), width=4, norm=norm), 2), FakeTensorMode()
        model.batched = batched
        if kind is FDLEnsemble:
            trainer = FDLTrainer(model, recipe, 1, Speed(**speed))
        else:
            trainer = RegularizedTrainer(model, recipe, 1, Speed(**speed), None)
        with mode:
            fakes = {}
            for layer in model.modules():
                for state in (layer._parameters, layer._buffers):
                    for name, real in state.items():
                        if real is not None:
                            fake = torch.empty_strided(real.shape, real.stride(), dtype=real.dtype, device="cuda")
                            state[name] = fakes[real] = fake.requires_grad_(real.requires_grad)
            images, labels = torch.zeros(4, 1, 8, 8, device="cuda"), torch.zeros(4, dtype=torch.int64, device="cuda")
        for optimizer in trainer.optimizers:
            optimizer.step = lambda: None  # the fused kernels are torch's own, and ask the driver whether it captures
            for group in optimizer.param_groups:
                group["params"] = [fakes[parameter] for parameter in group["params"]]
        noise = [images] if recipe.uses_noise else []

        def step(phase=(0, 1) if kind is FDLEnsemble else "both"):
            with mode:
                assert trainer.fast.run(trainer.update, phase, images, labels, *noise).is_cuda
            return model

        return step

    return make


def assert_trained(model):
    assert all(p.grad.is_cuda and (p.grad.shape, p.grad.dtype) == (p.shape, p.dtype) for p in model.parameters())


@pytest.mark.parametrize("bf16", [False, True], ids=["float32", "bf16"])
@BOTH_FORMS
@pytest.mark.parametrize("kind", [DeepEnsemble, TreeNet, BatchEnsemble, FDLEnsemble])
def test_every_ensemble_steps_with_every_regularizer(kind, batched, bf16, stepper_for):
    recipe = Recipe(regularizer="none" if kind is FDLEnsemble else EVERY_TERM)
    assert_trained(stepper_for(kind, recipe, batched, bf16=bf16)())


@BOTH_FORMS
@pytest.mark.parametrize("mode", NOISE_MODES)
def test_every_noise_mode_steps(mode, batched, stepper_for):
    recipe = Recipe(regularizer="sd", noise_mode=mode, noise_source="adversarial")
    assert_trained(stepper_for(TreeNet, recipe, batched)())


@BOTH_FORMS
def test_the_other_networks_and_a_split_batch_step(batched, stepper_for):
    assert_trained(stepper_for(BatchEnsemble, Recipe(split_batch=True), batched)())
    assert_trained(stepper_for(TreeNet, Recipe(), batched, norm="group")())
    assert_trained(stepper_for(FDLEnsemble, Recipe(), batched, backbone="convnet")())
    assert_trained(stepper_for(DeepEnsemble, Recipe(loss="ensemble"), batched, backbone="vgg16")())


class Generator:
    """A CUDA generator as in PyTorch 2.11, whose state knows whether a capture is under way."""

    def __init__(self):
        self.state = SimpleNamespace(capturing=False)

    def clone_state(self):
        return Generator()

    def graphsafe_set_state(self, other):
        self.state = other.state


@pytest.fixture
def cuda(monkeypatch):
    """Stands in for streams and captures, and notes what is asked of them. Once it is `failing`, a capture ends as in
    PyTorch 2.11, before the stream, the allocator and the generator have been put back."""
    seen = SimpleNamespace(waits=[], captures=[], recording=set(), generator=Generator(), failing=False)

    class Stream:
        def __init__(self, device):
            self.device = device

        def wait_stream(self, other):
            seen.waits.append((self, other))

    seen.default = seen.current = Stream(0)

    @contextmanager
    def use(stream):
        before, seen.current = seen.current, stream
        try:
            yield
        finally:
            seen.current = before

    @contextmanager
    def capture(graph, pool, stream, capture_error_mode):
        start, before, seen.current = len(seen.waits), seen.current, stream
        seen.generator.state.capturing = True
        seen.recording.add(pool)
        yield
        if seen.failing:
            raise RuntimeError("CUDA error: operation failed due to a previous error during capture")
        seen.recording.remove(pool)
        seen.generator.state.capturing = False
        seen.current = before
        seen.captures.append(SimpleNamespace(graph=graph, pool=pool, stream=stream, waits=seen.waits[start:]))

    def install():
        stubs = {"Stream": Stream, "stream": use, "graph": capture, "CUDAGraph": Mock, "graph_pool_handle": object}
        stubs |= {"current_device": lambda: 0, "current_stream": lambda: seen.current}
        for name, stub in (stubs | {"default_generators": [seen.generator]}).items():
            monkeypatch.setattr(torch.cuda, name, stub)
        monkeypatch.setattr(torch._C, "_cuda_endAllocateToPool", lambda device, pool: seen.recording.remove(pool))
        monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: None)
        for cached in ("divlib.models.running._stream", "divlib.training.graphs._capture_stream"):
            monkeypatch.setattr(cached, cache(lambda *key: Stream(0)))  # no stub stays in the real caches
        return seen

    return install


def test_a_captured_step_forks_its_members_from_the_stream_it_warmed_up_on_and_joins_them(stepper_for, cuda):
    """A stream joins a capture by waiting for a captured one, and the capture fails unless it is waited for in turn."""
    step, seen = stepper_for(TreeNet, Recipe(), graph=True, streams=True), cuda()
    for _ in range(WARM_UP_STEPS + 2):
        step()

    (captured,) = seen.captures
    main, default = captured.stream, seen.default
    first, second = (stream for stream, _ in captured.waits[:2])
    assert len({default, main, first, second}) == 4 and captured.graph.replay.call_count == 2
    assert captured.waits == [(first, main), (second, main), (main, first), (main, second)]
    assert seen.waits[:6] == [(main, default), *captured.waits, (default, main)]


def test_the_graphs_of_all_fdls_phases_share_one_pool(stepper_for, cuda):
    step, seen = stepper_for(FDLEnsemble, Recipe(), backbone="convnet", graph=True), cuda()
    for phase in [None, (), (0, 1)] * (WARM_UP_STEPS + 1):
        step(phase)
    assert len(seen.captures) == 3 and len({captured.pool for captured in seen.captures}) == 1


def test_after_a_failed_capture_every_step_runs_plainly_and_cuda_is_as_it_was(stepper_for, cuda):
    step, seen = stepper_for(DeepEnsemble, Recipe(), backbone="convnet", graph=True), cuda()
    for phase in ["both"] * (WARM_UP_STEPS + 1) + ["task"] * WARM_UP_STEPS:
        step(phase)
    seen.failing = True
    with pytest.warns(NotCaptured, match="previous error during capture"):
        step("task")
    assert not seen.generator.state.capturing and not seen.recording and seen.current is seen.default
    assert_trained(step("both"))
    assert seen.captures[0].graph.replay.call_count == 1


@pytest.mark.filterwarnings("error")
def test_a_capturable_optimiser_does_not_warn_of_a_step_outside_a_graph(monkeypatch):
    """PyTorch has such a warning, but only for an optimiser that was copied or unpickled."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", asked := Mock(return_value=False))
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **options: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "current_stream", lambda: Mock(is_capturing=asked))
    model = TreeNet(divlib.backbone("resnet8", 10, width=4), 2)
    adam = RegularizedTrainer(model, Recipe(), 1, Speed(), None).adam
    for group in adam.param_groups:
        group["capturable"] = True
    adam.step()
    assert asked.called
    with pytest.warns(UserWarning, match="capturable=True"):
        copy.deepcopy(adam).step()


def test_a_gpu_whose_driver_is_too_old_is_not_used(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert devices(2, None) == ["cpu", "cpu"]
    with pytest.raises(ValueError, match="there is no device cuda: PyTorch can use 0"):
        devices(2, "cuda")
