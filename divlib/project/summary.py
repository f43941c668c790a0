"""An assessment's headline figures: as numbers for a program, and as a table for a reader."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from scipy.stats import binomtest

from divlib import metrics
from divlib.models import ENSEMBLES
from divlib.project.assessment import RATES, Assessment
from divlib.project.pairing import paired

BALANCED = (
    "With --balance, the probabilities take all classes to be equally common, so the confidence of a rare label "
    "overstates how often it is right. Sets and abstention keep their promises."
)


def figures_of(run: Assessment) -> dict[str, Any]:
    """NLL, Brier score and ECE (15 bins) are calibrated."""
    levels = run.scores.to_frame()[["accuracy", "nll_clean_t", "brier_clean_t", "ece15_clean_t"]]
    levels = levels.set_axis(["accuracy", "nll", "brier", "ece"], axis=1)
    classes = run.by_class()
    curve = run.coverage()
    accuracy = levels.accuracy[0]
    low, high = _interval(accuracy, run)
    return {
        "divlib": 1,
        "run": run.name,
        "images": len(run.images),
        **levels.loc[0].to_dict(),
        "accuracy_low": low,
        "accuracy_high": high,
        "accuracy_margin": max(accuracy - low, high - accuracy),
        "balanced_accuracy": classes.recall.mean(),
        "worst_class": classes.recall.idxmin(),
        "worst_recall": classes.recall.min(),
        "accuracy_surest_80": curve[curve.index >= 0.8].iloc[0],
        "temperature": run.trained.model.temperature,
        "classes": classes.reset_index(names="name").to_dict("records"),
        "severity": levels.reset_index().to_dict("records"),
        "ood": _separation(run),
        "decisions": _decisions(run) if run.rules else None,
        "warnings": list(run.cautions),
    }


def is_figures(file: Path) -> bool:
    try:
        content = json.loads(file.read_bytes())
    except ValueError:
        return False
    first = content[0] if isinstance(content, list) and content else content
    return isinstance(first, dict) and first.keys() >= {"divlib", "accuracy"}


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
    model = run.trained.model
    project = run.trained.project
    figures = figures_of(run)
    if project:
        spec = project.spec
        lines = {
            "ensemble": f"{spec.architecture} × {spec.members}{', frozen trunk' * spec.frozen}",
            "backbone": spec.backbone,
            "regularizer": spec.recipe.regularizer,
            "epochs, seed": f"{spec.recipe.epochs}, {spec.recipe.seed}",
        }
    else:
        lines = {"ensemble": f"{next(k for k, kind in ENSEMBLES.items() if kind.cls is type(model))} × {model.members}"}
    lines["test images"] = f"{len(run.images):,}"
    lines["temperature"] = f"{model.temperature:.2f}" if model.temperature else "fitted on these"
    for level in figures["severity"][::5]:
        where = f"severity {level['severity']}" if level["severity"] else "clean"
        low, high = _interval(level["accuracy"], run)
        lines[f"accuracy, {where}"] = f"{level['accuracy']:.3f} [{low:.3f}, {high:.3f}]"
        if not level["severity"]:
            lines["balanced accuracy"] = f"{figures['balanced_accuracy']:.3f}"
            lines["worst class, recall"] = f"{figures['worst_class']}, {recalls(run)[figures['worst_class']]}"
        lines[f"NLL, {where}"] = f"{level['nll']:.3f}"
        lines[f"ECE, {where}"] = f"{level['ece']:.3f}"
        if pair and not level["severity"]:
            lines |= _against_the_first(pair)
    lines["accuracy on the surest 80%"] = f"{figures['accuracy_surest_80']:.3f}"
    lines |= {f"OOD AUROC, {score.replace('_', ' ')}": f"{one['auroc']:.3f}" for score, one in figures["ood"].items()}
    sets = f"--sets {RATES['coverage']}"
    answers = f"--max-error {RATES['max_error']}"
    labels = {
        "set_coverage": f"{sets}: coverage",
        "worst_set_coverage": f"{sets}: worst class's",
        "set_size": f"{sets}: mean size",
        "answered": f"{answers}: answered",
        "answered_error": f"{answers}: error",
        "flagged": "--unfamiliar: false alarms",
        "ood_flagged": "--unfamiliar: OOD flagged",
    }
    decided = figures["decisions"] or {}
    return lines | {label: f"{decided[key]:.3f}" for key, label in labels.items() if decided.get(key) is not None}


def _against_the_first(pair: dict[str, Any]) -> dict[str, str]:
    lines = {"against the first: images": f"{pair['images']:,}; {pair['better']:,} won, {pair['worse']:,} lost"}
    for key, label in {"accuracy": "accuracy", "nll": "NLL"}.items():
        if key in pair:
            p = pair[f"{key}_p"]
            lines[f"against the first: {label}"] = f"{pair[key]:+.3f}, p " + (f"= {p:.3f}" if p >= 0.001 else "< 0.001")
    return lines


def recalls(run: Assessment) -> dict[str, str]:
    return {name: f"{recall:.3f} of {count:,}" for name, count, recall in run.by_class().itertuples()}


def _separation(run: Assessment) -> dict[str, dict[str, float]]:
    found = {row.score: {"auroc": row.auroc, "fpr95": row.fpr95} for row in run.scores.ood.itertuples()}
    if not run.outside.empty:
        pair = -run.images.strangeness, -run.outside.strangeness
        found["feature_distance"] = {"auroc": metrics.auroc(*pair), "fpr95": metrics.fpr_at_95_tpr(*pair)}
    return found


def _decisions(run: Assessment) -> dict[str, Any]:
    images = run.images
    answered = images[~images.abstain]
    return {
        "asked": RATES,
        "set_coverage": images.covered.mean(),
        "worst_set_coverage": images.groupby("truth").covered.mean().min(),
        "set_size": images.set_size.mean(),
        "answered": len(answered) / len(images),
        "answered_error": None if answered.empty else 1 - answered.right.mean(),
        "flagged": images.unfamiliar.mean(),
        "ood_flagged": None if run.outside.empty else run.outside.unfamiliar.mean(),
    }


def _effective_count(run: Assessment) -> float:
    """How many independent images would give as sure an accuracy: fewer, if a unit's are right or wrong together."""
    residuals = run.images.right - run.images.right.mean()
    totals = residuals.groupby(run.units.numpy()).sum()
    together = (totals**2).sum()
    if not together:
        return len(totals)
    return min(max(len(residuals) * (residuals**2).sum() / together, len(totals)), len(residuals))


def _interval(accuracy: float, run: Assessment) -> tuple[float, float]:
    """Clopper and Pearson's, which covers at least 95% at any accuracy and count."""
    count = round(_effective_count(run))
    low, high = binomtest(round(accuracy * count), count).proportion_ci()
    return float(low), float(high)
