"""One look for every method, and one wording for every label."""

import re

from divlib.display import PALETTE, counted
from divlib.spec import Spec
from divlib.study.papers.rows import ARCHITECTURES, DATASET_NAMES, NETWORKS, describe_method

LOOKS = dict(
    zip(("none", "sd", "adp", "nc", "chi2", "weight_cos", "noise_only", "fdl", "fdl_control"), PALETTE, strict=True)
)
_METRICS = {
    "accuracy": "accuracy",
    "nll": "raw NLL",
    "nll_scaled": "NLL",
    "nll_clean_t": "NLL at the clean T",
    "ece": "raw ECE",
    "ece_scaled": "ECE",
    "ece_clean_t": "ECE at the clean T",
    "jsd": "JSD",
    "oracle_nll": "oracle NLL",
    "auroc": "AUROC",
    "fpr95": "FPR at 95% TPR",
    "seconds_per_step": "wall seconds a step",
    "training_cpu_seconds": "CPU seconds",
    "cpu_seconds_per_step": "CPU seconds a step",
    "tinyimagenet": "Tiny ImageNet",
    "svhn": "SVHN",
}


def look(method: str) -> tuple[str, str]:
    """A variant has its parent's colour and a marker of its own."""
    if method in LOOKS:
        return LOOKS[method]
    parent = describe_method(method)[1].get("regularizer", "none").partition("+")[0].removesuffix("_chi2")
    return LOOKS.get(parent, LOOKS["none"])[0], "*"


def method_label(method: str) -> str:
    return describe_method(method)[0]


def metric_label(metric: str) -> str:
    if member := re.fullmatch(r"member(\d+)_accuracy", metric):
        return f"member {member[1]}"
    return ", ".join(_METRICS.get(part, part.replace("_", " ")) for part in metric.split("/"))


def value_label(value: object) -> str:
    """An architecture, network, data set, variant or size, as a reader should see it."""
    if not isinstance(value, str):
        return counted(value, "member")
    if variant := re.fullmatch(r"(split|filters|resnet)(\d+)", value):
        kind, size = variant.groups()
        return {"split": f"split level {size}", "filters": counted(size, "filter"), "resnet": f"ResNet-{size}"}[kind]
    return (ARCHITECTURES | NETWORKS | DATASET_NAMES).get(value, value)


def network_label(spec: Spec) -> str:
    name = value_label(spec.backbone)
    if spec.backbone == "convnet" or "/" in spec.backbone:
        return name
    stride = f" and first stride {spec.stride}" if spec.stride > 1 and spec.backbone != "vgg16" else ""
    return f"{name} of width {spec.width}{stride}"
