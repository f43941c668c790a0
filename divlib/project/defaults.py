"""The spec for someone's own data: their settings, and defaults that suit the data's size for the rest."""

import math
from typing import Any

from divlib.datasets import BUILTIN, Dataset
from divlib.models.backbones import fixed_size
from divlib.spec import Spec
from divlib.user_code import is_own

BACKBONE = "resnet8"


def loading_options(settings: dict[str, Any]) -> dict[str, Any]:
    """torchvision's and timm's networks take large images; ours are made for small ones."""
    backbone = settings.get("backbone", BACKBONE)
    chosen = {name: settings[name] for name in ("size", "subset") if name in settings}
    chosen["size"] = chosen.get("size") or fixed_size(backbone)
    return {"backbone": backbone} | chosen | ({} if "/" in backbone else {"max_side": 64})


def spec_for(source: str, data: Dataset, settings: dict[str, Any]) -> Spec:
    """Nothing here depends on the machine, so the same command means the same run everywhere."""
    count = len(data.train)
    side = min(data.shape[1:])
    fields: dict[str, Any] = {"dataset": source, "architecture": "tree", "members": 5, "backbone": BACKBONE} | settings
    if is_own(fields["backbone"]) and not {"architecture", "split"} & settings.keys():
        fields["architecture"] = "deep"  # where to split the user's own network is not known
    pretrained = fields["backbone"].startswith("timm/")
    fdl = fields["architecture"] == "fdl"
    batch_size = settings.get("batch_size", min(max(count // 32, 16), 32 if side > 64 else 128))
    steps, fewest, most = (200, 2, 10) if pretrained else (500, 4, 50)
    regularizer = "sd" if fields["members"] <= len(data.classes) else "sd_chi2"
    defaults = {
        "regularizer": "none" if fdl or fields["members"] == 1 or fields.get("split_batch") else regularizer,
        "batch_size": batch_size,
        "epochs": min(max(math.ceil(steps * batch_size / count), fewest), most),
        "lr": (1e-3 if pretrained else 1e-2) * (10 if fdl else 1),
        "stride": 2 if side >= 24 else 1,
        "crop": side // 16,
        "flip": source in BUILTIN and BUILTIN[source].mirrored,  # a mirror image need not keep its label in other data
    }
    return Spec.of(**defaults | fields)
