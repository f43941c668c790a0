"""A row of one of the papers' tables, before any profile has scaled it."""

from dataclasses import dataclass
from typing import Any

from divlib._names import check_name
from divlib.training.recipe import canonical

ARCHITECTURES = {"deep": "Deep Ensemble", "tree": "TreeNet", "batch": "BatchEnsemble"}
# In an FDL row, the network stands where the architecture does.
NETWORKS = {
    "convnet": "ConvNet",
    "vgg16": "VGG-16",
    "resnet20": "ResNet-20",
    "resnet32": "ResNet-32",
    "resnet18": "ResNet-18",
    "resnet50": "ResNet-50",
}
DATASET_NAMES = {
    "cifar10": "CIFAR-10",
    "cifar100": "CIFAR-100",
    "svhn": "SVHN",
    "mnist": "MNIST",
    "imagenet": "ImageNet",
}

# Each method's label, and the fields of the spec that define it.
METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "none": ("independent", {}),
    "adp": ("ADP", {"regularizer": "adp"}),
    "nc": ("Neg. Corr.", {"regularizer": "nc"}),
    "chi2": ("χ²", {"regularizer": "chi2"}),
    "sd": ("SD", {"regularizer": "sd"}),
    "weight_cos": ("WeightCos", {"regularizer": "weight_cos"}),
    "noise_only": ("noise only", {"regularizer": "noise_only"}),
    "ortho_ood": ("OrthoInit, OOD", {"regularizer": "sd"}),
    "ortho_id_ood": ("OrthoInit, ID+OOD", {"regularizer": "sd+adp"}),
    "sd_512": ("SD, noise batch 512", {"regularizer": "sd", "noise_batch": 512}),
    "sd+adp": ("SD+ADP", {"regularizer": "sd+adp"}),
    "sd_adversarial": ("SD, adversarial", {"regularizer": "sd", "noise_source": "adversarial"}),
    "sd_imagenet": ("SD, Tiny ImageNet", {"regularizer": "sd", "noise_source": "images"}),
    "sd_chi2": ("SD-χ²", {"regularizer": "sd_chi2"}),
    "adp_chi2": ("ADP-χ²", {"regularizer": "adp_chi2"}),
    "sd_0.05": ("SD, λ = .05", {"regularizer": "sd", "lambda_sd": 0.05}),
    "sd_0.15": ("SD, λ = .15", {"regularizer": "sd", "lambda_sd": 0.15}),
    "adp_swapped": ("ADP, α and β swapped", {"regularizer": "adp", "adp_alpha": 0.5, "adp_beta": 0.125}),
    "nc_0.1": ("Neg. Corr., λ = .1", {"regularizer": "nc", "lambda_nc": 0.1}),
    "sd_separate": ("SD, separate", {"regularizer": "sd", "noise_mode": "separate"}),
    "sd_untracked": ("SD, untracked", {"regularizer": "sd", "noise_mode": "untracked"}),
    "sd_frozen": ("SD, frozen", {"regularizer": "sd", "noise_mode": "frozen"}),
    "none_2x": ("independent, twice the epochs", {}),
    "split_batch": ("independent, split batch", {"split_batch": True}),
    "single": ("one network", {}),
    "fdl": ("FDL", {}),
    "fdl_control": ("control", {"fdl_weight": 0}),
}
FDL_METHODS = ("single", "fdl", "fdl_control")


@dataclass(frozen=True)
class Row:
    """`variant` is "split2", "resnet44" or "filters32" (the total over the members), where a table varies that."""

    method: str = "none"
    architecture: str = "tree"
    dataset: str = "cifar10"
    members: int = 5
    variant: str = ""

    @property
    def is_fdl(self) -> bool:
        return self.architecture in NETWORKS


def method_key(name: str) -> str:
    """A key of METHODS, or any other combination of regularizers."""
    if name in METHODS:
        return name
    try:
        return canonical(name)
    except ValueError:
        if "+" not in name:
            check_name("regularizer", name, METHODS)
        raise


def describe_method(key: str) -> tuple[str, dict[str, Any]]:
    return METHODS.get(key, (key, {"regularizer": key}))
