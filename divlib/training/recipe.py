"""How to train: one frozen value, with no knowledge of any paper's settings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from typing import Any, Literal, get_type_hints

from divlib import user_code
from divlib.models.noise import NoiseMode
from divlib.regularizers import ADP_ALPHA, ADP_BETA, ADP_ENTROPY, REGULARIZERS, Entropy, Regularizer
from divlib.text import coerce
from divlib.training.terms import canonical, declaration, imported, terms_of

_POSITIVE = ("epochs", "batch_size", "lr", "noise_batch", "members", "width", "stride", "size", "max_side", "protocol")
NoiseSource = Literal["uniform", "weak", "adversarial", "images", "low_pass", "high_pass", "grey", "training"]
NOISE_FIELDS = ("noise_mode", "noise_source", "noise_batch", "noise_until", "noise_gradient")
FDL_FIELDS = (
    *("momentum", "nesterov", "pretrain_epochs", "pretrain_optimizer", "fdl_weight", "similarity_lr"),
    *("similarity_delay", "similarity_momentum", "fdl_lr", "fdl_momentum", "head_lr", "head_momentum"),
)
_TERM_FIELDS = {name for one in REGULARIZERS.values() for name in (one.weight_field, *one.options.values()) if name}


def _noting_arguments[Class: type](cls: Class) -> Class:
    """Keep the names of the arguments that an instance was given, as `_given`."""
    initialise = cls.__init__  # type: ignore[misc]

    @wraps(initialise)
    def noting(self: object, **fields: Any) -> None:
        initialise(self, **fields)
        object.__setattr__(self, "_given", tuple(fields))

    cls.__init__ = noting  # type: ignore[misc]
    return cls


@_noting_arguments
@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Everything that `fit` needs to know. A checkpoint goes on with its own value of any field that is not given.

    Attributes:
        epochs: passes over the data; a last partial batch is left out of each.
        batch_size: images in a step.
        lr: Adam's learning rate, or the peak of its cycle. For an `FDLEnsemble`, that of the members' SGD.
        schedule: "one-cycle", "constant", or "exponential": 1e-5 + lr·exp(−0.03 epoch), and 2e-5 after epoch 220.
        weight_decay: coupled L2.
        crop: pixels of padding for random crops; by default an eighth of the image's side.
        flip: whether to mirror half of the images.
        augmentation: after crops and flips. "gaussian" adds N(0, 0.1²) to half of the images; "augmix" is
            torchvision's, without the operations that resemble test corruptions, and without its consistency loss.
        balance: draw every class equally often, however rare it is.
        seed: draws the order, the augmentation and the noise, each from its own stream.
        loss: the members' cross-entropies as a "mean" or a "sum", or that of the "ensemble"'s mean prediction.
        split_batch: give each member of a `BatchEnsemble` its own part of the batch.
        regularizer: "none", or terms joined by "+": sd, sd_chi2, adp, adp_chi2, nc, chi2, weight_cos; or
            "noise_only", which passes the noise batch and has no diversity loss. A function that
            `divlib.regularizers.define` has marked is a term too, given as itself or as "MODULE:FUNCTION".
        lambda_sd: the weight of sd and sd_chi2. The other `lambda_` fields weigh the terms that they name;
            `lambda_own` weighs your own, and defaults to the weight that they were defined with.
        lambda_adp: by default 1/members, since ADP's weights are for a summed loss; with `loss="sum"`, 1.
        adp_alpha: the weight of ADP's entropy; `adp_beta` is that of its diversity.
        adp_entropy: the classes of that entropy, "all" or "non_true".
        noise_mode: how noise meets batch norm; see `forward_with_noise`.
        noise_source: "uniform" pixels; "weak", uniform in 0..1 after the network's normalisation, and so about a
            quarter as strong; "adversarial", one FGSM step against diversity; "images", from `fit`'s `noise`;
            "low_pass" or "high_pass", as strong as uniform noise but at most 1/8, or above 1/4, of a cycle a pixel;
            flat "grey"; or more "training" images, without their labels.
        noise_batch: noise images in a step; by default as many as there are images.
        noise_until: with "noise_only", the layer after which the noise leaves the batch, such as "stage1".
        noise_gradient: with "noise_only", whether gradients reach the noise through the batch's statistics.
        ortho_init: if positive, this share of the steps trains on the regularizer alone, and the rest without it.
        pretrain_epochs: FDL's phase 0, before `epochs`. This field and those below apply to an `FDLEnsemble` only.
        pretrain_optimizer: the members' "sgd", or "adadelta" at rate 1, times 0.7 each epoch.
        momentum: of the members' SGD. Phases 2 to 4 have `similarity_`, `fdl_` and `head_` rates and momenta.
        nesterov: for all of FDL's SGDs.
        similarity_lr: by default `lr`. It follows the schedule; `fdl_lr` and `head_lr` stay constant.
        similarity_delay: epochs after pretraining in which phase 2 is left out.
        fdl_weight: multiplies the losses of phases 2 and 3; 0 gives an ordinary ensemble as the control.
    """

    epochs: int = 10
    batch_size: int = 128
    lr: float = 1e-3
    schedule: Literal["one-cycle", "constant", "exponential"] = "one-cycle"
    weight_decay: float = 2e-4
    crop: int | None = None
    flip: bool = False
    augmentation: Literal["none", "gaussian", "augmix"] = "none"
    balance: bool = False
    seed: int = 0
    loss: Literal["mean", "sum", "ensemble"] = "mean"
    split_batch: bool = False

    regularizer: str = "none"
    lambda_sd: float = REGULARIZERS["sd"].weight
    lambda_adp: float | None = None
    lambda_nc: float = REGULARIZERS["nc"].weight
    lambda_chi2: float = REGULARIZERS["chi2"].weight
    lambda_weight_cos: float = REGULARIZERS["weight_cos"].weight
    lambda_own: float | None = None
    adp_alpha: float = ADP_ALPHA
    adp_beta: float = ADP_BETA
    adp_entropy: Entropy = ADP_ENTROPY
    noise_mode: NoiseMode = "joint"
    noise_source: NoiseSource = "uniform"
    noise_batch: int | None = None
    noise_until: str | None = None
    noise_gradient: bool = True
    ortho_init: float = 0.0

    pretrain_epochs: float = 1.0
    pretrain_optimizer: Literal["sgd", "adadelta"] = "sgd"
    momentum: float = 0.9
    nesterov: bool = True
    similarity_lr: float | None = None
    similarity_momentum: float = 0.9
    similarity_delay: int = 0
    fdl_lr: float = 1e-4
    fdl_momentum: float = 0.85
    head_lr: float = 1e-2
    head_momentum: float = 0.9
    fdl_weight: float = 1.0

    def __post_init__(self) -> None:
        if callable(self.regularizer):
            object.__setattr__(self, "regularizer", imported(user_code.label(self.regularizer)))
        for name, kind in RECIPE_TYPES.items():
            value = coerce(name, getattr(self, name), kind)
            check_range(name, value)
            object.__setattr__(self, name, value)
        object.__setattr__(self, "regularizer", canonical(self.regularizer))
        if self.ortho_init and not self.has_loss:
            raise ValueError("ortho_init trains on the regularizer alone, so it needs a regularizer")
        if self.split_batch and self.terms:
            raise ValueError("split_batch shows members different images, so it cannot be used with a regularizer")
        noise_is_cut = self.noise_until is not None or not self.noise_gradient
        if self.noise_until is not None and not self.noise_gradient:
            raise ValueError("noise_until and noise_gradient=False cannot be combined")
        if noise_is_cut and self.terms and (self.regularizer, self.noise_mode) != ("noise_only", "joint"):
            raise ValueError("noise_until and noise_gradient need the regularizer noise_only, in the joint mode")
        if self.noise_source == "adversarial" and self.regularizer == "noise_only":
            raise ValueError("adversarial noise needs a diversity to work against: use sd, with lambda_sd=0")

    def __getstate__(self) -> dict[str, Any]:
        """The user's functions stay in this process."""
        return {name: value for name, value in vars(self).items() if name != "declarations"}

    @property
    def terms(self) -> list[str]:
        return [term for term in terms_of(self.regularizer) if term != "none"]

    @cached_property
    def declarations(self) -> list[Regularizer]:
        """The terms' functions, looked up once, so that a compiled step need not."""
        return [declaration(term) for term in self.terms]

    @property
    def is_builtin(self) -> bool:
        """Whether no term is the user's own."""
        return all(term in REGULARIZERS for term in self.terms)

    @property
    def has_loss(self) -> bool:
        """Whether any term is more than a batch of noise."""
        return any(term not in REGULARIZERS or REGULARIZERS[term].function for term in self.terms)

    @property
    def uses_noise(self) -> bool:
        return any(term.on == "noise" for term in self.declarations)

    @property
    def uses_features(self) -> bool:
        return any(term.on == "features" for term in self.declarations)

    def given_fields(self) -> dict[str, Any]:
        """The fields that were given, and not as None."""
        return {name: getattr(self, name) for name in vars(self)["_given"] if getattr(self, name) is not None}

    def unread(self) -> set[str]:
        """The weights and options of the built-in regularizers that the recipe does not have."""
        terms = [REGULARIZERS[term] for term in self.terms if term in REGULARIZERS]
        return _TERM_FIELDS - {name for term in terms for name in (term.weight_field, *term.options.values())}

    def for_members(self, members: int) -> "Recipe":
        """The recipe with the defaults that depend on the ensemble's size filled in."""
        if self.lambda_adp is not None:
            return self
        return replace(self, lambda_adp=1 if self.loss == "sum" else 1 / members)

    def weight(self, term: Regularizer) -> float:
        chosen = getattr(self, term.weight_field) if term.weight_field else None
        return term.weight if chosen is None else chosen

    def padding(self, shape: Sequence[int]) -> int:
        """The pixels of padding for random crops of images whose `shape` ends in height and width."""
        return min(shape[-2:]) // 8 if self.crop is None else self.crop

    def imported(self) -> "Recipe":
        """The recipe with the user's own terms imported, and labelled by their source."""
        if self.is_builtin:
            return self
        fields = self.given_fields()
        fields["regularizer"] = imported(self.regularizer)
        return Recipe(**fields)

    def rate(self, peak: float, step: int, steps: int, epoch: int) -> float:
        """The learning rate at `step` of `steps`. One-cycle has the shape of torch's `OneCycleLR`."""
        if self.schedule == "constant":
            return peak
        if self.schedule == "exponential":
            return 2e-5 if epoch > 220 else 1e-5 + peak * math.exp(-0.03 * epoch)
        top = max(0.3 * steps - 1, 0)
        if step < top:
            low = peak / 25
            distance = 1 - step / top
        else:
            low = peak / 25e4
            distance = (step - top) / max(steps - 1 - top, 1)
        return low + (peak - low) * (1 + math.cos(math.pi * distance)) / 2


RECIPE_TYPES = get_type_hints(Recipe)


def going_on(said: dict[str, Any], stored: dict[str, Any], place: object) -> dict[str, Any]:
    """The settings for a call that finds a run begun at `place`: the run's own, unless the call contradicts them.

    So a run goes on as it began, whatever the defaults have become.
    """
    said = {name: user_code.as_stored(value, stored.get(name)) for name, value in said.items()}
    if any(stored.get(name, value) != value for name, value in said.items()):
        return said
    for name in sorted({"backbone", "regularizer"} - said.keys()):
        terms = [user_code.unhashed(term) for term in str(stored.get(name)).split("+") if user_code.is_own(term)]
        if terms:
            raise ValueError(f"{place} was begun with your own {name}, {terms[0]}, which runs only if you name it")
    return stored | said


def check_range(name: str, value: Any) -> None:
    if not isinstance(value, int | float):
        return
    if value < 0 or (value == 0 and name in _POSITIVE):
        raise ValueError(f"{name} must {'be positive' if value == 0 else 'not be negative'}, not {value}")
    if value >= 1 and name.endswith(("momentum", "ortho_init")):
        raise ValueError(f"{name} must be below 1, not {value}")


# What a field means where a stored file or a run's id leaves it out. Defaults may change; these values never do.
# A new field gets the value that gives the behaviour from before it existed.
FROZEN_RECIPE: dict[str, Any] = {
    "epochs": 10,
    "batch_size": 128,
    "lr": 0.001,
    "schedule": "one-cycle",
    "weight_decay": 0.0002,
    "crop": None,
    "flip": False,
    "augmentation": "none",
    "balance": False,
    "seed": 0,
    "loss": "mean",
    "split_batch": False,
    "regularizer": "none",
    "lambda_sd": 0.5,
    "lambda_adp": 1.0,
    "lambda_nc": 1e-05,
    "lambda_chi2": 0.25,
    "lambda_weight_cos": 0.5,
    "lambda_own": None,
    "adp_alpha": 0.125,
    "adp_beta": 0.5,
    "adp_entropy": "all",
    "noise_mode": "joint",
    "noise_source": "uniform",
    "noise_batch": None,
    "noise_until": None,
    "noise_gradient": True,
    "ortho_init": 0.0,
    "pretrain_epochs": 1.0,
    "pretrain_optimizer": "sgd",
    "momentum": 0.9,
    "nesterov": True,
    "similarity_lr": None,
    "similarity_momentum": 0.9,
    "similarity_delay": 0,
    "fdl_lr": 0.0001,
    "fdl_momentum": 0.85,
    "head_lr": 0.01,
    "head_momentum": 0.9,
    "fdl_weight": 1.0,
}
