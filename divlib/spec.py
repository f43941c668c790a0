"""One value that says everything about a run."""

import hashlib
import inspect
import json
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_type_hints

from torch import Tensor, nn

from divlib import user_code
from divlib.datasets import BUILTIN, Dataset, Reading, load_dataset, load_unlabelled
from divlib.datasets.loading import read_images
from divlib.datasets.shapes import DEFAULT_MAX_SIDE, Shape
from divlib.datasets.splits import content_digests
from divlib.models import ENSEMBLES, CustomEnsemble, Ensemble, TreeNet, backbone
from divlib.models.backbones import Blueprint, check_backbone
from divlib.models.frozen import HEAD
from divlib.models.members import check_members
from divlib.models.normalization import record_statistics
from divlib.randomness import seeded, stream
from divlib.regularizers import REGULARIZERS
from divlib.text import check_name, coerce
from divlib.training.checkpoint import normalisation_of
from divlib.training.checks import check_feasible
from divlib.training.memory import check_copies
from divlib.training.recipe import FDL_FIELDS, FROZEN_RECIPE, NOISE_FIELDS, RECIPE_TYPES, Recipe, check_range
from divlib.training.terms import imported

UNLABELLED = (*BUILTIN, "photos")
SHARED_BY_CHANCE = 0.01  # of the scored images: large sets have a few images in common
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
        fields = check_fields(fields)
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
        our_backbone = "/" not in self.network and not user_code.is_own(self.network)
        noisy = own_term or any(term.on == "noise" for term in terms)
        read_if: dict[tuple[str, ...], bool] = {
            ("subset",): self.dataset in BUILTIN,
            ("size",): self.dataset not in BUILTIN,
            ("max_side",): self.dataset not in BUILTIN and self.size is None,
            ("corruptions",): self.shift != "none",
            ("backbone", "norm"): not own_ensemble,
            ("split",): not own_ensemble and "split" in ENSEMBLES[self.architecture].takes and self.split != 0,
            ("width",): our_backbone,
            ("stride",): our_backbone and self.backbone.startswith("resnet"),
            ("loss",): self.architecture != "fdl",
            FDL_FIELDS: self.architecture == "fdl",
            FDL_FIELDS[FDL_FIELDS.index("fdl_weight") :]: self.members > 1,
            NOISE_FIELDS: noisy,
            ("noise_images",): noisy and self.recipe.noise_source == "images" and self.noise_images != self._usual_pool,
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
    def is_ours(self) -> bool:
        """Whether the network and the regularizers are all divlib's own."""
        return "/" not in self.network and not user_code.is_own(self.network) and self.recipe.is_builtin

    def build(self, classes: int, shape: tuple[int, ...], checkpoint: Path | None = None) -> Ensemble:
        """The untrained ensemble, for images of `shape`. It normalises them as the run at `checkpoint` began to."""
        if self.frozen:
            return self._frozen_tree(classes, shape)
        if user_code.is_own(self.architecture):
            with seeded(self.recipe.seed, "initialisation"):
                return CustomEnsemble(self._call_own(classes, shape), self.members)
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
        """A new `network` from the user's own function, if it is one and `import_user_code` has imported it."""
        return self._call_own(classes, shape) if user_code.is_own(self.network) else None

    def _call_own(self, classes: int, shape: tuple[int, ...]) -> nn.Module:
        name = user_code.unhashed(self.network)
        make = user_code.function(self.network)
        signature = inspect.signature(make)
        counts = {"classes": classes} | ({"members": self.members} if user_code.is_own(self.architecture) else {})
        options = {"shape": shape} if "shape" in signature.parameters else {}
        try:
            signature.bind(*counts.values(), **options)
        except TypeError as error:
            raise ValueError(f"{name} must take the number of {' and that of '.join(counts)} ({error})") from None
        network = make(*counts.values(), **options)
        if not isinstance(network, nn.Module):
            raise ValueError(f"{name} must return an nn.Module, not a {type(network).__name__}")
        return network

    @property
    def _usual_pool(self) -> str:
        return "photos" if self.dataset == "digits" else "tinyimagenet"

    @property
    def pool(self) -> str | None:
        """Where the recipe draws its noise images from, if it does."""
        drawn = self.recipe.uses_noise and self.recipe.noise_source == "images"
        return (self.noise_images or self._usual_pool) if drawn else None

    def noise_pool(self, data: Dataset, ood: Tensor | None = None) -> Tensor | None:
        """The images of the `pool`. Those that the user has chosen are refused if the run is to be scored on them."""
        if self.pool is None:
            return None
        images = self.unlabelled(self.pool, "train", data.shape, data.reading)
        scored = {"test": data.test.images, "validation": data.validation and data.validation.images, "OOD": ood}
        if self.noise_images or self.ood:
            _check_apart(self.pool, images, {name: x for name, x in scored.items() if isinstance(x, Tensor)})
        return images

    def unlabelled(self, source: str, split: str, shape: Shape, reading: Reading) -> Tensor:
        """One split of a built-in set, or all the images in a folder."""
        if source in UNLABELLED:
            return load_unlabelled(source, shape, subset=self.subset, split=split)
        return read_images(source, shape, reading)

    def __str__(self) -> str:
        method = self.recipe.regularizer if self.recipe.fdl_weight else "control"
        data = f"{self.dataset} (held out)" if self.held_out else self.dataset
        network = f" {self.backbone}" if self.network == self.backbone else ""
        return f"{self.id} {data} {self.architecture}×{self.members}{network} {method} seed {self.recipe.seed}"


def _check_apart(source: str, noise: Tensor, scored: dict[str, Tensor]) -> None:
    trained_on = set(content_digests(noise))
    for name, images in scored.items():
        shared = sum(digest in trained_on for digest in content_digests(images))
        if shared > SHARED_BY_CHANCE * len(images):
            raise ValueError(
                f"{shared:,} of the {len(images):,} {name} images are among the noise images of {source}, "
                "so the run would be scored on what it trained on: choose other noise_images"
            )


def _draw_as_a_pair(model: Ensemble, seed: int) -> None:
    """Das and Dutta Roy start an MNIST pair's filters from N(0, 2 / (9 × filters)), and a single net's as usual."""
    convolutions = (layer for layer in model.modules() if isinstance(layer, nn.Conv2d))
    for member, layer in enumerate(convolutions):
        nn.init.kaiming_normal_(layer.weight, mode="fan_out", generator=stream(seed, "pair", "filters", member))
        nn.init.zeros_(layer.get_parameter("bias"))


def import_user_code(settings: dict[str, Any]) -> dict[str, Any]:
    """Import the regularizer, backbone and architecture that these settings give as MODULE:FUNCTION, and label them.

    Pass only what the user has given in this call, never what a file holds.
    """
    labelled = dict(settings)
    if "regularizer" in settings:
        labelled["regularizer"] = imported(coerce("regularizer", settings["regularizer"], str))
    own = [name for name in ("backbone", "architecture") if user_code.is_own(str(settings.get(name)))]
    return labelled | {name: user_code.label(settings[name]) for name in own}


def load_images(source: str | Path, backbone: str, **options: Any) -> Dataset:
    """`load_dataset`, for a backbone: torchvision's and timm's networks take colour."""
    options.setdefault("channels", 3 if "/" in backbone else None)
    options["max_side"] = options.get("max_side") or DEFAULT_MAX_SIDE
    return load_dataset(source, **options)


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
