"""How a method's seeds are drawn: as a line, a band or points."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from divlib.book.style import line_style, look, method_label
from divlib.display import number

_OFF_SCALE = ("sd_separate",)  # so far below the rest that it would flatten them: its mean is written at the edge


def draw_line(ax: Axes, method: str, x: object, y: object, markers: bool = True) -> None:
    colour, marker = look(method)
    ax.plot(
        np.array(x),
        np.array(y),
        line_style(method),
        color=colour,
        marker=marker * markers,
        ms=4,
        label=method_label(method),
        gid=method,
    )


def draw_band(ax: Axes, method: str, points: pd.DataFrame, markers: bool = True, hollow: bool = False) -> None:
    """A line through the seeds' means, on their range. With `hollow`, a point of one seed has an open marker, and
    only dots lead to it."""
    (colour, marker), x = look(method), points.index
    draw_line(ax, method, x, points["mean"], markers)
    if hollow and points["size"].min() == 1:
        ax.lines[-1].set(linestyle=":", linewidth=0.8)
        ax.plot(points["mean"].where(points["size"] > 1), color=colour)
    if len(points) > 1 and points["size"].min() > 1:
        ax.fill_between(x, points["min"], points["max"], color=colour, alpha=0.18, lw=0)
    else:  # a band that narrowed to a single seed would make it look certain
        ax.vlines(x, points["min"], points["max"], color=colour, lw=6, alpha=0.18)
    if hollow and markers:
        ax.plot(points["mean"][points["size"] == 1], marker, color=colour, mfc="white", mew=0.8, ms=4)


def draw_points(ax: Axes, everything: pd.DataFrame, runs: pd.DataFrame, metric: str) -> None:
    methods = list(dict.fromkeys(everything.method))
    for place, method in enumerate(methods):
        values, (colour, marker) = runs[runs.method == method][metric], look(method)
        if method in _OFF_SCALE and len(methods) > 1:
            ax.text(
                0.01, place, f"mean {number(values.mean(), 2)}", transform=ax.get_yaxis_transform(), va="center", size=8
            )
            continue
        ax.plot(
            values, [place] * len(values), marker, color=colour, ms=9 if marker == "*" else 5, alpha=0.75, gid=method
        )
        ax.plot(values.mean(), place, "|", color="black", ms=13, zorder=1.8)
    ax.set_yticks(range(len(methods)), map(method_label, methods))
    ax.set_ylim(len(methods) - 0.5, -0.5)
    ax.locator_params("x", nbins=4, steps=[1, 2, 5, 10])  # no 2.5, whose labels are a digit longer
