"""One value that says everything about a run."""

import hashlib
import inspect
import json
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_type_hints

from torch import Tensor, nn

from divlib import user_code
from divlib.datasets import BUILTIN, Dataset, load_dataset, load_unlabelled
from divlib.models import ENSEMBLES, Ensemble, TreeNet, backbone
from divlib.models.backbones import Blueprint, check_backbone
from divlib.models.frozen import HEAD
from divlib.models.members import check_members
from divlib.models.normalization import record_statistics
from divlib.randomness import stream
from divlib.regularizers import REGULARIZERS
from divlib.text import check_name, coerce
from divlib.training.checkpoint import normalisation_of
from divlib.training.memory import check_copies
from divlib.training.recipe import FDL_FIELDS, FROZEN_RECIPE, NOISE_FIELDS, RECIPE_TYPES, Recipe, check_range, imported
from divlib.training.step import check_feasible

PROTOCOL = 1  # rises when a fix changes what a spec computes, which gives every run a new id
# What a field means where a stored file or an id leaves it out. Defaults may change; these values never do.
FROZEN_FIELDS: dict[str, Any] = FROZEN_RECIPE | {
    "dataset": "cifar10",
    "subset": "full",
    "size": None,
    "corruptions": "generated",
    "shift": "sliced",
    "architecture": "tree",
    "backbone": "resnet20",
    "width": 16,
    "stride": 1,
    "norm": "batch",
    "members": 5,
    "split": 3,
    "frozen": False,
    "protocol": 1,
}


@dataclass(frozen=True, kw_only=True)
class Spec:
    """Everything about a run. Its `id` hashes what it means, and does not depend on the defaults.

    Attributes:
        dataset: a built-in name, or a path.
        subset: "full", or "reduced" by the fixed rules of the Data page.
        size: for a path, the side that images are resized to; by default their own.
        corruptions: "generated", or the "official" CIFAR-C arrays.
        shift: each corruption on its own slice of the test set ("sliced"), on all of it ("full"), or "none".
        architecture: "deep", "tree", "batch" or "fdl".
        backbone: see `divlib.backbone`, which also takes `width`, `stride` and `norm`; or "MODULE:FUNCTION", your
            own function from the number of classes to a network, which also gets `shape` if it has such an argument.
        members: the ensemble's size.
        split: a TreeNet's split level, or the name of its first unshared layer.
        frozen: make the TreeNet's trunk a whole `timm/` backbone that is never trained, and its members small heads.
        recipe: how to train, and the seed.
    """

    dataset: str = "cifar10"
    subset: Literal["full", "reduced"] = "full"
    size: int | None = None
    corruptions: Literal["generated", "official"] = "generated"
    shift: Literal["sliced", "full", "none"] = "sliced"
    architecture: str = "tree"
    backbone: str = "resnet20"
    width: int = 16
    stride: int = 1
    norm: Literal["batch", "group"] = "batch"
    members: int = 5
    split: int | str = 3
    frozen: bool = False
    protocol: int = PROTOCOL
    recipe: Recipe = field(default_factory=Recipe)

    def __post_init__(self) -> None:
        for name, value in check_fields({name: getattr(self, name) for name in SPEC_TYPES}).items():
            object.__setattr__(self, name, value)
        object.__setattr__(self, "recipe", self.recipe.for_members(self.members))
        builtin = BUILTIN.get(self.dataset)
        if self.corruptions == "official" and not (builtin and builtin.official_corruptions):
            raise ValueError(f"there are no official corruptions for {self.dataset}")
        if self.architecture == "fdl" and self.recipe.terms:
            raise ValueError(f"FDL has its own losses, so it cannot take the regularizer {self.recipe.regularizer}")
        if self.recipe.split_batch and self.architecture != "batch":
            raise ValueError(f"split_batch needs the batch architecture, not {self.architecture}")
        if self.frozen and not (self.backbone.startswith("timm/") and (self.architecture, self.split) == ("tree", 3)):
            raise ValueError("frozen=true needs a timm/ backbone and the tree architecture, and takes no split")
        if builtin:
            check_feasible(self.recipe, self.members, builtin.classes)

    @classmethod
    def of(cls, **fields: Any) -> "Spec":
        """Make a spec from its own fields and its recipe's, side by side. Values may be text."""
        fields = check_fields(fields)
        recipe = Recipe(**{name: value for name, value in fields.items() if name in RECIPE_TYPES})
        return cls(**{name: value for name, value in fields.items() if name in SPEC_TYPES}, recipe=recipe)

    @classmethod
    def stored(cls, fields: dict[str, Any]) -> "Spec":
        """The spec of a file, which lacks the fields that were added after it was written."""
        return cls.of(**FROZEN_FIELDS | fields)

    def fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SPEC_TYPES} | asdict(self.recipe)

    def replace(self, **changes: Any) -> "Spec":
        return Spec.of(**self.fields() | changes)

    def meaning(self) -> dict[str, Any]:
        """The fields that bear on the result and differ from the frozen table."""
        fields = self.fields()
        if self.architecture == "tree" and self.split == 0:
            fields["architecture"] = "deep"
        if (self.recipe.regularizer, self.recipe.lambda_sd) == ("sd", 0) and self.recipe.noise_source != "adversarial":
            return self.replace(regularizer="noise_only").meaning()
        unused = self._unused(fields["architecture"])
        kept = {name: value for name, value in fields.items() if name not in unused and value != FROZEN_FIELDS[name]}
        return kept | {"protocol": self.protocol}

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(json.dumps(self.meaning(), sort_keys=True).encode()).hexdigest()[:12]

    def _unused(self, architecture: str) -> set[str]:
        """The fields that this run does not read. The user's own regularizer is not imported, so it may use noise."""
        terms = [REGULARIZERS[term] for term in self.recipe.terms if term in REGULARIZERS]
        own_term = len(terms) < len(self.recipe.terms)
        our_backbone = "/" not in self.backbone and not user_code.is_own(self.backbone)
        read_if: dict[tuple[str, ...], bool] = {
            ("subset",): self.dataset in BUILTIN,
            ("size",): self.dataset not in BUILTIN,
            ("corruptions",): self.shift != "none",
            ("split",): "split" in ENSEMBLES[architecture].takes,
            ("width",): our_backbone,
            ("stride",): our_backbone and self.backbone.startswith("resnet"),
            ("loss",): architecture != "fdl",
            FDL_FIELDS: architecture == "fdl",
            FDL_FIELDS[FDL_FIELDS.index("fdl_weight") :]: self.members > 1,
            NOISE_FIELDS: own_term or any(term.on == "noise" for term in terms),
            ("lambda_own",): own_term,
        }
        return self.recipe.unread() | {name for names, read in read_if.items() if not read for name in names}

    @property
    def is_ours(self) -> bool:
        """Whether the network and the regularizers are all divlib's own."""
        return "/" not in self.backbone and not user_code.is_own(self.backbone) and self.recipe.is_builtin

    def build(self, classes: int, shape: tuple[int, ...], checkpoint: Path | None = None) -> Ensemble:
        """The untrained ensemble, for images of `shape`. It normalises them as the run at `checkpoint` began to."""
        if self.frozen:
            return self._frozen_tree(classes, shape)
        statistics = normalisation_of(checkpoint) if checkpoint else None

        def network() -> nn.Module:
            made = self.own_network(classes, shape)
            if made is None:
                made = backbone(
                    self.backbone, classes, shape=shape, width=self.width, stride=self.stride, norm=self.norm
                )
            if statistics:
                record_statistics(made, statistics)
            check_copies(made, 1 if self.architecture == "batch" else self.members)
            return made

        layers = ["pool"] if self.backbone in ("convnet", "mnistnet") else None
        pretrained = None if user_code.is_own(self.backbone) else self.backbone.startswith("timm/")
        kind = ENSEMBLES[self.architecture]
        model = kind.build(network, self.members, self.split, layers, seed=self.recipe.seed, pretrained=pretrained)
        if (self.architecture, self.backbone) == ("fdl", "mnistnet") and self.members > 1:
            _draw_as_a_pair(model, self.recipe.seed)
        return model

    def _frozen_tree(self, classes: int, shape: tuple[int, ...]) -> Ensemble:
        blueprint = Blueprint(self.backbone, classes, shape, self.width, self.stride, self.norm, frozen=True)
        trunk = blueprint.trunk()
        check_copies(trunk, self.members)
        return TreeNet(lambda: blueprint.on_trunk(trunk), self.members, HEAD, seed=self.recipe.seed, pretrained=True)

    def own_network(self, classes: int, shape: tuple[int, ...]) -> nn.Module | None:
        """A new network from the user's own function, if the backbone is one and `import_user_code` has imported it."""
        if not user_code.is_own(self.backbone):
            return None
        name = user_code.unhashed(self.backbone)
        make = user_code.function(self.backbone)
        signature = inspect.signature(make)
        options = {"shape": shape} if "shape" in signature.parameters else {}
        try:
            signature.bind(classes, **options)
        except TypeError as error:
            raise ValueError(f"{name} must take the number of classes ({error})") from None
        network = make(classes, **options)
        if not isinstance(network, nn.Module):
            raise ValueError(f"{name} must return an nn.Module, not a {type(network).__name__}")
        return network

    def noise_pool(self, shape: tuple[int, int, int]) -> Tensor | None:
        """The images that the recipe draws its noise from, if it does."""
        if not (self.recipe.uses_noise and self.recipe.noise_source == "images"):
            return None
        name = "photos" if self.dataset == "digits" else "tinyimagenet"
        return load_unlabelled(name, shape, subset=self.subset, split="train")

    def __str__(self) -> str:
        method = self.recipe.regularizer if self.recipe.fdl_weight else "control"
        model = f"{self.architecture}×{self.members} {self.backbone}"
        return f"{self.id} {self.dataset} {model} {method} seed {self.recipe.seed}"


def _draw_as_a_pair(model: Ensemble, seed: int) -> None:
    """Das and Dutta Roy start an MNIST pair's filters from N(0, 2 / (9 × filters)), and a single net's as usual."""
    convolutions = (layer for layer in model.modules() if isinstance(layer, nn.Conv2d))
    for member, layer in enumerate(convolutions):
        nn.init.kaiming_normal_(layer.weight, mode="fan_out", generator=stream(seed, "pair", "filters", member))
        nn.init.zeros_(layer.get_parameter("bias"))


def import_user_code(settings: dict[str, Any]) -> dict[str, Any]:
    """Import the regularizer and the backbone that these settings give as MODULE:FUNCTION, and label them.

    Pass only what the user has given in this call, never what a file holds.
    """
    labelled = dict(settings)
    if "regularizer" in settings:
        labelled["regularizer"] = imported(coerce("regularizer", settings["regularizer"], str))
    if user_code.is_own(str(settings.get("backbone"))):
        labelled["backbone"] = user_code.label(settings["backbone"])
    return labelled


def load_images(source: str | Path, backbone: str, **options: Any) -> Dataset:
    """`load_dataset`, for a backbone: torchvision's and timm's networks take colour."""
    options.setdefault("channels", 3 if "/" in backbone else None)
    return load_dataset(source, **options)


SPEC_TYPES = {name: kind for name, kind in get_type_hints(Spec).items() if name != "recipe"}


def check_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Check each of a spec's fields on its own, and give the values their types."""
    kinds = SPEC_TYPES | RECIPE_TYPES
    checked = {}
    for given, value in fields.items():
        name = str(given).strip().replace("-", "_")
        if name in ("lambda", "λ"):
            raise ValueError(f"say which λ: {', '.join(field for field in kinds if field.startswith('lambda_'))}")
        check_name("field", name, kinds)
        value = coerce(name, value, kinds[name])
        check_range(name, value)
        if name == "members":
            check_members(value)
        if name == "architecture":
            check_name(name, value, ENSEMBLES)
        if name == "backbone" and not user_code.is_own(value):
            check_backbone(value)
        if name == "split" and isinstance(value, int) and value > 4:
            raise ValueError(f"split must be a level from 0 to 4 or a layer's name, not {value}")
        checked[name] = value
    return checked
