"""The numbers that a record holds, each declared once."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from divlib.datasets import BUILTIN
from divlib.datasets.corruptions import FAMILIES
from divlib.study.running.probes import BANDS
from divlib.text import check_name

Columns = Mapping[str, Any]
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
    """A quantity, narrowed to one `member`, one `group` of corruptions, or one OOD `score` and `set`."""

    name: str
    member: int | None = None
    group: str | None = None
    score: str | None = None
    set: str | None = None

    def __post_init__(self) -> None:
        check_name("measure", self.name, QUANTITIES)
        for kind, choice, names in (
            ("family", self.group, GROUPS),
            ("score", self.score, OOD_SCORES),
            ("OOD set", self.set, OOD_SETS),
        ):
            if choice is not None:
                check_name(kind, choice, names)

    @staticmethod
    @cache
    def parse(text: str) -> "Measure":
        """NAME; "accuracy/FAMILY" or "nll/FAMILY"; "member2_accuracy"; or "auroc" or "fpr95" with "/SCORE/SET"."""
        name, *choices = text.split("/")
        if member := re.fullmatch(r"member([1-9]\d*)_accuracy", text):
            return Measure("member_accuracy", member=int(member[1]))
        takes = []
        if Measure(name).quantity.section == "ood":
            takes = ["score", "set"]
        elif name in ("accuracy", "nll"):
            takes = ["group"]
        if len(choices) > len(takes):
            raise ValueError(f"the measure {text!r} has too many parts")
        return Measure(name, **dict(zip(takes, choices, strict=False)))  # type: ignore[arg-type]

    @property
    def quantity(self) -> Quantity:
        return QUANTITIES[self.name]

    @property
    def label(self) -> str:
        parts = (self.quantity.label, self.group, self.score, OOD_SETS.get(self.set or ""))
        return f"member {self.member}" if self.member else ", ".join(filter(None, parts)).replace("_", " ")

    def read(self, content: Mapping[str, Columns], severity: int) -> float:
        """NaN if the run has no such number, because it diverged, or was made before that was recorded."""
        section = "corruptions" if self.group else self.quantity.section
        columns = content.get(section, {})
        values = columns.get(self.quantity.column or self.name)
        value = _READERS[section](self, columns, values, severity) if values else None
        return math.nan if value is None else value


# The columns that `load_records` adds to the quantities, and the measure of each.
NARROWED = {
    **{f"accuracy_{group}": f"accuracy/{group}" for group in GROUPS},
    **{f"auroc_{name}": f"auroc/confidence/{name}" for name in OOD_SETS if name.startswith(("tinyimagenet", "svhn"))},
}


def _at_severity(measure: Measure, columns: Columns, values: list[Any], severity: int) -> float | None:
    value = dict(zip(columns["severity"], values, strict=True)).get(severity)
    if not isinstance(value, list):
        return value
    return dict(enumerate(value, start=1)).get(measure.member) if measure.member else float(np.mean(value))


def _in_group(measure: Measure, columns: Columns, values: list[float], severity: int) -> float | None:
    chosen = np.isin(columns["corruption"], GROUPS[str(measure.group)]) & np.equal(columns["severity"], severity)
    return float(np.average(values, weights=chosen * columns["count"])) if chosen.any() else None


def _in_bands(measure: Measure, columns: Columns, values: list[float], severity: int) -> float | None:
    chosen = np.greater(columns["band"], BANDS / 2) == (measure.name == "fine_accuracy")
    return float(np.average(values, weights=chosen)) if chosen.any() else None


def _against_set(measure: Measure, columns: Columns, values: list[float], severity: int) -> float | None:
    found = dict(zip(zip(columns["score"], columns["set"], strict=True), values, strict=True))
    return found.get((measure.score or OOD_SCORES[0], measure.set or columns["set"][0]))


_READERS: dict[str, Callable[[Measure, Columns, Any, int], float | None]] = {
    "severity": _at_severity,
    "stopped_early": _at_severity,
    "remeasured": _at_severity,
    "remeasured_augmented": _at_severity,
    "corruptions": _in_group,
    "bands": _in_bands,
    "ood": _against_set,
    "curve": lambda measure, columns, values, severity: values[-1],
    "cost": lambda measure, columns, value, severity: value,
}
