"""A profile scales every experiment. Shipped records depend on `cpu`, so its settings are frozen."""

from dataclasses import dataclass
from typing import Any

from divlib._names import check_name
from divlib.spec import CLASSES, Spec
from divlib.study.papers.published import fdl_preset
from divlib.study.papers.rows import Row, describe_method

# FDL's MNIST routine, from the authors' code.
_MNIST: dict[str, Any] = {
    **{"batch_size": 256, "crop": 0, "flip": False, "schedule": "constant", "weight_decay": 1e-4, "nesterov": False},
    **{"pretrain_optimizer": "adadelta", "lr": 0.1, "momentum": 0.95, "fdl_lr": 2e-4, "head_lr": 1e-3},
    "similarity_delay": 1,
}


@dataclass(frozen=True, kw_only=True)
class Profile:
    """`settings` go into every spec; `networks` names what stands in for each of the papers' networks."""

    name: str
    summary: str
    settings: dict[str, Any]
    networks: dict[str, dict[str, Any]]
    small_set_epochs: int  # CIFAR-100 and SVHN, which reduced profiles cut to 20,000 images or fewer
    fdl: dict[str, Any]
    mnist: dict[str, Any]
    ortho_init: float = 0.05

    def spec(self, row: Row, seed: int = 0, overrides: dict[str, Any] | None = None) -> Spec:
        """Overrides replace the profile's settings, but not the fields that make the row what it is."""
        dataset = "digits" if self.name == "smoke" else row.dataset
        fields: dict[str, Any] = self.settings | {"dataset": dataset, "members": row.members, "seed": seed}
        fields["flip"] = self.name == "paper" or dataset not in ("svhn", "mnist", "digits")
        if dataset in ("cifar100", "svhn"):
            fields["epochs"] = self.small_set_epochs
        if dataset not in ("cifar10", "cifar100"):
            fields["corruptions"] = "generated"
        if dataset == "digits" and row.dataset == "cifar100":
            fields["members"] = min(row.members, CLASSES["digits"] - 1)  # the logdet forms need the room
        fields |= self._fdl(row) if row.is_fdl else {"architecture": row.architecture, **self._network("resnet20")}
        fields |= overrides or {}
        fields |= self._variant(row) | describe_method(row.method)[1]

        if row.method.startswith("ortho_"):
            fields.setdefault("ortho_init", self.ortho_init)
        if row.method == "none_2x":
            fields["epochs"] *= 2
        if "adp" in fields.get("regularizer", "") and fields.get("loss") != "sum":
            fields.setdefault("lambda_adp", 1 / fields["members"])  # ADP's weights are for a summed cross-entropy
        if row.is_fdl:
            fields.setdefault("pretrain_epochs", fields["epochs"] / 400)  # one epoch of the published 400
        return Spec.of(**fields)

    def _network(self, name: str) -> dict[str, Any]:
        full_size = {"vgg16": {"width": 64}, "resnet18": {}, "resnet50": {}}
        backbone = f"torchvision/{name}" if name in ("resnet18", "resnet50") else name
        return self.networks.get(name, {"backbone": backbone, **full_size.get(name, {})})

    def _fdl(self, row: Row) -> dict[str, Any]:
        fields = {"architecture": "fdl", **self._network(row.architecture)}
        if row.architecture == "convnet":
            return fields | _MNIST | self.mnist
        fields |= {"weight_decay": 5e-4, **fdl_preset(row.architecture, row.dataset, row.members)}
        if row.architecture not in ("resnet18", "resnet50"):
            fields |= {"lr": 0.1, "similarity_lr": None}  # the authors' schedule overrides Table 4's two rates
        return fields | self.fdl

    def _variant(self, row: Row) -> dict[str, Any]:
        if row.variant.startswith("split"):
            return {"split": int(row.variant.removeprefix("split"))}
        if row.variant.startswith("filters"):
            return {"width": max(int(row.variant.removeprefix("filters")) // row.members, 1)}
        return self._network(row.variant) if row.variant else {}


def _scaled(width: int, stride: int, vgg_width: int) -> dict[str, dict[str, Any]]:
    depths = {"resnet20": 8, "resnet32": 14, "resnet44": 20}
    resnets = {name: {"backbone": f"resnet{n}", "width": width, "stride": stride} for name, n in depths.items()}
    return resnets | {"vgg16": {"backbone": "vgg16", "width": vgg_width}}


PROFILES = {
    profile.name: profile
    for profile in (
        Profile(
            name="smoke",
            summary="8×8 digits and a tiny ResNet; it illustrates, and supports no verdict",
            settings={"epochs": 3, "batch_size": 64, "lr": 2e-2, "crop": 0},
            networks=_scaled(width=8, stride=1, vgg_width=4),
            small_set_epochs=3,
            fdl={"batch_size": 64},
            mnist={"epochs": 1, "pretrain_epochs": 3, "batch_size": 64},
        ),
        Profile(
            name="cpu",
            summary="real data, a ResNet-8 with a stride-2 first convolution, a few epochs of one-cycle Adam",
            settings={"subset": "reduced", "epochs": 4, "lr": 1e-2, "crop": 2},
            networks=_scaled(width=16, stride=2, vgg_width=8),
            small_set_epochs=6,
            fdl={},
            mnist={"epochs": 2, "pretrain_epochs": 4},
        ),
        Profile(
            name="overnight",
            summary="real data, the papers' networks, 16 epochs of one-cycle Adam",
            settings={"subset": "reduced", "epochs": 16, "lr": 1e-2},
            networks={},
            small_set_epochs=16,
            fdl={},
            mnist={"epochs": 6, "pretrain_epochs": 10},
        ),
        Profile(
            name="gpu",
            summary="real data, the papers' networks, 30 epochs of one-cycle Adam",
            settings={"subset": "reduced", "epochs": 30, "lr": 1e-2},
            networks={},
            small_set_epochs=30,
            fdl={},
            mnist={"epochs": 20, "pretrain_epochs": 10},
        ),
        Profile(
            name="paper",
            summary="the full data and the published protocol",
            settings={"epochs": 320, "lr": 1e-4, "schedule": "constant", "shift": "full", "corruptions": "official"},
            networks={},
            small_set_epochs=320,
            fdl={"epochs": 400, "schedule": "exponential"},
            mnist={"epochs": 400, "pretrain_epochs": 10},
            ortho_init=3 / 320,
        ),
    )
}


def get_profile(name: str) -> Profile:
    check_name("profile", name, PROFILES)
    return PROFILES[name]
