"""A stored model: its tensors, and a header that says how to rebuild the ensemble."""

import json
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from threading import get_ident
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import msgspec
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from divlib.files import parse_stored
from divlib.models import container, probe
from divlib.models.backbones import LARGEST, Blueprint
from divlib.models.branched import Branched, DeepEnsemble
from divlib.models.copying import copied
from divlib.models.custom import CustomEnsemble
from divlib.models.ensemble import Ensemble, pop_all
from divlib.models.kinds import ENSEMBLES
from divlib.models.normalization import Normalize, normalizers
from divlib.randomness import seeded
from divlib.text import check_name, first_line

FORMAT = 3
KINDS: dict[str, Any] = {kind.cls.__name__: kind.cls for kind in ENSEMBLES.values()}
KINDS["CustomEnsemble"] = CustomEnsemble
Side = Annotated[int, msgspec.Meta(ge=1, le=LARGEST)]


class Arguments(TypedDict):
    members: int
    mean: list[float]
    std: list[float]
    split: NotRequired[int | str | None]
    spread: NotRequired[float | None]
    seed: NotRequired[int]
    layers: NotRequired[list[str] | None]


class Header(msgspec.Struct):
    """`backbone` is a list if the members differ in architecture. The defaults are what older files mean."""

    kind: Literal["model"]
    ensemble: str
    arguments: Arguments
    backbone: Blueprint | list[Blueprint] | None
    temperature: Annotated[float, msgspec.Meta(gt=0, lt=1e308)] | None
    classes: tuple[Any, ...] | None
    shape: tuple[Side, Side, Side] | None = None
    replaces_normalization: bool = False
    reading: dict[str, int] | Literal["released"] = {}

    def __post_init__(self) -> None:
        check_name("ensemble", self.ensemble, KINDS)
        Normalize(self.arguments["mean"], self.arguments["std"])


def save(model: Ensemble, path: str | Path) -> None:
    """Write an ensemble, with its temperature, calibration, classes, shape and `reading`, to one file, or nothing."""
    if type(model).__name__ not in KINDS:
        raise ValueError(f"save takes one of {', '.join(KINDS)}, not a {type(model).__name__}")
    path = Path(path)
    blueprints = msgspec.to_builtins(model.blueprints)
    mean, std = model.normalize.statistics
    replaced = any(layer.replaced for layer in normalizers(model))
    described = blueprints[0] if model.alike else blueprints
    header = {
        "format": FORMAT,
        "kind": "model",
        "ensemble": type(model).__name__,
        "arguments": {"members": model.members, "mean": mean, "std": std, **model.structure},
        "backbone": None if None in blueprints else described,
        "temperature": model.temperature,
        "classes": model.classes,
        "shape": model.shape,
        "replaces_normalization": replaced,
        "reading": model.reading,
    }
    readable = parse_stored(json.dumps(header), Header, Path(f"what would be saved as {path}"), "model", FORMAT)
    if readable.backbone and not _rebuilds(model, readable, path):
        header["backbone"] = None
        warnings.warn(
            f"the network is not as its name describes it, so `load` will need `model=` for {path}", stacklevel=2
        )
    calibration = {f"calibration.{name}": values for name, values in model.calibration.items()}
    tensors = model.weights() | calibration
    if header["backbone"] is None and model.shape:
        with suppress(ValueError):  # it no longer takes images of that shape
            tensors |= probe.outputs_of(model, model.shape)
    container.write(path, tensors, header)


def halve(source: Path, target: Path) -> None:
    """Copy a stored model with its weights in half precision. `load` gives them as float32 again."""
    tensors, header = container.read(source, Header, "model", FORMAT)
    pop_all(tensors, probe.PREFIX)  # they are those of the exact weights
    calibration = {key: values for key, values in tensors.items() if key.startswith("calibration.")}
    container.write(target, container.halved(tensors) | calibration, {"format": FORMAT, **msgspec.to_builtins(header)})


def load(path: str | Path, model: nn.Module | Sequence[nn.Module] | None = None) -> Ensemble:
    """Read an ensemble, on the CPU and in eval mode, from a file or from a folder that `divlib train` wrote.

    If it was built on your own network, pass `model`: such a network, or such an ensemble to fill. If its members
    differ in architecture, pass a list of them; for a `CustomEnsemble`, its module.
    A network that computes something else with the weights is refused.
    """
    path = Path(path) / "model.safetensors" if Path(path).is_dir() else Path(path)
    tensors, header = container.read(path, Header, "model", FORMAT)
    if model is None and header.backbone is None:
        raise ValueError(f"{path} was built on your own network: pass one, as in load(path, model=MyNetwork())")
    outputs = pop_all(tensors, probe.PREFIX)
    to_fill = isinstance(model, Ensemble)
    ensemble = _restore(header, dict(tensors), path, copied(model) if isinstance(model, Ensemble) else model)
    if header.shape and not probe.computes(ensemble, header.shape, outputs):
        raise ValueError(f"{path} holds another network: with its weights, the given one computes other outputs")
    return _restore(header, tensors, path, model) if to_fill else ensemble


def _restore(header: Header, tensors: dict[str, Tensor], path: Path, model: Any = None) -> Ensemble:
    calibration = pop_all(tensors, "calibration.")
    try:
        ensemble = model if isinstance(model, Ensemble) else _build(header, tensors, model)
    except (ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise ValueError(f"{path} is damaged, or holds another network: {first_line(error)}") from error
    ensemble.train().eval()  # the mode that it was saved in, and nothing that a layer has cached in that mode
    container.fill(ensemble, tensors, path)
    ensemble.temperature = header.temperature
    ensemble.calibration = calibration
    ensemble.classes = header.classes
    ensemble.shape = header.shape or ensemble.shape
    ensemble.reading = header.reading
    for layer in normalizers(ensemble):
        layer.replaced = header.replaces_normalization
    ensemble.normalize = Normalize(header.arguments["mean"], header.arguments["std"]).to(ensemble.device)
    return ensemble.eval()


def _build(header: Header, tensors: dict[str, Tensor], network: Any) -> Ensemble:
    """The ensemble to fill. Nothing is built that the tensors show to be too large."""
    kind = KINDS[header.ensemble]
    members = header.arguments["members"]
    described = header.backbone
    branches = {key.split(".")[1] for key in tensors if key.startswith("branches.")}
    wrong_count = issubclass(kind, Branched) and members != len(branches)
    wrong_list = isinstance(described, list) and len(described) != len(branches)
    if wrong_count or wrong_list:
        raise ValueError(f"its header and its tensors disagree on the number of members, {members}")
    if network is None and isinstance(described, list):
        network = [_build_within(blueprint, tensors) for blueprint in described]
    elif network is None and isinstance(described, Blueprint):
        # As if it were pretrained, so that no time goes into drawing members whose weights are then replaced.
        ensemble = kind(_build_within(described, tensors), **header.arguments, pretrained=True)
        ensemble.pretrained = False
        return ensemble
    if isinstance(network, Sequence):
        return DeepEnsemble.from_members(network, mean=header.arguments["mean"], std=header.arguments["std"])
    return kind(network, **header.arguments)


def _build_within(blueprint: Blueprint, tensors: dict[str, Tensor]) -> nn.Module:
    """Stop as soon as the network outgrows the file: a layer registers its parameters before it writes to them.
    Twice the file's size is allowed, since some networks make a layer and then replace it."""
    count = 2 * len(tensors)
    values = 2 * sum(tensor.numel() for tensor in tensors.values())
    thread = get_ident()
    too_large = ValueError("its header describes a larger network than its tensors make")

    def spend(module: nn.Module, name: str, parameter: Tensor) -> None:
        nonlocal count, values
        if get_ident() == thread:
            count = count - 1
            values = values - parameter.numel()
            if min(count, values) < 0:
                raise too_large

    if blueprint.classes > values:
        raise too_large
    with register_module_parameter_registration_hook(spend), seeded("load"):
        return blueprint.build(download=False)


def _rebuilds(model: Ensemble, header: Header, path: Path) -> bool:
    """Whether `load` would give a model that computes the same, whatever has been done to this one's layers."""
    try:
        twin = _restore(header, model.weights(), path).to(next(model.parameters()))
    except ValueError:
        return False
    shape = model.shape or (3, 224, 224)
    try:
        ours, rebuilt = (probe.logits(one, shape) for one in (model, twin))
    except ValueError:  # it takes images of another shape
        return str(model) == str(twin)
    return torch.allclose(ours, rebuilt, rtol=1e-4, atol=1e-5, equal_nan=True)
