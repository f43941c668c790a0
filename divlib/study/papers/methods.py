"""The ways of training that the tables compare."""

from dataclasses import dataclass, field
from typing import Any

from divlib import user_code
from divlib.regularizers import REGULARIZERS
from divlib.study.papers.rows import COMPARED, Row
from divlib.text import check_name
from divlib.training.terms import imported


@dataclass(frozen=True)
class Method:
    """`fields` of the spec define it, and `factors` multiply the profile's. A `warm_up` is OrthoInit."""

    label: str
    fields: dict[str, Any] = field(default_factory=dict)
    factors: dict[str, int] = field(default_factory=dict)
    architectures: tuple[str, ...] = COMPARED
    warm_up: bool = False

    @property
    def own(self) -> bool:
        return any(map(user_code.is_own, self.fields.get("regularizer", "").split("+")))


def _regularized(regularizer: str, label: str, **fields: Any) -> Method:
    return Method(label, {"regularizer": regularizer, **fields})


def _fdl(label: str, factors: dict[str, int] | None = None, **fields: Any) -> Method:
    return Method(label, fields, factors or {}, architectures=("fdl",))


METHODS = {
    "none": Method("independent"),
    **{name: _regularized(name, regularizer.label) for name, regularizer in REGULARIZERS.items()},
    "ortho_ood": Method("OrthoInit, OOD", {"regularizer": "sd"}, warm_up=True),
    "ortho_id_ood": Method("OrthoInit, ID+OOD", {"regularizer": "sd+adp"}, warm_up=True),
    "sd_512": _regularized("sd", "SD, noise batch 512", noise_batch=512),
    "sd+adp": _regularized("sd+adp", "SD+ADP"),
    "sd_adversarial": _regularized("sd", "SD, adversarial", noise_source="adversarial"),
    "sd_weak": _regularized("sd", "SD, weak noise", noise_source="weak"),
    "sd_imagenet": _regularized("sd", "SD, Tiny ImageNet", noise_source="images"),
    "sd_0.05": _regularized("sd", "SD, λ = .05", lambda_sd=0.05),
    "sd_0.1": _regularized("sd", "SD, λ = .1", lambda_sd=0.1),
    "sd_0.15": _regularized("sd", "SD, λ = .15", lambda_sd=0.15),
    "sd_separate": _regularized("sd", "SD, separate", noise_mode="separate"),
    "sd_untracked": _regularized("sd", "SD, untracked", noise_mode="untracked"),
    "sd_frozen": _regularized("sd", "SD, frozen", noise_mode="frozen"),
    "adp_swapped": _regularized("adp", "ADP, α and β swapped", adp_alpha=0.5, adp_beta=0.125),
    "adp_averaged": _regularized("adp", "ADP, averaged", lambda_adp=1),
    "nc_0.1": _regularized("nc", "Neg. Corr., λ = .1", lambda_nc=0.1),
    "none_2x": Method("independent, twice the epochs", factors={"epochs": 2}),
    **{f"noise_{n}": _regularized("noise_only", f"{n} noise images", noise_batch=n) for n in (8, 16, 32, 512)},
    "noise_low_pass": _regularized("noise_only", "low-pass noise", noise_source="low_pass"),
    "noise_high_pass": _regularized("noise_only", "high-pass noise", noise_source="high_pass"),
    "noise_grey": _regularized("noise_only", "flat grey", noise_source="grey"),
    "noise_training": _regularized("noise_only", "more training images", noise_source="training"),
    "noise_detached": _regularized("noise_only", "no gradient through the noise", noise_gradient=False),
    "noise_first_layer": _regularized("noise_only", "noise in the first layer", noise_until="relu"),
    "noise_first_stage": _regularized("noise_only", "noise up to the first stage", noise_until="stage1"),
    "gaussian": Method("Gaussian augmentation", {"augmentation": "gaussian"}),
    "augmix": Method("AugMix", {"augmentation": "augmix"}),
    "augmix_noise": _regularized("noise_only", "AugMix with noise", augmentation="augmix"),
    "split_batch": Method("independent, split batch", {"split_batch": True}, architectures=("batch",)),
    "single": _fdl("one network"),
    "fdl": _fdl("FDL"),
    "fdl_control": _fdl("control", fdl_weight=0),
    **{f"fdl_{times}x": _fdl(f"FDL, {times} times the rate", {"fdl_lr": times}) for times in (10, 100)},
    "fdl_slow_head": _fdl("FDL, head at .01", head_lr=0.01),
}


def method_key(name: str) -> str:
    """A key of METHODS, or any other combination of regularizers. The user's own are imported."""
    if name in METHODS:
        return name
    try:
        return imported(name)
    except ValueError:
        if "+" not in name and ":" not in name:
            check_name("regularizer", name, METHODS)
        raise


def get_method(key: str) -> Method:
    return METHODS.get(key) or _regularized(key, "+".join(map(user_code.unhashed, key.split("+"))))


def can_exist(row: Row) -> bool:
    if user_code.is_own(row.architecture):  # divlib can neither change its layers nor tell its members' weights apart
        method = get_method(row.method)
        sees_inside = "noise_until" in method.fields or "weight_cos" in method.fields.get("regularizer", "").split("+")
        plain = (row.network, row.split, row.norm) == (Row.network, None, None)
        return method.architectures == COMPARED and plain and not sees_inside
    return (
        row.architecture in get_method(row.method).architectures
        and (row.split is None or row.architecture == "tree")
        and (row.filters is None or row.network == "convnet")
        and (not row.is_fdl or (row.method == "single") == (row.members == 1))
    )
