"""Figures of what training beside noise does to a network, and what it costs. They take frames, as `figures` does."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import spearmanr

from divlib.book.figures import not_run, paired
from divlib.book.findings import Gain, Number
from divlib.book.marks import draw_band
from divlib.book.style import backbone_label, look, method_label
from divlib.display import PALETTE, canvas, counted, legend
from divlib.evaluation.probes import BANDS
from divlib.study.records.effects import Effect, Pair
from divlib.study.records.measures import GROUPS

_SPREAD = ["mean", "min", "max", "size"]


def bands(frame: pd.DataFrame) -> Figure:
    """Accuracy under noise in each band of spatial frequency, at each strength."""
    strengths = frame.assign(frequency=(frame.band - 0.5) / (2 * BANDS)).groupby("rms")
    figure, (axes,) = canvas(1, len(strengths), sharey=True)
    for (rms, part), ax in zip(strengths, axes, strict=True):
        for method, runs in part.groupby("method", sort=False):
            draw_band(ax, str(method), runs.groupby("frequency").accuracy.agg(_SPREAD))
        ax.set(title=f"noise of RMS {rms:g}", xlabel="cycles a pixel, from coarse to fine")
    axes[0].set_ylabel("accuracy")
    legend(figure)
    return figure


def channels(frame: pd.DataFrame) -> Figure:
    """For each batch norm: how far noise raises its channels' variance, and whether those are the ones relied on."""
    layers = list(dict.fromkeys(frame.layer))
    frame = _by_layer(frame).assign(place=frame.layer.map(layers.index))
    figure, ((variance, reliance),) = canvas(1, 2, 2.9)
    for shift, (method, runs) in enumerate(frame.groupby("method", sort=False)):
        each = runs.explode("raised")
        variance.plot(each.place + 0.24 * shift - 0.12, each.raised, ".", color=look(str(method))[0], ms=3, alpha=0.3)
        draw_band(variance, str(method), runs.groupby("place")["median"].agg(_SPREAD))
        draw_band(reliance, str(method), runs.groupby("place").correlation.agg(_SPREAD))
    variance.set(title="each channel, and the median", ylabel="variance with noise / without", yscale="log")
    variance.set_yticks([0.5, 1, 2, 4], ["½", "1", "2", "4"])
    variance.minorticks_off()
    reliance.set(title="are the raised channels relied on?", ylabel="rank correlation", ylim=(-1, 1))
    for ax, level in ((variance, 1), (reliance, 0)):
        ax.axhline(level, color="black", lw=0.8, zorder=1)
        ax.set_xticks(range(len(layers)), layers, rotation=40, ha="right")
    legend(figure)
    return figure


def channel_summary(frame: pd.DataFrame) -> tuple[Number, Number, Number]:
    """Over the seeds: the median rise in variance at the first batch norm and at the last, and the mean correlation."""
    if frame.empty:
        return Number("nan"), Number("nan"), Number("nan")
    layers = _by_layer(frame).groupby("layer", sort=False)[["median", "correlation"]].mean()
    return Number(layers["median"].iloc[0]), Number(layers["median"].iloc[-1]), Number(layers.correlation.mean())


def first_layer_reliance(first: pd.DataFrame, second: pd.DataFrame) -> Gain:
    """At the first batch norm, the correlation of raised variance with reliance: one arm's minus another's, by seed."""
    if first.empty or second.empty:
        return Gain(Effect(), 2)
    sides = [_by_layer(frame.drop_duplicates("seed")).set_index("seed").correlation for frame in (first, second)]
    return Gain(Effect(tuple(Pair(*line) for line in pd.concat(sides, axis=1).dropna().itertuples())), 2)


def _by_layer(frame: pd.DataFrame) -> pd.DataFrame:
    correlations = [spearmanr(*pair).statistic for pair in zip(frame.raised, frame.reliance, strict=True)]
    return frame.assign(median=frame.raised.map(np.median), correlation=correlations)


def lengths(frame: pd.DataFrame) -> Figure:
    """The gain at severity 5 against the epochs, for each network, number of members and arm."""
    frame = pd.concat(paired(part, ["accuracy"]) for _, part in frame[frame.severity == 5].groupby("source"))
    if frame.empty:
        return not_run()
    figure, ((ax,),) = canvas(1, 1, 3.0)
    networks = frame.groupby(["backbone", "members", "method"], sort=False)
    for place, ((backbone, members, method), runs) in enumerate(networks):
        colour, marker = PALETTE[place % len(PALETTE)]
        label = f"{backbone_label(str(backbone))}, {counted(members, 'member')}, {method_label(str(method))}"
        points = runs.groupby("epochs").accuracy.agg(_SPREAD)
        points.index *= 1.035 ** (place - (len(networks) - 1) / 2)  # side by side at the same epochs
        ax.vlines(points.index, points["min"], points["max"], color=colour, lw=6, alpha=0.18)
        ax.plot(points["mean"], ":", marker=marker, color=colour, ms=7, label=label, gid=label)
        ax.plot(points["mean"][points["size"] == 1], marker, color=colour, mfc="white", ms=7)
    ax.plot([], [], color="black", lw=6, alpha=0.18, label="range of seeds")
    if frame.groupby(["backbone", "members", "method", "epochs"]).size().min() == 1:
        ax.plot([], [], "o", color="black", mfc="white", label="one seed")
    ax.axhline(0, color="black", lw=0.8, zorder=1)
    ax.set(xlabel="epochs", ylabel="change in accuracy, severity 5", xscale="log")
    ax.set_xticks(ticks := sorted(set(frame.epochs)), map(str, ticks))
    ax.minorticks_off()
    legend(figure)
    return figure


def costs(frame: pd.DataFrame) -> Figure:
    """Accuracy at severity 5 against training time, over that of independent training on the same setup.

    An arm that shares no setup with independent training has no place on the time axis, and is a line across it.
    """
    independent = frame[frame.method == "none"].groupby("setup").training_cpu_seconds.median()
    frame = frame[frame.severity == 5].assign(cost=lambda f: f.training_cpu_seconds / f.setup.map(independent))
    views = {
        "all 19 corruptions": frame,
        "the 15 that are not noise": frame[frame.corruption.isin(GROUPS["not_noise"])],
    }
    figure, (axes,) = canvas(1, len(views), 3.0, sharey=True)
    for (title, part), ax in zip(views.items(), axes, strict=True):
        for method, runs in part.groupby("method", sort=False):
            point = runs.cost.dropna().median(), np.average(runs.accuracy, weights=runs["count"])
            (color, marker), label = look(str(method)), method_label(str(method))
            if runs.cost.isna().all():
                ax.axhline(point[1], color=color, ls=":", label=f"{label} (timed on another machine)", gid=method)
            else:
                ax.hlines(point[1], runs.cost.min(), runs.cost.max(), color=color, lw=6, alpha=0.18)
                ax.plot(*point, marker, color=color, mec="black", mew=0.5, ms=7, label=label, gid=method)
        ax.set(title=title, xlabel="CPU time of training, over independent")
    axes[0].set_ylabel("accuracy, severity 5")
    axes[-1].plot([], [], color="black", lw=6, alpha=0.18, label="range of times")
    legend(figure)
    return figure


def recipes(frame: pd.DataFrame) -> pd.DataFrame:
    """For each arm: its gain at severity 5, that gain as a share of the control's, and its training time over the
    plain run's. Only the seeds that every arm has are counted."""
    columns = ["seeds", "gain", "share", "time"]
    if frame.empty or not {"none", "noise_only"} <= set(frame.method):
        return pd.DataFrame(columns=columns)
    runs = frame[frame.severity == 5].pivot(index="seed", columns="method")
    accuracy, seconds = (runs[name].astype(float).dropna() for name in ("accuracy", "training_cpu_seconds"))
    gain, time = accuracy.mean() - accuracy["none"].mean(), seconds.mean() / seconds["none"].mean()
    table = pd.DataFrame(dict(zip(columns, (len(accuracy), gain, gain / gain["noise_only"], time), strict=True)))
    return table.loc[[method for method in frame.method.unique() if method != "none"]]


def cheapest(table: pd.DataFrame) -> str | None:
    """Of the `recipes` that put noise in the batch, the quickest that keeps more than half of the control's gain."""
    kept = table[table.index.map(lambda method: method.startswith("noise_")).astype(bool) & (table.share > 0.5)]
    return str(kept.time.idxmin()) if len(kept) else None
