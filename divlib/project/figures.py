"""An assessment's headline figures, alone and against another run's, as `evaluate --json` writes them."""

import json
from pathlib import Path
from typing import Any

import pandas as pd
from scipy.stats import binomtest, ttest_1samp

from divlib import metrics
from divlib.datasets.splits import content_digests
from divlib.project.assessment import RATES, Assessment


def figures_of(run: Assessment) -> dict[str, Any]:
    """NLL, Brier score and ECE (15 bins) are calibrated."""
    levels = run.scores.to_frame()[["accuracy", "nll_clean_t", "brier_clean_t", "ece15_clean_t"]]
    levels = levels.set_axis(["accuracy", "nll", "brier", "ece"], axis=1)
    classes = run.by_class()
    curve = run.coverage()
    accuracy = levels.accuracy[0]
    low, high = accuracy_interval(accuracy, run)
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


def accuracy_interval(accuracy: float, run: Assessment) -> tuple[float, float]:
    """Clopper and Pearson's, which covers at least 95% at any accuracy and count."""
    count = round(_effective_count(run))
    low, high = binomtest(round(accuracy * count), count).proportion_ci()
    return float(low), float(high)


def paired(run: Assessment, first: Assessment) -> dict[str, Any] | None:
    """`run` minus `first` on the clean test images that both have, if there are any, with two-sided p-values.

    A group, or the copies of an image, count once. Accuracy has the exact sign test, which on single images is
    McNemar's. NLL has the t test, if both models have a temperature.
    """
    by_file = run.trained.shape != first.trained.shape
    ours, theirs = (_rows(one, by_file) for one in (run, first))
    shared = theirs.index.intersection(ours.index)
    if shared.empty:
        return None
    gains = ours.loc[shared, ["right", "nll"]] - theirs.loc[shared, ["right", "nll"]]
    totals = gains.groupby(theirs.unit.loc[shared]).sum()
    better = int((totals.right > 0).sum())
    worse = int((totals.right < 0).sum())
    found = {
        "images": len(shared),
        "better": better,
        "worse": worse,
        "accuracy": gains.right.mean(),
        "accuracy_p": float(binomtest(better, better + worse).pvalue) if better + worse else 1.0,
    }
    if run.trained.model.temperature and first.trained.model.temperature:
        varies = totals.nll.nunique() > 1
        found |= {"nll": gains.nll.mean(), "nll_p": float(ttest_1samp(totals.nll, 0).pvalue) if varies else 1.0}
    return found


def _rows(run: Assessment, by_file: bool) -> pd.DataFrame:
    """The test images, indexed by their files or their pixels, and by a count that tells equal ones apart."""
    if by_file and run.test.files:
        keys = pd.Series([str(file.resolve()) for file in run.test.files])
    else:
        keys = pd.Series([digest.hex() for digest in content_digests(run.test.images)])
    rows = run.images[["right", "nll"]].astype(float).assign(unit=run.units.numpy())
    return rows.set_index([keys, keys.groupby(keys).cumcount()])
