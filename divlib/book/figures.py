"""Figures of records. Each takes a stacked table from `Results.frame`, and draws seeds as bands or points."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from divlib.book.marks import draw_band, draw_line, draw_points
from divlib.book.style import backbone_label, field_label, look, metric_label
from divlib.datasets.corruptions import FAMILIES
from divlib.display import canvas, legend
from divlib.study.papers.published import published_difference
from divlib.study.records.measures import OOD_SETS

_AXES = {"split": "split level", "filters": "filters in all"}
_SETTING = ["dataset", "architecture", "network", "split", "filters", "norm", "length", "members"]


def panels(frame: pd.DataFrame, *free: str) -> list[tuple[str, pd.DataFrame]]:
    """The frame cut by every field of a row but the method and `free`, so that no line mixes two settings."""
    keys = [key for key in _SETTING if key not in free]
    titled = []
    for _, part in frame.groupby(keys, sort=False, dropna=False):
        first = part.iloc[0]
        named = [key for key in keys if key in frame.attrs["varied"] and key != "network" and pd.notna(first[key])]
        labels = {key: field_label(key, first[key]) for key in named}
        if first.architecture == "fdl":
            labels["architecture"] = backbone_label(first.backbone)
        else:
            alone = (part.members == 1).all()
            labels["architecture"] = "one network" if alone else field_label("architecture", first.architecture)
        titled.append((", ".join(labels[key] for key in keys if key in labels), part))
    return titled


def curves(
    frame: pd.DataFrame, metrics: Sequence[str], x: str = "severity", severity: int = 5, across: Sequence[str] = ()
) -> Figure:
    """Metrics against "severity", or at one severity against "members", "split" or "filters".

    Rows that differ only in the fields `across` share a panel.
    """
    free = ["filters", "members"] if x == "filters" else [x]
    level = None if x in ("severity", "epoch") else min(severity, frame.severity.max())
    if level is not None:
        frame = frame[frame.severity == level]
    parts = panels(frame, *free, *across)
    figure, axes = canvas(len(parts), len(metrics))
    seeds = pd.concat(part.groupby(["method", x]).size() for _, part in parts)
    uneven = seeds.min() == 1 < seeds.max()
    for (title, part), row in zip(parts, axes, strict=True):
        for metric, ax in zip(metrics, row, strict=True):
            for method, runs in part.groupby("method", sort=False):
                points = runs.groupby(x)[metric].agg(["mean", "min", "max", "size"])
                draw_band(ax, str(method), points, markers=x != "epoch" or len(points) < 20, hollow=uneven)
            ax.set(
                title=title,
                xlabel=_AXES.get(x, x),
                ylabel=_label(metric, level),
                xscale="log" if x == "filters" else "linear",
            )
            if len(ticks := sorted(set(part[x]))) < 12:
                ax.set_xticks(ticks, map("{:g}".format, ticks))
                ax.minorticks_off()
    if seeds.max() > 1:
        figure.axes[-1].plot([], [], color="black", lw=6, alpha=0.18, label="range of seeds")
    if uneven:
        figure.axes[-1].plot([], [], "o", color="black", mfc="white", ms=4, label="one seed")
    legend(figure)
    return figure


def gains(frame: pd.DataFrame, metrics: Sequence[str], over: str = "none") -> Figure:
    """Each method minus the method `over` against severity, paired by seed, beside the published difference."""
    if (frame := paired(frame, metrics, over)).empty:
        return not_run()
    figure = curves(frame, metrics)
    for ((_, part), metric), ax in zip(product(panels(frame), metrics), figure.axes, strict=True):
        ax.axhline(0, color="black", lw=0.8, zorder=1)
        ax.set_ylabel(f"change in {metric_label(metric)}")
        for (method, runs), severity in product(part.groupby("method"), (0, 5)):
            beside = severity + (0.2 if severity else -0.2)
            _published(ax, beside, _published_gain(runs, metric, severity, over), str(method))
    legend(figure)
    return figure


def differences(frame: pd.DataFrame, columns: Sequence[tuple[str, int]]) -> Figure:
    """`dots` of each method minus independent training, paired by seed, beside the published difference."""
    if (frame := paired(frame, [metric for metric, _ in columns])).empty:
        return not_run()
    figure = dots(frame, columns)
    for ((_, part), (metric, severity)), ax in zip(product(panels(frame), columns), figure.axes, strict=True):
        ax.axvline(0, color="black", lw=0.8, zorder=1)
        ax.set_xlabel(f"change in {_label(metric, severity)}".replace(", ", ",\n" if len(columns) > 2 else ", "))
        for place, (method, runs) in enumerate(part.groupby("method", sort=False)):
            _published(ax, _published_gain(runs, metric, severity), place, str(method))
    legend(figure)
    return figure


def dots(frame: pd.DataFrame, columns: Sequence[tuple[str, int]]) -> Figure:
    """A line for each method, with a point for each seed."""
    parts = panels(frame)
    heights = [0.25 * part.method.nunique() + 0.8 for _, part in parts]
    figure, axes = canvas(len(parts), len(columns), float(np.mean(heights)), sharey="row", height_ratios=heights)
    for (title, part), row in zip(parts, axes, strict=True):
        for (metric, severity), ax in zip(columns, row, strict=True):
            draw_points(ax, part, part[part.severity == severity], metric)
            ax.set(title=title, xlabel=_label(metric, severity))
    return figure


def families(frame: pd.DataFrame, severity: int = 5) -> Figure:
    """Accuracy for each family of corruptions."""
    frame = frame[frame.severity == severity].assign(family=lambda f: f.corruption.map(FAMILIES))
    parts, names = panels(frame), list(dict.fromkeys(FAMILIES.values()))
    figure, axes = canvas(len(parts), len(names), 0.25 * frame.method.nunique() + 0.8, sharey="row", sharex=True)
    for (title, part), row in zip(parts, axes, strict=True):
        runs = part.assign(right=part.accuracy * part["count"]).groupby(["family", "method", "seed"], sort=False)
        means = (runs.right.sum() / runs["count"].sum()).rename("accuracy").reset_index()
        for family, ax in zip(names, row, strict=True):
            draw_points(ax, part, means[means.family == family], "accuracy")
            ax.set(title=family, xlabel="accuracy")
            ax.locator_params("x", nbins=2)
        row[0].set_ylabel(title)
    return figure


def reliability(frame: pd.DataFrame, fewest: int = 20) -> Figure:
    """Accuracy against confidence, seeds pooled, in the bins that hold at least `fewest` images."""
    views = {"clean, raw": (0, ""), "severity 5, raw": (5, ""), "severity 5, scaled": (5, "_scaled")}
    parts = panels(frame)
    figure, axes = canvas(len(parts), len(views), sharex=True, sharey=True)
    for (title, part), row in zip(parts, axes, strict=True):
        for (view, (severity, suffix)), ax in zip(views.items(), row, strict=True):
            ax.plot([0, 1], [0, 1], color="#999999", lw=0.8, ls="--")
            for method, runs in part[part.severity == severity].groupby("method", sort=False):
                count, *values = (
                    np.array(runs[f"bin_{k}{suffix}"].tolist()) for k in ("count", "confidence", "accuracy")
                )
                kept = count.sum(0) >= fewest
                draw_line(ax, str(method), *((count * v).sum(0)[kept] / count.sum(0)[kept] for v in values))
            ax.set(title=f"{title}\n{view}", xlabel="confidence")
        row[0].set_ylabel("accuracy")
    legend(figure)
    return figure


def detection(frame: pd.DataFrame) -> Figure:
    """Histograms of confidence on the test set and on the first OOD set, and the ROC curve that they give."""
    parts = panels(frame[frame.score == "confidence"])
    figure, axes = canvas(len(parts), 3)
    for (title, part), (known, unknown, roc) in zip(parts, axes, strict=True):
        name = part["set"].iloc[0]
        roc.plot([0, 1], [0, 1], color="#999999", lw=0.8, ls="--")
        for method, runs in part[part["set"] == name].groupby("method", sort=False):
            shares = [np.array(runs[key].tolist(), dtype=float) for key in ("in_histogram", "out_histogram")]
            shares = [counts / counts.sum(1, keepdims=True) for counts in shares]
            for ax, share in zip((known, unknown), shares, strict=True):
                draw_line(
                    ax, str(method), np.arange(20) / 20 + 0.025, share.mean(0).reshape(20, -1).sum(1), markers=False
                )
            tpr, fpr = (np.pad(share[:, ::-1].cumsum(1), ((0, 0), (1, 0))) for share in shares)
            roc.plot(fpr.T, tpr.T, color=look(str(method))[0], lw=0.5, alpha=0.35)
            draw_line(roc, str(method), fpr.mean(0), tpr.mean(0), markers=False)
        known.set(title=f"{title}\ntest images", xlabel="confidence", ylabel="share of images")
        unknown.set(title=OOD_SETS[name], xlabel="confidence")
        roc.set(title="ROC curve", xlabel="false positive rate", ylabel="true positive rate")
    legend(figure)
    return figure


def not_run() -> Figure:
    figure, ((ax,),) = canvas(1, 1, height=0.2)
    ax.text(0.5, 0.5, "not run", ha="center", va="center", color="#555555", style="italic", size=12)
    ax.set_axis_off()
    return figure


def paired(frame: pd.DataFrame, metrics: Sequence[str], over: str = "none") -> pd.DataFrame:
    """Each method's metrics minus those of the method `over` with the same setting and seed."""
    keys, metrics, base = [*_SETTING, "seed", "severity"], list(set(metrics)), frame.method == over
    both = frame[~base].merge(frame.loc[base, keys + metrics], on=keys, suffixes=("", "_base"))
    both = both.assign(**{metric: both[metric] - both[f"{metric}_base"] for metric in metrics})
    both.attrs = frame.attrs
    return both


def _published_gain(runs: pd.DataFrame, metric: str, severity: int, over: str = "none") -> float:
    row = runs.row.iloc[0]
    return published_difference([row], [replace(row, method=over)], metric, severity) if row else np.nan


def _published(ax: Axes, x: float, y: float, method: str) -> None:
    if np.isfinite([x, y]).all():
        ax.plot(x, y, "d", color=look(method)[0], mec="black", mew=0.9, ms=6, zorder=3)
        ax.plot([], [], "d", color="white", mec="black", ms=6, label="published")


def _label(metric: str, severity: int | None) -> str:
    return metric_label(metric) + ("" if severity is None else f", severity {severity}" if severity else ", clean")
