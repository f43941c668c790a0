"""From a spec to its untrained ensemble."""

import inspect
from pathlib import Path

from torch import nn

from divlib import user_code
from divlib.models import ENSEMBLES, CustomEnsemble, Ensemble, TreeNet, backbone
from divlib.models.backbones import Blueprint
from divlib.models.frozen import HEAD
from divlib.models.normalization import record_statistics
from divlib.randomness import seeded, stream
from divlib.spec import Spec
from divlib.training.checkpoint import normalisation_of
from divlib.training.memory import check_copies


def build_ensemble(spec: Spec, classes: int, shape: tuple[int, ...], checkpoint: Path | None = None) -> Ensemble:
    """The untrained ensemble, for images of `shape`. It normalises them as the run at `checkpoint` began to."""
    seed = spec.recipe.seed
    if spec.frozen:
        blueprint = Blueprint(spec.backbone, classes, shape, spec.width, spec.stride, spec.norm, frozen=True)
        trunk = blueprint.trunk()
        check_copies(trunk, spec.members)
        return TreeNet(lambda: blueprint.on_trunk(trunk), spec.members, HEAD, seed=seed, pretrained=True)
    if user_code.is_own(spec.architecture):
        with seeded(seed, "initialisation"):
            return CustomEnsemble(own_network(spec, classes, shape), spec.members)
    statistics = normalisation_of(checkpoint) if checkpoint else None

    def network() -> nn.Module:
        if user_code.is_own(spec.backbone):
            made = own_network(spec, classes, shape)
        else:
            made = backbone(spec.backbone, classes, shape=shape, width=spec.width, stride=spec.stride, norm=spec.norm)
        if statistics:
            record_statistics(made, statistics)
        check_copies(made, 1 if spec.architecture == "batch" else spec.members)
        return made

    layers = ["pool"] if spec.backbone in ("convnet", "mnistnet") else None
    pretrained = None if user_code.is_own(spec.backbone) else spec.backbone.startswith("timm/")
    kind = ENSEMBLES[spec.architecture]
    model = kind.build(network, spec.members, spec.split, layers, seed=seed, pretrained=pretrained)
    if (spec.architecture, spec.backbone) == ("fdl", "mnistnet") and spec.members > 1:
        _draw_as_a_pair(model, seed)
    return model


def own_network(spec: Spec, classes: int, shape: tuple[int, ...]) -> nn.Module:
    """A new `spec.network` from the user's own function, which `import_user_code` has imported."""
    name = user_code.unhashed(spec.network)
    make = user_code.function(spec.network)
    signature = inspect.signature(make)
    counts = {"classes": classes} | ({"members": spec.members} if user_code.is_own(spec.architecture) else {})
    options = {"shape": shape} if "shape" in signature.parameters else {}
    try:
        signature.bind(*counts.values(), **options)
    except TypeError as error:
        raise ValueError(f"{name} must take the number of {' and that of '.join(counts)} ({error})") from None
    network = make(*counts.values(), **options)
    if not isinstance(network, nn.Module):
        raise ValueError(f"{name} must return an nn.Module, not a {type(network).__name__}")
    return network


def _draw_as_a_pair(model: Ensemble, seed: int) -> None:
    """Das and Dutta Roy start an MNIST pair's filters from N(0, 2 / (9 × filters)), and a single net's as usual."""
    convolutions = (layer for layer in model.modules() if isinstance(layer, nn.Conv2d))
    for member, layer in enumerate(convolutions):
        nn.init.kaiming_normal_(layer.weight, mode="fan_out", generator=stream(seed, "pair", "filters", member))
        nn.init.zeros_(layer.get_parameter("bias"))
