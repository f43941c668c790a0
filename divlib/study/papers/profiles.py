"""A profile scales every experiment. Shipped records depend on `cpu` and `overnight`, so their settings are frozen."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from divlib.study.papers.claims import CLAIMED_ROWS, CLAIMS, OF_TWO
from divlib.study.papers.experiments import EXPERIMENTS, PAIRS, PRESETS
from divlib.study.papers.rows import Row
from divlib.text import check_name


@dataclass(frozen=True, kw_only=True)
class Profile:
    """What a profile puts in place of the papers' data, networks and schedules.

    Attributes:
        label: its scale, as the book names it.
        settings: go into every spec; `fdl` and `mnist` into those of FDL's runs on CIFAR and on MNIST.
        networks: what stands in for each of the papers' networks.
        dataset: stands in for every data set. Such a profile illustrates, and supports no verdict.
        small_set_epochs: for CIFAR-100 and SVHN, which reduced profiles cut to 20,000 images or fewer.
        seeds: how many each row gets, if not `least_seeds`. They are fixed before the runs.
        experiments: those that it runs unless others are named.
    """

    label: str
    settings: dict[str, Any]
    fdl: dict[str, Any] = field(default_factory=dict)
    mnist: dict[str, Any]
    networks: dict[str, dict[str, Any]] = field(default_factory=dict)
    dataset: str | None = None
    small_set_epochs: int | None = None
    ortho_init: float = 0.05
    flips_digits: bool = False
    seeds: dict[Row, int] = field(default_factory=dict)
    least_seeds: int = 1
    experiments: tuple[str, ...] = tuple(EXPERIMENTS)

    @property
    def decides(self) -> bool:
        return self.dataset is None

    def judges(self, rows: Iterable[Row]) -> bool:
        """Whether it trains these rows on the papers' own network."""
        return self.decides and not any(row.network in self.networks for row in rows)


def _scaled(width: int, stride: int, vgg_width: int) -> dict[str, dict[str, Any]]:
    depths = {"resnet20": 8, "resnet32": 14, "resnet44": 20}
    resnets = {name: {"backbone": f"resnet{n}", "width": width, "stride": stride} for name, n in depths.items()}
    return resnets | {"vgg16": {"backbone": "vgg16", "width": vgg_width}}


_FULL_SIZE_SEEDS = {
    row: 5 if row.architecture == "tree" else 3 for row in (*CLAIMED_ROWS, *EXPERIMENTS["headline"].rows)
}
_OVERNIGHT = ("headline", "pairs", "deep_pairs", "noise_modes", "batch_pairs", "noise_kinds", "other_sets")
_OVERNIGHT_SEEDS = {
    **_FULL_SIZE_SEEDS,
    **{row: 3 for name in _OVERNIGHT[2:] for row in PRESETS[name].rows if row not in EXPERIMENTS["headline"].rows},
    **dict.fromkeys(PAIRS, 5),
    Row("sd_separate"): 1,
    Row("sd_frozen"): 1,
}
_CPU_SEEDS = {
    **{row: 3 for name in ("table6", "fig3", "table10", "fdl1", "fdl_rate") for row in EXPERIMENTS[name].rows},
    **{row: 3 if row.length else 8 for row in PRESETS["mechanism"].rows},
    **dict.fromkeys(PRESETS["recipe"].rows, 3),
    **{row: 10 for claim in CLAIMS if claim.count == 1 and claim not in OF_TWO for row in claim.rows},
    Row("sd_0.1"): 10,
    Row("adp_averaged"): 5,
}

_PAPER = Profile(
    label="ResNet-20, 320 epochs, official corruptions",
    settings={"epochs": 320, "lr": 1e-4, "schedule": "constant", "shift": "full", "corruptions": "official"},
    fdl={"epochs": 400, "schedule": "exponential"},
    mnist={"epochs": 400, "pretrain_epochs": 10},
    ortho_init=3 / 320,
    flips_digits=True,
    seeds=_FULL_SIZE_SEEDS,
    least_seeds=3,
)

# From the smallest to the largest.
PROFILES = {
    "smoke": Profile(
        label="the digits",
        settings={"epochs": 3, "batch_size": 64, "lr": 2e-2, "crop": 0},
        fdl={"batch_size": 64},
        mnist={"epochs": 1, "pretrain_epochs": 3, "batch_size": 64},
        networks=_scaled(width=8, stride=1, vgg_width=4),
        dataset="digits",
    ),
    "cpu": Profile(
        label="small networks",
        settings={"subset": "reduced", "epochs": 4, "lr": 1e-2, "crop": 2},
        mnist={"epochs": 2, "pretrain_epochs": 4},
        networks=_scaled(width=16, stride=2, vgg_width=8),
        small_set_epochs=6,
        seeds=_CPU_SEEDS,
    ),
    "overnight": Profile(
        label="ResNet-20, 16 epochs",
        settings={"subset": "reduced", "epochs": 16, "lr": 1e-2},
        mnist={"epochs": 6, "pretrain_epochs": 10},
        seeds=_OVERNIGHT_SEEDS,
        experiments=_OVERNIGHT,
    ),
    "gpu": Profile(
        label="ResNet-20, 30 epochs",
        settings={"subset": "reduced", "epochs": 30, "lr": 1e-2},
        mnist={"epochs": 20, "pretrain_epochs": 10},
        seeds=_FULL_SIZE_SEEDS,
    ),
    "protocol": replace(
        _PAPER,
        label="ResNet-20, 320 epochs",
        settings=_PAPER.settings | {"subset": "reduced", "corruptions": "generated"},
        seeds={},
        experiments=("rates", "pairs"),
    ),
    "paper": _PAPER,
}
MOST_SEEDS = max(count for profile in PROFILES.values() for count in profile.seeds.values())


def get_profile(name: str) -> Profile:
    check_name("profile", name, PROFILES)
    return PROFILES[name]
