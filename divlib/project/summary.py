"""The headline figures of one run or several, as a table for a reader."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from divlib.models import ENSEMBLES
from divlib.project.assessment import RATES, Assessment
from divlib.project.figures import accuracy_interval, figures_of, paired
from divlib.project.trained import Trained

BALANCED = (
    "With --balance, the probabilities take all classes to be equally common, so the confidence of a rare label "
    "overstates how often it is right. Sets and abstention keep their promises."
)
_DECISIONS = {
    "set_coverage": f"--sets {RATES['coverage']}: coverage",
    "worst_set_coverage": f"--sets {RATES['coverage']}: worst class's",
    "set_size": f"--sets {RATES['coverage']}: mean size",
    "answered": f"--max-error {RATES['max_error']}: answered",
    "answered_error": f"--max-error {RATES['max_error']}: error",
    "flagged": "--unfamiliar: false alarms",
    "ood_flagged": "--unfamiliar: OOD flagged",
}


def comparison(runs: Sequence[Assessment]) -> tuple[pd.DataFrame, str]:
    """A column for each run, and a note on how to read them."""
    counted = "images and their groups" if any(run.test.groups is not None for run in runs) else "images"
    note = f"In brackets is a 95% interval for the number of test {counted}. "
    note += "NLL and ECE (15 bins) are calibrated; lower is better."
    pairs = {run.name: paired(run, runs[0]) for run in runs[1:]}
    if any(pairs.values()):
        note += (
            " Judge a difference by the rows against the first run, which are paired by image, not by overlapping "
            "intervals. Training also varies with the seed: before trusting a small one, compare a few seeds of each."
        )
    shared = {pair["images"] if pair else 0 for pair in pairs.values()}
    if shared and len(shared | {len(run.images) for run in runs}) > 1:
        note += " These runs were not tested on the same images, so their other rows do not compare directly."
    if any(run.trained.project and run.trained.project.spec.recipe.balance for run in runs):
        note += f" {BALANCED}"
    columns = {run.name: _lines(run, pairs.get(run.name)) for run in runs}
    rows = list(dict.fromkeys(row for lines in sorted(columns.values(), key=len, reverse=True) for row in lines))
    return pd.DataFrame(columns, rows).fillna("–"), note


def _lines(run: Assessment, pair: dict[str, Any] | None) -> dict[str, str]:
    figures = figures_of(run)
    lines = _described(run.trained)
    lines["test images"] = f"{figures['images']:,}"
    lines["temperature"] = f"{figures['temperature']:.2f}" if figures["temperature"] else "fitted on these"
    for level in figures["severity"][::5]:
        where = f"severity {level['severity']}" if level["severity"] else "clean"
        low, high = accuracy_interval(level["accuracy"], run)
        lines[f"accuracy, {where}"] = f"{level['accuracy']:.3f} [{low:.3f}, {high:.3f}]"
        if where == "clean":
            lines["balanced accuracy"] = f"{figures['balanced_accuracy']:.3f}"
            lines["worst class, recall"] = f"{figures['worst_class']}, {recalls(run)[figures['worst_class']]}"
        lines[f"NLL, {where}"] = f"{level['nll']:.3f}"
        lines[f"ECE, {where}"] = f"{level['ece']:.3f}"
        if pair and where == "clean":
            lines |= _against_the_first(pair)
    lines["accuracy on the surest 80%"] = f"{figures['accuracy_surest_80']:.3f}"
    lines |= {f"OOD AUROC, {score.replace('_', ' ')}": f"{one['auroc']:.3f}" for score, one in figures["ood"].items()}
    decided = figures["decisions"] or {}
    return lines | {label: f"{decided[key]:.3f}" for key, label in _DECISIONS.items() if decided.get(key) is not None}


def _described(trained: Trained) -> dict[str, str]:
    kind = next(name for name, kind in ENSEMBLES.items() if kind.cls is type(trained.model))
    ensemble = f"{kind} × {trained.model.members}"
    if trained.project is None:
        return {"ensemble": ensemble}
    spec = trained.project.spec
    return {
        "ensemble": f"{ensemble}, frozen trunk" if spec.frozen else ensemble,
        "backbone": spec.backbone,
        "regularizer": spec.recipe.regularizer,
        "epochs, seed": f"{spec.recipe.epochs}, {spec.recipe.seed}",
    }


def _against_the_first(pair: dict[str, Any]) -> dict[str, str]:
    lines = {"against the first: images": f"{pair['images']:,}; {pair['better']:,} won, {pair['worse']:,} lost"}
    for key, label in {"accuracy": "accuracy", "nll": "NLL"}.items():
        if key in pair:
            p = pair[f"{key}_p"]
            lines[f"against the first: {label}"] = f"{pair[key]:+.3f}, p " + (f"= {p:.3f}" if p >= 0.001 else "< 0.001")
    return lines


def recalls(run: Assessment) -> dict[str, str]:
    return {name: f"{recall:.3f} of {count:,}" for name, count, recall in run.by_class().itertuples()}
