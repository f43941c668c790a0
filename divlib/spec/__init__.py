"""One value that says everything about a run."""

import hashlib
import json
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, get_type_hints

from divlib import user_code
from divlib.datasets import BUILTIN
from divlib.models import ENSEMBLES
from divlib.models.backbones import check_backbone
from divlib.models.members import check_members
from divlib.regularizers import REGULARIZERS
from divlib.text import check_name, coerce
from divlib.training.checks import check_feasible
from divlib.training.recipe import FDL_FIELDS, FROZEN_RECIPE, NOISE_FIELDS, RECIPE_TYPES, Recipe, check_range
from divlib.training.terms import imported

PROTOCOL = 1  # rises when a fix changes what a spec computes, which gives every run a new id
# What a field means where a stored file or an id leaves it out. Defaults may change; these values never do.
FROZEN_FIELDS: dict[str, Any] = FROZEN_RECIPE | {
    "dataset": "cifar10",
    "subset": "full",
    "size": None,
    "max_side": None,
    "held_out": False,
    "noise_images": None,
    "ood": None,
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
        max_side: without a `size`, the side beyond which they are shrunk in proportion.
        held_out: leave the test images alone, and score a fifth of the training images, which the run does not train
            on; or the validation split, if the data has one.
        noise_images: a built-in set, whose training images the noise is then drawn from, or a folder of images.
        ood: a built-in set or a folder of images, as the first set to tell from the test images.
        corruptions: "generated", or the "official" CIFAR-C arrays.
        shift: each corruption on its own slice of the test set ("sliced"), on all of it ("full"), or "none".
        architecture: "deep", "tree", "batch" or "fdl"; or "MODULE:FUNCTION", your own function from the numbers of
            classes and of members to the module of a `CustomEnsemble`. It gets `shape` as a backbone does.
        backbone: see `divlib.backbone`, which also takes `width`, `stride` and `norm`; or "MODULE:FUNCTION", your
            own function from the number of classes to a network, which also gets `shape` if it has such an argument.
        members: the ensemble's size.
        split: a TreeNet's split level, or the name of its first unshared layer.
        frozen: make the TreeNet's trunk a whole `timm/` backbone that is never trained, and its members small heads.
            Only `divlib train` takes it.
        recipe: how to train, and the seed.
    """

    dataset: str = "cifar10"
    subset: Literal["full", "reduced"] = "full"
    size: int | None = None
    max_side: int | None = None
    held_out: bool = False
    noise_images: str | None = None
    ood: str | None = None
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
        if self.noise_images and self.recipe.noise_source == "uniform":
            object.__setattr__(self, "recipe", replace(self.recipe, noise_source="images"))
        if self.ood == self.dataset:
            raise ValueError(f"{self.ood} cannot be both the data and the images that are out of its distribution")
        if self.corruptions == "official" and self.held_out:
            raise ValueError("the official corruptions are of test images, so a held-out run cannot use them")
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
        fields = {field_name(name): value for name, value in fields.items()}
        recipe = Recipe(**{name: value for name, value in fields.items() if name in RECIPE_TYPES})
        return cls(**{name: value for name, value in fields.items() if name in SPEC_TYPES}, recipe=recipe)

    @classmethod
    def stored(cls, fields: dict[str, Any]) -> "Spec":
        """The spec of a file, which lacks the fields that were added after it was written."""
        return cls.of(**FROZEN_FIELDS | fields)

    def fields(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in SPEC_TYPES}
        return own | {name: getattr(self.recipe, name) for name in RECIPE_TYPES}

    def replace(self, **changes: Any) -> "Spec":
        return Spec.of(**self.fields() | changes)

    def meaning(self) -> dict[str, Any]:
        """The fields that bear on the result and differ from the frozen table."""
        fields = self.fields()
        if self.architecture == "tree" and self.split == 0:
            fields["architecture"] = "deep"
        if (self.recipe.regularizer, self.recipe.lambda_sd) == ("sd", 0) and self.recipe.noise_source != "adversarial":
            return self.replace(regularizer="noise_only").meaning()
        unused = self.unread()
        kept = {name: value for name, value in fields.items() if name not in unused and value != FROZEN_FIELDS[name]}
        return kept | {"protocol": self.protocol}

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(json.dumps(self.meaning(), sort_keys=True).encode()).hexdigest()[:12]

    def unread(self) -> set[str]:
        """The fields that this run does not read. The user's own regularizer is not imported, so it may use noise."""
        terms = [REGULARIZERS[term] for term in self.recipe.terms if term in REGULARIZERS]
        own_term = len(terms) < len(self.recipe.terms)
        own_ensemble = user_code.is_own(self.architecture)
        noisy = own_term or any(term.on == "noise" for term in terms)
        read_if: dict[tuple[str, ...], bool] = {
            ("subset",): self.dataset in BUILTIN,
            ("size",): self.dataset not in BUILTIN,
            ("max_side",): self.dataset not in BUILTIN and self.size is None,
            ("corruptions",): self.shift != "none",
            ("backbone", "norm"): not own_ensemble,
            ("split",): not own_ensemble and "split" in ENSEMBLES[self.architecture].takes and self.split != 0,
            ("width",): self.has_our_network,
            ("stride",): self.has_our_network and self.backbone.startswith("resnet"),
            ("loss",): self.architecture != "fdl",
            FDL_FIELDS: self.architecture == "fdl",
            FDL_FIELDS[FDL_FIELDS.index("fdl_weight") :]: self.members > 1,
            NOISE_FIELDS: noisy,
            ("noise_images",): noisy and self.recipe.noise_source == "images" and self.noise_images != self.usual_pool,
            ("lambda_own",): own_term,
        }
        return self.recipe.unread() | {name for names, read in read_if.items() if not read for name in names}

    @property
    def network(self) -> str:
        """The backbone, unless the whole ensemble is the user's own."""
        return self.architecture if user_code.is_own(self.architecture) else self.backbone

    @property
    def takes_any_size(self) -> bool:
        """Whether the network is one of divlib's ResNets or VGGs."""
        return re.fullmatch(r"(resnet|vgg)\d+", self.network) is not None

    @property
    def has_our_network(self) -> bool:
        return "/" not in self.network and not user_code.is_own(self.network)

    @property
    def usual_pool(self) -> str:
        """Where noise images come from, unless they are chosen."""
        return "photos" if self.dataset == "digits" else "tinyimagenet"

    def __str__(self) -> str:
        method = self.recipe.regularizer if self.recipe.fdl_weight else "control"
        data = f"{self.dataset} (held out)" if self.held_out else self.dataset
        network = f" {self.backbone}" if self.network == self.backbone else ""
        return f"{self.id} {data} {self.architecture}×{self.members}{network} {method} seed {self.recipe.seed}"


SPEC_TYPES = {name: kind for name, kind in get_type_hints(Spec).items() if name != "recipe"}
FIELD_TYPES = SPEC_TYPES | RECIPE_TYPES


def field_name(given: object) -> str:
    name = str(given).strip().replace("-", "_")
    if name in ("lambda", "λ"):
        raise ValueError(f"say which λ: {', '.join(field for field in FIELD_TYPES if field.startswith('lambda_'))}")
    check_name("field", name, FIELD_TYPES)
    return name


def check_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Check each of a spec's fields on its own, and give the values their types."""
    checked = {}
    for given, value in fields.items():
        name = field_name(given)
        value = coerce(name, value, FIELD_TYPES[name])
        check_range(name, value)
        if name == "members":
            check_members(value)
        if name == "architecture" and not user_code.is_own(value):
            check_name(name, value, (*ENSEMBLES, "MODULE:FUNCTION"))
        if name == "backbone" and not user_code.is_own(value):
            check_backbone(value)
        if name == "split" and isinstance(value, int) and value > 4:
            raise ValueError(f"split must be a level from 0 to 4 or a layer's name, not {value}")
        checked[name] = value
    return checked


def import_user_code(settings: dict[str, Any]) -> dict[str, Any]:
    """`check_fields`, with each MODULE:FUNCTION imported and labelled.

    Pass only what the user has given in this call, never what a file holds.
    """
    checked = check_fields(settings)
    for name, value in checked.items():
        if name == "regularizer":
            checked[name] = imported(value)
        if name in ("backbone", "architecture") and user_code.is_own(value):
            checked[name] = user_code.label(value)
    return checked
