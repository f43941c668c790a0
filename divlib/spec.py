"""One value that says everything about a run."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_type_hints

from torch import Tensor

from divlib._names import check_name
from divlib._values import coerce
from divlib.datasets import Dataset, load_dataset, load_unlabelled
from divlib.models import BatchEnsemble, DeepEnsemble, Ensemble, FDLEnsemble, TreeNet, backbone
from divlib.models.backbones import check_backbone
from divlib.training.objective import check_feasible
from divlib.training.recipe import FDL_FIELDS, RECIPE_TYPES, TERMS, Recipe, check_range

PROTOCOL = 1  # rises when a fix changes what a spec computes, which gives every run a new id
CLASSES = {"cifar10": 10, "cifar100": 100, "svhn": 10, "mnist": 10, "tinyimagenet": 200, "digits": 10}


@dataclass(frozen=True, kw_only=True)
class Spec:
    """The defaults never change, since ids depend on them. A new field defaults to the old behaviour.

    Attributes:
        dataset: a built-in name, or a path.
        subset: "full", or "reduced" by the fixed rules of the Data page.
        size: for a path, the side that images are resized to; by default their own.
        corruptions: "generated", or the "official" CIFAR-C arrays.
        shift: each corruption on its own slice of the test set ("sliced"), on all of it ("full"), or "none".
        architecture: "deep", "tree", "batch" or "fdl".
        backbone: see `divlib.backbone`, which also takes `width` and `stride`.
        members: the ensemble's size.
        split: a TreeNet's split level, or the name of its first unshared layer.
        recipe: how to train, and the seed.
    """

    dataset: str = "cifar10"
    subset: Literal["full", "reduced"] = "full"
    size: int | None = None
    corruptions: Literal["generated", "official"] = "generated"
    shift: Literal["sliced", "full", "none"] = "sliced"
    architecture: Literal["deep", "tree", "batch", "fdl"] = "tree"
    backbone: str = "resnet20"
    width: int = 16
    stride: int = 1
    members: int = 5
    split: int | str = 3
    protocol: int = PROTOCOL
    recipe: Recipe = field(default_factory=Recipe)

    def __post_init__(self) -> None:
        for name, value in typed({name: getattr(self, name) for name in SPEC_TYPES}).items():
            object.__setattr__(self, name, value)
        if self.corruptions == "official" and self.dataset not in ("cifar10", "cifar100"):
            raise ValueError(f"official corruptions exist for cifar10 and cifar100 only, not for {self.dataset}")
        if self.architecture == "fdl" and self.recipe.weights:
            raise ValueError(f"FDL has its own losses, so it cannot take the regularizer {self.recipe.regularizer}")
        if self.recipe.split_batch and self.architecture != "batch":
            raise ValueError(f"split_batch needs the batch architecture, not {self.architecture}")
        if self.dataset in CLASSES:
            check_feasible(self.recipe, self.members, CLASSES[self.dataset])

    @classmethod
    def of(cls, **fields: Any) -> "Spec":
        """Make a spec from its own fields and its recipe's, side by side. Values may be text."""
        fields = typed(fields)
        recipe = Recipe(**{name: value for name, value in fields.items() if name in RECIPE_TYPES})
        return cls(**{name: value for name, value in fields.items() if name in SPEC_TYPES}, recipe=recipe)

    def fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SPEC_TYPES} | asdict(self.recipe)

    def replace(self, **changes: Any) -> "Spec":
        return Spec.of(**self.fields() | changes)

    def meaning(self) -> dict[str, Any]:
        """The fields that bear on the result and are not at their default."""
        fields = self.fields()
        if self.architecture == "tree" and self.split == 0:
            fields["architecture"] = "deep"
        if self.recipe.weights == {"sd": 0} and self.recipe.noise_source != "adversarial":
            return self.replace(regularizer="noise_only").meaning()
        unused = self._unused(fields["architecture"])
        kept = {name: value for name, value in fields.items() if name not in unused and value != _DEFAULTS[name]}
        return kept | {"protocol": self.protocol}

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(json.dumps(self.meaning(), sort_keys=True).encode()).hexdigest()[:12]

    def _unused(self, architecture: str) -> set[str]:
        terms = self.recipe.weights
        used_weights = {TERMS[term] for term in terms}
        conditions: dict[tuple[str, ...], bool] = {
            ("subset",): self.dataset in CLASSES,
            ("size",): self.dataset not in CLASSES,
            ("corruptions",): self.shift != "none",
            ("split",): architecture == "tree",
            ("width",): "/" not in self.backbone,
            ("stride",): self.backbone.startswith("resnet"),
            ("loss",): architecture != "fdl",
            FDL_FIELDS: architecture == "fdl",
            FDL_FIELDS[FDL_FIELDS.index("fdl_weight") :]: self.members > 1,
            ("adp_alpha", "adp_beta", "adp_entropy"): "lambda_adp" in used_weights,
            ("noise_mode", "noise_source", "noise_batch"): self.recipe.uses_noise,
            **{(name,): name in used_weights for name in TERMS.values() if name},
        }
        return {name for names, used in conditions.items() if not used for name in names}

    def build(self, classes: int, shape: tuple[int, ...]) -> Ensemble:
        """The untrained ensemble, for images of `shape`."""

        def network() -> Any:
            return backbone(self.backbone, classes, shape=shape, width=self.width, stride=self.stride)

        options: dict[str, Any] = {"seed": self.recipe.seed, "pretrained": self.backbone.startswith("timm/")}
        if self.architecture == "tree":
            return TreeNet(network, self.members, self.split, **options)
        if self.architecture == "fdl":
            return FDLEnsemble(network, self.members, ["pool"] if self.backbone == "convnet" else None, **options)
        return (DeepEnsemble if self.architecture == "deep" else BatchEnsemble)(network, self.members, **options)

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


def load_images(source: str | Path, backbone: str, **options: Any) -> Dataset:
    """`load_dataset`, for a backbone: torchvision's and timm's networks take colour."""
    options.setdefault("channels", 3 if "/" in backbone else None)
    return load_dataset(source, **options)


SPEC_TYPES = {name: kind for name, kind in get_type_hints(Spec).items() if name != "recipe"}


def typed(fields: dict[str, Any]) -> dict[str, Any]:
    """Check each of a spec's fields on its own, and give the values their types."""
    kinds, checked = SPEC_TYPES | RECIPE_TYPES, {}
    for given, value in fields.items():
        name = str(given).strip().replace("-", "_")
        if name in ("lambda", "λ"):
            raise ValueError(f"say which λ: {', '.join(field for field in kinds if field.startswith('lambda_'))}")
        check_name("field", name, kinds)
        checked[name] = value = coerce(name, value, kinds[name])
        check_range(name, value)
        if name == "backbone":
            check_backbone(value)
        if name == "split" and isinstance(value, int) and value > 4:
            raise ValueError(f"split must be a level from 0 to 4 or a layer's name, not {value}")
    return checked


_DEFAULTS = Spec().fields()
