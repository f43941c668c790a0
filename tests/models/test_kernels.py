"""The CPU kernels against PyTorch's own operations in float64."""

import copy
import gc
import pickle
import shutil
import sys
import weakref

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional as F
from torch.nn.modules import module as every_module
from torch.nn.utils import parametrize, prune
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import divlib
from divlib import BatchEnsemble, DeepEnsemble, FDLEnsemble, Recipe, Speed, TreeNet, fit
from divlib.evaluation.predictor import Predictor
from divlib.models import kernels
from divlib.models.kernels import compiler, convolution
from divlib.models.layers import BatchNorm2d
from divlib.models.resnet import Block
from divlib.training.step import adversarial, objective

# Not `kernels.available()`, with which a mistake in the C code would skip the tests.
POSSIBLE = sys.platform == "linux" and compiler.LANES and shutil.which("cc")
needs_kernels = pytest.mark.skipif(not POSSIBLE, reason="needs Linux, AVX2 and a C compiler")
CPU = Speed(device="cpu")


def normal(*shape, dtype=torch.float32):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)), dtype=dtype)
    return values.contiguous(memory_format=torch.channels_last) if len(shape) == 4 else values


def error(ours, exact):
    return ((ours - exact).abs().max() / exact.abs().max()).item()


def network():
    return divlib.backbone("resnet8", 10, shape=(1, 8, 8), width=8)


@pytest.fixture
def calls(monkeypatch):
    """The names of the C functions that have been called."""
    names, call = [], compiler.call
    monkeypatch.setattr(compiler, "call", lambda *arguments: (names.append(arguments[1]), call(*arguments)))
    return names


@needs_kernels
@given(
    images=st.integers(1, 7),
    size=st.tuples(st.integers(1, 19), st.integers(1, 19)),
    inputs=st.sampled_from([8, 16, 24, 48, 64]),
    outputs=st.sampled_from([8, 16, 32, 40, 112]),
    stride=st.sampled_from([1, 2]),
    threads=st.integers(1, 3),
    wanted=st.sampled_from([(0, 1, 2), (0,), (1,)]),
    weight_format=st.sampled_from([torch.channels_last, torch.contiguous_format]),
)
@example(50, (32, 32), 16, 16, 1, 2, (0, 1, 2), torch.channels_last)
@example(131, (4, 4), 128, 128, 1, 1, (0, 1, 2), torch.channels_last)
def test_outputs_and_gradients_equal_torchs(images, size, inputs, outputs, stride, threads, wanted, weight_format):
    weight = normal(outputs, inputs, 3, 3).contiguous(memory_format=weight_format)
    tensors, before = (normal(images, inputs, *size), weight, normal(outputs)), torch.get_num_threads()

    def results(conv2d, dtype):
        leaves = [tensor.to(dtype, copy=True).requires_grad_(i in wanted) for i, tensor in enumerate(tensors)]
        y = conv2d(*leaves, stride, 1)
        return y, *torch.autograd.grad(y, [leaves[i] for i in wanted], normal(*y.shape).to(dtype).contiguous())

    torch.set_num_threads(threads)
    try:
        ours, again = results(convolution.conv2d, torch.float32), results(convolution.conv2d, torch.float32)
    finally:
        torch.set_num_threads(before)
    assert "_Convolution" in ours[0].grad_fn.name()
    for value, repeated, exact in zip(ours, again, results(F.conv2d, torch.float64), strict=True):
        assert value.shape == exact.shape and error(value, exact) < 2e-5
        assert torch.equal(value, repeated)


@needs_kernels
@given(
    shape=st.tuples(st.integers(2, 9), st.sampled_from([8, 16, 24, 64]), st.integers(1, 12), st.integers(1, 12)),
    shift=st.sampled_from([0, 50]),
    shortcut=st.booleans(),
    relu=st.booleans(),
    momentum=st.sampled_from([0.3, None]),
    threads=st.integers(1, 3),
)
def test_batch_norm_and_its_gradients_equal_torchs(shape, shift, shortcut, relu, momentum, threads):
    channels = shape[1]
    tensors = normal(*shape) + shift, normal(channels) + 1, normal(channels).flip(0), normal(*shape).flip(0)

    def results(dtype):
        x, weight, bias, other = leaves = [tensor.to(dtype, copy=True).requires_grad_() for tensor in tensors]
        running = torch.ones(2, channels, dtype=dtype)
        state = {"weight": weight, "bias": bias, "running_mean": running[0], "running_var": running[1]}
        layer = BatchNorm2d(channels, eps=0.1, momentum=momentum)
        layer.num_batches_tracked += 2
        y = torch.func.functional_call(layer, state, (x, other if shortcut else None, relu))
        assert layer.num_batches_tracked == 3
        assert ("_Normalisation" in y.grad_fn.name()) == (dtype == torch.float32)
        return y, running, *torch.autograd.grad(y, leaves[: 3 + shortcut], normal(*shape).roll(1).to(dtype))

    torch.set_num_threads(threads)
    try:
        ours = results(torch.float32)
    finally:
        torch.set_num_threads(1)
    for value, exact in zip(ours, results(torch.float64), strict=True):
        assert error(value, exact) < 1e-4


def block(inputs, outputs):
    with torch.random.fork_rng():
        torch.manual_seed(inputs + outputs)
        layer = Block(inputs, outputs).to(memory_format=torch.channels_last)
        for parameter in [*layer.bn1.parameters(), *layer.bn2.parameters()]:
            nn.init.normal_(parameter)
    return layer


def block_results(layer, x):
    """The output and the name of its last operation, every gradient, and the running statistics."""
    x = x.clone().requires_grad_()
    y = layer(x)
    y.backward(normal(*y.shape).roll(1).to(y).contiguous())
    gradients = [p.grad for p in layer.parameters() if p.requires_grad]
    return y.grad_fn.name(), [y, x.grad, *gradients, *layer.buffers()]


def assert_close(ours, exact):
    for value, reference in zip(ours, exact, strict=True):
        torch.testing.assert_close(value.to(reference), reference, rtol=0, atol=2e-4 * reference.abs().max().item())


@needs_kernels
@given(
    images=st.integers(3, 9),
    size=st.tuples(st.integers(1, 11), st.integers(1, 11)),
    channels=st.sampled_from([(8, 8), (8, 16), (16, 16), (16, 32), (24, 24), (32, 64)]),
    threads=st.integers(1, 3),
    frozen=st.sampled_from([None, "conv1", "bn1", "conv2"]),
    tracked=st.booleans(),
)
@example(2, (32, 32), (16, 16), 3, None, True)
@example(37, (4, 4), (64, 64), 2, None, True)
def test_a_whole_block_equals_its_layers_in_float64(images, size, channels, threads, frozen, tracked):
    x = normal(images, channels[0], *size)

    def results(dtype):
        layer = block(*channels).to(dtype)
        layer.bn2.track_running_stats, layer.bn1.momentum, layer.bn2.eps = tracked, 0.3, 0.1
        if frozen:
            layer.get_submodule(frozen).requires_grad_(False)
        return block_results(layer, x.to(dtype))

    torch.set_num_threads(threads)
    try:
        (name, ours), (_, again) = results(torch.float32), results(torch.float32)
    finally:
        torch.set_num_threads(1)
    assert "_Block" in name and all(map(torch.equal, ours, again))
    assert_close(ours, results(torch.float64)[1])


@needs_kernels
@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.bn1.eval(),
        lambda layer: setattr(layer.bn2, "momentum", None),
        lambda layer: setattr(layer, "bn1", nn.BatchNorm2d(8, affine=False)),
        lambda layer: setattr(layer, "bn2", nn.GroupNorm(2, 8)),
        lambda layer: setattr(layer.conv1, "padding_mode", "reflect"),
        lambda layer: vars(layer.conv2).update(padding=(2, 2), dilation=(2, 2)),
        lambda layer: (layer.bn2.eval(), setattr(layer.conv2, "bias", nn.Parameter(normal(8)))),
        lambda layer: parametrize.register_parametrization(layer.conv1, "weight", nn.Tanh()),
        lambda layer: prune.custom_from_mask(layer.conv2, "weight", normal(8, 8, 3, 3) > 0),
        lambda layer: layer.conv1.register_forward_hook(lambda _, inputs, output: -output),
        lambda layer: layer.bn2.register_forward_pre_hook(lambda _, inputs: -inputs[0]),
        lambda layer: layer.conv2.register_full_backward_hook(lambda _, dx, dy: (-dx[0],)),
    ],
)
def test_a_changed_block_runs_layer_by_layer(change):
    def results(dtype):
        change(layer := block(8, 8))
        return block_results(layer.to(dtype), normal(3, 8, 6, 6).to(dtype))

    name, ours = results(torch.float32)
    assert "_Block" not in name
    assert_close(ours, results(torch.float64)[1])


@needs_kernels
@pytest.mark.parametrize("outputs", [8, 16])
def test_a_blocks_backward_pass_can_be_repeated_and_spoils_nothing(outputs):
    layer, x, dy = block(8, outputs), normal(3, 8, 6, 6).requires_grad_(), normal(3, outputs, *[48 // outputs] * 2)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
        y = layer(x)
    first, second = (torch.autograd.grad(y, [x, *layer.parameters()], g, retain_graph=True) for g in (dy, 2 * dy))
    assert all(torch.equal(2 * one, two) for one, two in zip(first, second, strict=True))
    assert "_Block" in y.grad_fn.name() and torch.equal(dy, normal(*dy.shape))


@needs_kernels
def test_a_second_derivative_equals_that_in_float64(digits, calls):
    def penalty_gradient(model, images):
        (slope,) = torch.autograd.grad(model(images.requires_grad_())[..., 0].sum(), images, create_graph=True)
        slope.square().sum().backward()
        return torch.cat([p.grad.flatten() for name, p in model.named_parameters() if name.endswith("weight")])

    model, images = TreeNet(network(), 2), digits.train.images[:8] / 255
    exact = penalty_gradient(copy.deepcopy(model).double(), images.double())
    assert not calls and error(penalty_gradient(model, images), exact) < 1e-4 and calls


@needs_kernels
@pytest.mark.parametrize("kind", [DeepEnsemble, TreeNet, BatchEnsemble])
def test_predict_proba_folds_and_uses_the_kernels_and_equals_the_plain_network(kind, calls, monkeypatch):
    model, images = kind(divlib.backbone("resnet8", 10), 2), normal(3, 3, 13, 18).sigmoid()
    model.pixels_worth_folding = 0
    model(images)  # gives the batch norms something to fold
    exact = copy.deepcopy(model).double().eval()(images.double()).softmax(-1).mean(0)
    calls.clear()
    monkeypatch.delattr(F, "batch_norm")
    assert error(model.predict_proba(images), exact) < 1e-5
    assert set(calls) == {"convolve"}


@needs_kernels
@pytest.mark.parametrize("kind", [DeepEnsemble, TreeNet])
def test_a_folded_resnet_uses_the_filters_that_its_blocks_have_kept(kind, monkeypatch):
    model, images = kind(divlib.backbone("resnet8", 10), 2), normal(3, 3, 16, 16).sigmoid()
    unfolded = model.predict_proba(images)
    model.pixels_worth_folding = 0
    monkeypatch.delattr(convolution.Convolution, "filters")
    monkeypatch.delattr(F, "batch_norm")
    assert error(model.predict_proba(images), unfolded) < 1e-5
    assert error(Predictor(model).with_features((255 * images).round().byte())[1], unfolded) < 1e-2
    assert all(layer.training for layer in model.modules())


def fused_step(conv, norm):
    conv.weight.grad = torch.ones_like(conv.weight)
    torch.optim.SGD([conv.weight], 0.1, fused=True).step()


CHANGES = {
    "data": lambda conv, norm: conv.weight.data.mul_(2),
    "one weight by numpy": lambda conv, norm: conv.weight.detach().numpy()[-1, -1, -1].fill(30),
    "other data": lambda conv, norm: setattr(conv.weight, "data", conv.weight.data.transpose(0, 1)),
    "strided data": lambda conv, norm: setattr(norm.bias, "data", normal(64)[::2]),
    "optimiser": fused_step,
    "bias": lambda conv, norm: setattr(conv, "bias", nn.Parameter(normal(32))),
    "statistics by the kernels": lambda conv, norm: (norm.train()(normal(2, 32, 4, 4) + 9), norm.eval()),
    "no statistics": lambda conv, norm: (setattr(norm, "running_mean", None), setattr(norm, "running_var", None)),
    "no scale": lambda conv, norm: (setattr(norm, "weight", None), norm.bias.data.add_(1)),
    "eps": lambda conv, norm: setattr(norm, "eps", 9.0),
    "padding": lambda conv, norm: setattr(conv, "padding_mode", "reflect"),
    "dilation": lambda conv, norm: vars(conv).update(padding=(2, 2), dilation=(2, 2)),
}


@needs_kernels
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("pixels_worth_folding", [0, 10**9])
def test_prepared_filters_are_never_stale(change, pixels_worth_folding):
    model, images = TreeNet(network(), 2).eval(), normal(4, 1, 16, 16).sigmoid()
    model.pixels_worth_folding = pixels_worth_folding
    before = model.predict_proba(images)
    block = model.branches[1].stage3[0]
    change(block.conv2, block.bn2)
    exact = copy.deepcopy(model).double()(images.double()).softmax(-1).mean(0)
    assert error(model.predict_proba(images), exact) < 1e-5 < error(before, exact)


@needs_kernels
@pytest.mark.parametrize("backbone", ["resnet8", "vgg16"])
@pytest.mark.parametrize("kind", [DeepEnsemble, TreeNet, BatchEnsemble])
def test_filters_are_prepared_once_for_any_images_and_leave_the_model_as_it_was(kind, backbone, monkeypatch):
    model = kind(divlib.backbone(backbone, 10, width=8), 2)
    model(normal(3, 3, 13, 18).sigmoid())  # gives the batch norms something to fold
    exact, size = copy.deepcopy(model).double().eval(), len(pickle.dumps(model))
    for images in (normal(1, 3, 4, 4).sigmoid(), normal(40, 3, 4, 4).sigmoid(), normal(3, 3, 13, 18).sigmoid()):
        assert error(model.predict_proba(images), exact(images.double()).softmax(-1).mean(0)) < 1e-5
    with monkeypatch.context() as patch:
        patch.delattr(convolution.Convolution, "filters")
        model.predict_proba(images[:2]).mul_(2)  # an inference tensor would refuse
    assert len(pickle.dumps(model)) == size
    model(images).sum().backward()
    layer = weakref.ref(next(x for x in reversed(list(model.modules())) if isinstance(x, nn.Conv2d)))
    del model
    gc.collect()
    assert layer() is None


class Doubling(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        return 2 * result + 1 if function in (torch.conv2d, F.batch_norm) else result


def slope(model, x):
    return torch.autograd.grad(model(x.requires_grad_()).square().sum(), x)[0]


def in_context(make):
    def use(model, x):
        with make():
            return slope(model, x)

    return use


def on_norms(change):
    return lambda layer, *values: change(*values) if isinstance(layer, nn.BatchNorm2d) else None


def checkpointed(model, x, reentrant):
    checkpoint(model, x.requires_grad_(), use_reentrant=reentrant).square().sum().backward()
    return x.grad


def flops(model, x):
    with FlopCounterMode(display=False) as counter:
        model(x).sum().backward()
    return torch.tensor(counter.get_total_flops())


def forward_derivative(model, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(model.eval()(forward_ad.make_dual(x, x.flip(0)))).tangent


def seen_by_a_hook(model, x):
    seen = []
    model.stage1[0].bn2.register_forward_hook(lambda layer, inputs, output: seen.append(output.clone()))
    model(x)
    return seen[0]


USES = {
    "a hook": seen_by_a_hook,
    "global hook": in_context(lambda: every_module.register_module_forward_hook(on_norms(lambda x, y: y * 0.1 - 0.1))),
    "global pre-hook": in_context(lambda: every_module.register_module_forward_pre_hook(on_norms(lambda x: -x[0]))),
    "function mode": in_context(Doubling),
    "dispatch mode": flops,
    "checkpointing": lambda model, x: checkpointed(model, x, False),
    "reentrant checkpointing": lambda model, x: checkpointed(model, x, True),
    "func.grad": lambda model, x: torch.func.grad(lambda x: model.eval()(x).square().sum())(x),
    "vmap": lambda model, x: torch.vmap(model.eval())(torch.stack([x, x.flip(0)])),
    "batched gradients": lambda model, x: torch.autograd.functional.jacobian(model, x, vectorize=True),
    "forward mode": forward_derivative,
    "fx": lambda model, x: torch.fx.symbolic_trace(model).eval()(x),
}
if hasattr(torch.jit, "trace"):  # PyTorch 2.16 has none
    USES["jit.trace"] = lambda model, x: torch.jit.trace(model.eval(), x)(x.flip(0))


@needs_kernels
@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_whatever_hooks_into_pytorch_gets_pytorchs_results(use):
    """In float64 no kernel runs."""
    model, x = DeepEnsemble(network(), 1).branches[0], normal(3, 1, 8, 8).sigmoid()
    exact = use(copy.deepcopy(model).double(), x.double())
    assert error(use(model, x), exact) < 1e-4


@needs_kernels
def test_a_compilers_message_need_not_be_utf8(uncompiled, monkeypatch):
    monkeypatch.setenv("CC", r"""sh -c 'printf "erreur \351" >&2; exit 1'""")
    with pytest.warns(UserWarning, match="could not compile the CPU kernels.*erreur"):
        assert not kernels.available()


@needs_kernels
@pytest.mark.parametrize("stride", [1, 2])
def test_an_image_that_is_not_finite_spoils_no_other(stride):
    x, weight = normal(5, 8, 7, 9), normal(8, 8, 3, 3)
    x[2] = torch.nan
    y = convolution.conv2d(x.requires_grad_(), weight, None, stride, 1)
    for tensor in (y, *torch.autograd.grad(y, x, y.detach())):
        assert tensor.isfinite().flatten(1).all(1).tolist() == [True, True, False, True, True]


@pytest.mark.parametrize(
    ("x", "weight", "options"),
    [
        (normal(2, 3, 6, 6), normal(8, 3, 3, 3), {}),
        (normal(2, 8, 6, 6), normal(12, 8, 3, 3), {}),
        (normal(2, 8, 6, 6), normal(136, 8, 3, 3), {}),
        (normal(2, 8, 6, 6), normal(8, 8, 3, 1), {}),
        (normal(2, 8, 6, 6), normal(8, 8, 3, 3), {"padding": (1, 0)}),
        (normal(2, 8, 6, 6), normal(8, 8, 3, 3), {"padding": "same"}),
        (normal(2, 8, 6, 6), normal(8, 8, 3, 3), {"stride": (2, 1)}),
        (normal(2, 8, 6, 6), normal(8, 8, 3, 3), {"stride": 3}),
        (normal(2, 8, 6, 6), normal(8, 8, 3, 3), {"dilation": 2}),
        (normal(2, 16, 6, 6), normal(8, 8, 3, 3), {"groups": 2}),
        (normal(2, 8, 6, 6).contiguous(), normal(8, 8, 3, 3), {}),
        (normal(2, 8, 6, 6)[:, :, ::2], normal(8, 8, 3, 3), {}),
        (normal(2, 8, 6, 6).double(), normal(8, 8, 3, 3).double(), {}),
        (normal(0, 8, 6, 6), normal(8, 8, 3, 3), {}),
        (normal(8, 6, 6), normal(8, 8, 3, 3), {}),
    ],
)
def test_other_convolutions_are_left_to_torch(x, weight, options, calls):
    options = {"padding": 1} | options
    assert torch.equal(convolution.conv2d(x, weight, **options), F.conv2d(x, weight, **options))
    assert not calls


@needs_kernels
@pytest.mark.parametrize("kind", [DeepEnsemble, TreeNet, BatchEnsemble])
def test_a_steps_gradients_equal_those_in_float64(kind, digits, calls):
    model, batch, recipe = kind(network(), 3), digits.train[:16], Recipe(regularizer="sd+adp")
    exact, images, noise = copy.deepcopy(model).double(), batch.images / 255, normal(16, 1, 8, 8).sigmoid()
    objective(model, recipe, "both", images, batch.labels, noise)[0].backward()
    moved = adversarial(model, recipe, images, noise)
    objective(exact, recipe, "both", images.double(), batch.labels, noise.double())[0].backward()
    ours, theirs = (torch.cat([p.grad.flatten() for p in m.parameters()]) for m in (model, exact))
    assert error(ours, theirs) < 1e-4
    assert ((moved - adversarial(exact, recipe, images.double(), noise.double())).abs() < 1e-6).float().mean() > 0.99
    assert set(calls) == {name + way for name in ("convolve", "moments", "normalise") for way in ("", "_back")}


@needs_kernels
@pytest.mark.parametrize("kind", [DeepEnsemble, TreeNet, BatchEnsemble, FDLEnsemble])
def test_training_and_scoring_agree_with_the_kernels_switched_off(kind, digits, calls, monkeypatch):
    def outcome():
        model = kind(network(), 2)
        curve = fit(model, digits.train[:64], Recipe(epochs=2, batch_size=32, lr=1e-3), speed=CPU)
        trained = len(calls)
        return curve.loss.tolist(), Predictor(model)(digits.test.images[:50])[1], trained

    losses, probs, trained = outcome()
    assert 0 < trained < len(calls)
    calls.clear()
    monkeypatch.setenv("DIVLIB_KERNELS", "0")
    plain_losses, plain_probs, _ = outcome()
    assert not calls
    assert losses == pytest.approx(plain_losses, rel=1e-4)
    torch.testing.assert_close(probs, plain_probs, atol=1e-3, rtol=0)


def test_a_hand_written_network_keeps_its_layout(digits, calls):
    layers = [torch.nn.Conv2d(1, 8, 8), torch.nn.Conv2d(8, 8, 3, padding=1), torch.nn.Flatten(), torch.nn.Linear(8, 10)]
    fit(DeepEnsemble(torch.nn.Sequential(*layers), 2), digits.train[:32], Recipe(epochs=1), speed=CPU)
    assert not calls


@pytest.fixture
def uncompiled():
    compiler.library.cache_clear()
    yield
    compiler.library.cache_clear()


@needs_kernels
@pytest.mark.filterwarnings("error")
def test_a_build_is_kept_for_later_processes_and_made_again_if_damaged(uncompiled, monkeypatch, tmp_path):
    """The compiler is a script that counts its builds, and builds from one line."""
    script = tmp_path / "compiler"
    script.write_text("""case "$*" in *--version) exit;; esac
        while [ "$1" != -o ]; do shift; done
        echo >> "$0.log"; echo 'int one;' | cc -shared -xc - -o "$2"
    """)
    monkeypatch.setenv("CC", f"sh {script}")

    def builds(home):
        monkeypatch.setenv("TORCH_HOME", str(home))
        compiler.library.cache_clear()
        assert kernels.available()
        return len(script.with_suffix(".log").read_text())

    assert [builds(tmp_path / "first"), builds(tmp_path / "first")] == [1, 1]
    shutil.copytree(tmp_path / "first", tmp_path / "damaged")
    next((tmp_path / "damaged").rglob("*.so")).write_text("damaged")
    assert [builds(tmp_path / "damaged"), builds(tmp_path / "damaged"), builds(script / "unwritable")] == [2, 2, 3]
    monkeypatch.setattr(compiler, "FLAGS", ())
    assert builds(tmp_path / "first") == 4


@pytest.mark.filterwarnings("error")
def test_without_a_compiler_training_goes_on_quietly(digits, calls, uncompiled, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    assert len(fit(TreeNet(network(), 2), digits.train[:32], Recipe(epochs=1), speed=CPU)) == 1
    assert not calls


@needs_kernels
def test_a_failing_compiler_gives_one_warning(digits, calls, uncompiled, monkeypatch):
    monkeypatch.setenv("CC", "cc --no-such-flag")
    with pytest.warns(UserWarning, match="could not compile the CPU kernels.*no-such-flag") as warnings:
        assert len(fit(TreeNet(network(), 2), digits.train[:64], Recipe(epochs=2), speed=CPU)) == 2
    assert len(warnings) == 1 and not calls
