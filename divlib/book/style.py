"""One look for every method, and one wording for every label."""

import re
import zlib
from typing import Any

from divlib.datasets import BUILTIN
from divlib.display import PALETTE, counted
from divlib.models import ENSEMBLES
from divlib.spec import Spec
from divlib.study.papers.methods import get_method
from divlib.study.papers.rows import NETWORKS
from divlib.study.records.measures import QUANTITIES

_PARENTS = ("none", "sd", "adp", "nc", "chi2", "weight_cos", "noise_only", "fdl", "fdl_control")
LOOKS = dict(zip(_PARENTS, PALETTE, strict=True)) | {"gaussian": ("#6A3D9A", "p"), "augmix": ("#8C510A", "<")}
_OWN_COLOURS = ("#332288", "#117733", "#AA4499", "#999933", "#661100", "#EE3377")  # Paul Tol's
# A variant is a star, but for those that meet another of their colour on one axis.
_VARIANT_MARKERS = {"none_2x": "s", "noise_8": "v", "noise_32": "^", "noise_first_layer": "X"}


def look(method: str) -> tuple[str, str]:
    """A variant has its parent's colour and a marker of its own. The user's regularizer has its own colour."""
    declared = get_method(method)
    if declared.own:
        return _OWN_COLOURS[zlib.crc32(declared.label.encode()) % len(_OWN_COLOURS)], "h"
    parent = declared.fields.get("regularizer", method.partition("_")[0]).partition("+")[0].removesuffix("_chi2")
    return LOOKS.get(method, (LOOKS.get(parent, LOOKS["none"])[0], _VARIANT_MARKERS.get(method, "*")))


def line_style(method: str) -> str:
    """A variant's line is dashed."""
    return "-" if method in LOOKS or get_method(method).own else "--"


def method_label(method: str) -> str:
    return get_method(method).label


def metric_label(name: str) -> str:
    """For any column, whether or not it is a declared quantity."""
    return QUANTITIES[name].label if name in QUANTITIES else name.replace("_", " ")


def dataset_label(name: str) -> str:
    return BUILTIN[name].label if name in BUILTIN else {"imagenet": "ImageNet"}.get(name, name)


def backbone_label(name: str) -> str:
    return NETWORKS.get(name) or re.sub(r"^resnet(\d+)$", r"ResNet-\1", name.partition("@")[0])


def field_label(name: str, value: Any) -> str:
    """The value of one of a row's fields, as a reader should see it."""
    return {
        "architecture": lambda: ENSEMBLES[value].label,
        "dataset": lambda: dataset_label(value),
        "members": lambda: counted(value, "member"),
        "network": lambda: backbone_label(value),
        "split": lambda: f"split level {value:g}",
        "filters": lambda: counted(f"{value:g}", "filter"),
        "norm": lambda: f"{value} norm",
        "length": lambda: f"{value:g} times the epochs",
    }[name]()


def network_label(spec: Spec) -> str:
    name = backbone_label(spec.backbone)
    if not re.fullmatch(r"(resnet|vgg)\d+", spec.backbone):
        return name
    stride = f" and first stride {spec.stride}" if spec.stride > 1 and spec.backbone != "vgg16" else ""
    return f"{name} of width {spec.width}{stride}"
