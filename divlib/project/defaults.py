"""The spec for someone's own data: their settings, and defaults that suit the data's size for the rest."""

from typing import Any

from divlib.datasets import BUILTIN, Dataset
from divlib.models.backbones import fixed_size
from divlib.spec import Spec
from divlib.training.schedule import SMALL_SIDE, schedule_for
from divlib.user_code import is_own

BACKBONE = "resnet8"


def loading_options(settings: dict[str, Any]) -> dict[str, Any]:
    """torchvision's and timm's networks take large images; ours are made for small ones."""
    backbone = settings.get("backbone", BACKBONE)
    chosen = {name: settings[name] for name in ("size", "subset") if name in settings}
    chosen["size"] = chosen.get("size") or fixed_size(backbone)
    return {"backbone": backbone} | chosen | ({} if "/" in backbone else {"max_side": SMALL_SIDE})


def spec_for(source: str, data: Dataset, settings: dict[str, Any]) -> Spec:
    """Nothing here depends on the machine, so the same command means the same run everywhere."""
    fields: dict[str, Any] = {"dataset": source, "architecture": "tree", "members": 5, "backbone": BACKBONE} | settings
    if is_own(fields["backbone"]) and not {"architecture", "split"} & settings.keys():
        fields["architecture"] = "deep"  # where to split the user's own network is not known
    pretrained = fields["backbone"].startswith("timm/")
    fdl = fields["architecture"] == "fdl"
    schedule = schedule_for(len(data.train), min(data.shape[1:]), fields["backbone"], settings.get("batch_size"))
    regularizer = "sd" if fields["members"] <= len(data.classes) else "sd_chi2"
    defaults = {
        "regularizer": "none" if fdl or fields["members"] == 1 or fields.get("split_batch") else regularizer,
        "lr": (1e-3 if pretrained else 1e-2) * (10 if fdl else 1),
        "flip": source in BUILTIN and BUILTIN[source].mirrored,  # a mirror image need not keep its label in other data
    }
    return Spec.of(**schedule | defaults | fields)
