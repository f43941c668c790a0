"""The spec for someone's own data: their settings, and defaults that suit the data's size for the rest."""

import warnings
from pathlib import Path
from typing import Any

from divlib.datasets import BUILTIN, Dataset
from divlib.datasets.decoding import read_header
from divlib.datasets.files.contents import TODAY, list_contents
from divlib.datasets.files.listing import Request
from divlib.datasets.shapes import DEFAULT_MAX_SIDE, usual_size
from divlib.models.backbones import fixed_size
from divlib.spec import Spec
from divlib.training.schedule import SMALL_SIDE, schedule_for
from divlib.user_code import is_own

BACKBONE = "resnet8"
TRUNK = "timm/vit_small_patch14_dinov2.lvd142m"  # chosen, with its side, by benchmarks/photos.py
TRUNK_SIDE = 140
SHAPING = {"split", "width", "stride", "norm"}  # fields that only a network which is trained whole reads


def with_network(source: str, settings: dict[str, Any], group: str | None) -> dict[str, Any]:
    """The settings, with what must be known before the images are read: the backbone, and whether it is frozen.

    Large images get a frozen trunk, unless the settings ask for something that one cannot be.
    """
    frozen = settings.get("frozen")
    if frozen is None:
        is_tree = settings.get("architecture", "tree") == "tree"
        may_be = is_tree and settings.get("backbone", TRUNK).startswith("timm/") and SHAPING.isdisjoint(settings)
        frozen = may_be and (settings.get("size") or _longer_side(source, group)) > SMALL_SIDE
    network = {"frozen": frozen, "backbone": TRUNK if frozen else BACKBONE} | settings
    if frozen and not network.get("size"):
        network["size"] = TRUNK_SIDE if network["backbone"] == TRUNK else DEFAULT_MAX_SIDE
    return network


def _longer_side(source: str, group: str | None) -> int:
    """Of the data's median image, up to one more than `SMALL_SIDE`. Of files, only the headers are read."""
    path = Path(source).expanduser()
    if source in BUILTIN or not (source and path.exists()):
        return SMALL_SIDE
    with warnings.catch_warnings(action="ignore"):  # loading the data gives them
        contents = list_contents(path, Request(TODAY, max_side=SMALL_SIDE + 1, group=group))
        if not contents.paths:
            return max(contents.pixels().images.shape[2:])
        return max(usual_size([read_header(file).size for file in contents.paths], SMALL_SIDE + 1))


def loading_options(settings: dict[str, Any]) -> dict[str, Any]:
    """torchvision's and timm's networks take large images; ours are made for small ones."""
    backbone = settings["backbone"]
    chosen = {name: settings[name] for name in ("size", "max_side", "subset") if name in settings}
    chosen["size"] = chosen.get("size") or fixed_size(backbone)
    if "/" not in backbone:
        chosen["max_side"] = chosen.get("max_side") or SMALL_SIDE
    return {"backbone": backbone} | chosen


def spec_for(source: str, data: Dataset, settings: dict[str, Any]) -> Spec:
    """From settings `with_network`. Nothing depends on the machine, so a command means the same run everywhere."""
    fields: dict[str, Any] = {"dataset": source, "architecture": "tree"} | settings
    backbone = fields["backbone"]
    if is_own(backbone) and not {"architecture", "split"} & settings.keys():
        fields["architecture"] = "deep"  # where to split the user's own network is not known
    augmented = settings.get("crop") or settings.get("flip") or settings.get("augmentation", "none") != "none"
    heads_only = fields["frozen"] and not augmented  # the trunk then never runs on a training image again
    defaults = schedule_for(len(data.train), min(data.shape[1:]), backbone, settings.get("batch_size"), heads_only)
    defaults["lr"] = 1e-3 if backbone.startswith("timm/") else 1e-2
    if fields["architecture"] == "fdl":  # its members take SGD
        defaults["lr"] *= 10
    defaults["flip"] = source in BUILTIN and BUILTIN[source].mirrored  # in other data, a mirror may change the label
    if fields["frozen"]:
        # All the noise together then costs the trunk about as much as the training images do.
        noise_batch = max(defaults["batch_size"] // settings.get("epochs", defaults["epochs"]), 1)
        defaults |= {"crop": 0, "flip": False, "noise_batch": noise_batch}
    return Spec.of(**defaults | fields)
