"""The numbers that a record holds, each declared once."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from divlib.datasets import BUILTIN
from divlib.datasets.corruptions import FAMILIES
from divlib.study.running.probes import BANDS
from divlib.text import check_name

OOD_SCORES = ("confidence", "entropy", "mutual_information")
OOD_SETS = {name: one.label for name, one in BUILTIN.items()} | {
    "tinyimagenet64": "at 64 pixels",
    "tinyimagenet_unnormalised": "not normalised",
    "tinyimagenet_twice": "normalised twice",
    "photos": "photos",
    "folder": "your folder",
}
# The corruptions of each family, and those that are not noise.
GROUPS = {family: [name for name in FAMILIES if FAMILIES[name] == family] for family in FAMILIES.values()}
GROUPS["not_noise"] = [name for name in FAMILIES if name not in GROUPS["noise"]]


@dataclass(frozen=True)
class Quantity:
    """A column of one of a record's sections. Its values lie between 0 and `most`."""

    label: str
    section: str = "severity"
    most: float = math.inf
    column: str | None = None  # if it is not the quantity's own name
    timed: bool = False  # comparable only between runs on one setup


def _three_ways(name: str, label: str, most: float) -> dict[str, Quantity]:
    labels = {"": f"raw {label}", "_scaled": label, "_clean_t": f"{label} at the clean T"}
    return {name + way: Quantity(text, most=most) for way, text in labels.items()}


QUANTITIES = {
    "count": Quantity("images"),
    "accuracy": Quantity("accuracy", most=1),
    **_three_ways("nll", "NLL", math.inf),
    **_three_ways("brier", "Brier", 2),
    **_three_ways("ece", "ECE", 1),
    **_three_ways("ece15", "ECE over 15 bins", 1),
    "temperature": Quantity("temperature"),
    "entropy": Quantity("entropy", most=1),
    "jsd": Quantity("JSD"),
    "oracle_nll": Quantity("oracle NLL"),
    "disagreement": Quantity("disagreement", most=1),
    "member_accuracy": Quantity("members' accuracy", most=1),
    "nll_stopped_early": Quantity("NLL, stopped early", "stopped_early", column="nll"),
    "ece_stopped_early": Quantity("ECE, stopped early", "stopped_early", 1, "ece"),
    "temperature_stopped_early": Quantity("temperature, stopped early", "stopped_early", column="temperature"),
    "remeasured_plain_accuracy": Quantity("accuracy with plain images' statistics", "remeasured", 1, "accuracy"),
    "remeasured_augmented_accuracy": Quantity(
        "accuracy with augmented images' statistics", "remeasured_augmented", 1, "accuracy"
    ),
    "coarse_accuracy": Quantity("accuracy under coarse noise", "bands", 1, "accuracy"),
    "fine_accuracy": Quantity("accuracy under fine noise", "bands", 1, "accuracy"),
    "auroc": Quantity("AUROC", "ood", 1),
    "fpr95": Quantity("FPR at 95% TPR", "ood", 1),
    "weight_norm": Quantity("weight norm", "curve"),
    "parameters": Quantity("parameters", "cost"),
    "seconds_per_step": Quantity("wall seconds a step", "cost", timed=True),
    "cpu_seconds_per_step": Quantity("CPU seconds a step", "cost", timed=True),
    "training_seconds": Quantity("wall seconds of training", "cost", timed=True),
    "training_cpu_seconds": Quantity("CPU seconds", "cost", timed=True),
    "wall_seconds": Quantity("wall seconds", "cost", timed=True),
}


@dataclass(frozen=True)
class Measure:
    """A quantity, narrowed to one `member`, one `family` of corruptions, or one OOD `score` and `set`."""

    name: str
    member: int | None = None
    family: str | None = None
    score: str | None = None
    set: str | None = None

    @staticmethod
    @cache
    def parse(text: str) -> "Measure":
        """NAME; "accuracy/FAMILY" or "nll/FAMILY"; "member2_accuracy"; or "auroc" or "fpr95" with "/SCORE/SET"."""
        name, *choices = text.split("/")
        if member := re.fullmatch(r"member([1-9]\d*)_accuracy", text):
            return Measure("member_accuracy", member=int(member[1]))
        check_name("measure", name, QUANTITIES)
        takes: dict[str, Iterable[str]] = {}
        if QUANTITIES[name].section == "ood":
            takes = {"score": OOD_SCORES, "set": OOD_SETS}
        elif name in ("accuracy", "nll"):
            takes = {"family": GROUPS}
        if len(choices) > len(takes):
            raise ValueError(f"the measure {text!r} has too many parts")
        parts = dict(zip(takes, choices, strict=False))
        for kind, choice in parts.items():
            check_name(kind, choice, takes[kind])
        return Measure(name, None, **parts)

    @property
    def quantity(self) -> Quantity:
        return QUANTITIES[self.name]

    @property
    def label(self) -> str:
        parts = (self.quantity.label, self.family, self.score, OOD_SETS.get(self.set or ""))
        return f"member {self.member}" if self.member else ", ".join(filter(None, parts)).replace("_", " ")

    def read(self, content: Mapping[str, Any], severity: int) -> float:
        """NaN if the run has no such number, because it diverged, or was made before that was recorded."""
        section = "corruptions" if self.family else self.quantity.section
        columns = content.get(section, {})
        values = columns.get(self.quantity.column or self.name)
        if not values:
            return math.nan
        match section:
            case "cost":
                return values
            case "curve":
                value = values[-1]
            case "corruptions":
                chosen = np.isin(columns["corruption"], GROUPS[str(self.family)])
                value = _average(values, chosen * np.equal(columns["severity"], severity) * columns["count"])
            case "bands":
                value = _average(values, np.greater(columns["band"], BANDS / 2) == (self.name == "fine_accuracy"))
            case "ood":
                found = dict(zip(zip(columns["score"], columns["set"], strict=True), values, strict=True))
                value = found.get((self.score or OOD_SCORES[0], self.set or columns["set"][0]))
            case _:
                value = dict(zip(columns["severity"], values, strict=True)).get(severity)
        if isinstance(value, list):  # each member's own
            value = dict(enumerate(value, start=1)).get(self.member) if self.member else float(np.mean(value))
        return math.nan if value is None else value


# The columns that `load_records` adds to the quantities, and the measure of each.
NARROWED = {
    **{f"accuracy_{group}": f"accuracy/{group}" for group in GROUPS},
    **{f"auroc_{name}": f"auroc/confidence/{name}" for name in OOD_SETS if name.startswith(("tinyimagenet", "svhn"))},
}


def _average(values: list[float], weights: np.ndarray) -> float | None:
    return float(np.average(values, weights=weights)) if weights.any() else None
