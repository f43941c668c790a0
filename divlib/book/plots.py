"""What the chapters' figures share: their look, their panels, and the way that they are shown."""

import base64
import io
import textwrap
from collections.abc import Iterator

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from IPython.display import display
from matplotlib.axes import Axes
from matplotlib.category import StrCategoryLocator
from matplotlib.container import BarContainer
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import AutoLocator

from divlib.book.captions import of_frame
from divlib.book.output import Output, note
from divlib.display import THEME, WIDTH, legend
from divlib.study.records.effects import FEWEST_PAIRS, t_interval

MOST_PANELS = 4
ON_ANY_GROUND = "#808080"  # a grey that can be read on white and on black
_SCALES = ("#D55E00", "#009E73", "#CC79A7", "#E69F00", "#332288", "#882255")


def use_theme() -> None:
    plt.style.use(THEME)
    plt.rc("figure", figsize=(WIDTH, 2.8))
    plt.rc("figure.constrained_layout", use=True, wspace=0.07)


def colours(frame: pd.DataFrame) -> dict[str, str] | None:
    """A seaborn palette for the columns `label` and `scale`. A method has one colour throughout the book."""
    palette = dict(zip(frame.label, frame.colour, strict=True))
    if "scale" in frame:
        palette |= {"published": "#1f8fd6"}
        palette |= dict.fromkeys(frame.scale[frame.small], "#999999")
        others = [scale for scale in frame.scale.unique() if scale not in palette]
        palette |= {scale: _SCALES[place % len(_SCALES)] for place, scale in enumerate(others)}
    return palette if len(frame) else None


def interval(values: pd.Series) -> tuple[float, float]:
    """For seaborn's `errorbar`: the 95% t interval of the seeds' mean, from three seeds up."""
    found = values.dropna().tolist()
    return t_interval(found) if len(found) >= FEWEST_PAIRS else (np.nan, np.nan)


def panels(
    frame: pd.DataFrame, by: str = "scale", height: float = 2.8
) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    """A figure with a titled panel for each of the first four values of a column, and each panel with its rows."""
    parts = list(frame.groupby(by, sort=False))
    figure = plt.figure(figsize=(WIDTH, height))
    if len(parts) > MOST_PANELS:
        figure.supxlabel(f"Left out: {'; '.join(str(title) for title, _ in parts[MOST_PANELS:])}", size=8, wrap=True)
        parts = parts[:MOST_PANELS]
    axes = figure.subplots(1, len(parts), sharex=True, sharey=True, squeeze=False)[0] if parts else []
    for ax, (title, _) in zip(axes, parts, strict=True):
        ax.set_title(textwrap.fill(str(title), 80 // len(parts)))
    return figure, [(ax, part) for ax, (_, part) in zip(axes, parts, strict=True)]


def show(figure: Figure, runs: pd.DataFrame | None = None, caption: str = "") -> None:
    """Display a figure with one legend above it, and a caption that says which `runs` it shows.

    The figure stays usable, as in `figure.savefig("mine.pdf")`.
    """
    plt.close(figure)
    if runs is not None and runs.empty:
        display(
            note("No run that these parameters ask for has a record, so there is no figure. Set train to make them.")
        )
        return
    numbers = "\n".join(_numbers(figure))
    _gather_legends(figure)
    for ax in figure.axes:
        _rule_rows(ax)
        if isinstance(ax.xaxis.get_major_locator(), AutoLocator) and len(figure.axes) > 2:
            ax.locator_params("x", nbins=4, steps=[1, 2, 5, 10])  # or the labels of narrow panels run together
    photographs = any(np.asarray(image.get_array()).ndim == 3 for ax in figure.axes for image in ax.images)
    if photographs:  # a dark page inverts a plot's colours, and must not invert these
        for ax in figure.axes:
            ax.title.set_color(ON_ANY_GROUND)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=170, bbox_inches="tight", transparent=photographs)
    display(Output("image/png", base64.b64encode(buffer.getvalue()).decode(), numbers or "figure"))
    if text := " ".join(filter(None, [caption, "" if runs is None else of_frame(runs)])):
        display(note(text))


def _gather_legends(figure: Figure) -> None:
    boxes = list(filter(None, (ax.get_legend() for ax in figure.axes)))
    for line in figure.findobj(Line2D):
        if not line.get_linewidth() and line.get_marker() in ("", "None"):  # a heading in one of seaborn's legends
            line.set_label("_")
    if boxes:
        legend(figure)
    for box in boxes:
        box.remove()


def _rule_rows(ax: Axes) -> None:
    """Where the vertical axis has names, shade every other row, and mark where bars start."""
    if not isinstance(ax.yaxis.get_major_locator(), StrCategoryLocator):
        return
    limits = ax.get_ylim()
    for row in ax.get_yticks()[1::2]:
        ax.axhspan(row - 0.5, row + 0.5, color="#f0f0f0", lw=0, zorder=0)
    ax.set_ylim(limits)
    if ax.containers:
        ax.axvline(0, color="black", lw=0.8)


def _numbers(figure: Figure) -> Iterator[str]:
    """What each panel draws, as text, since nbval compares no pictures."""
    for ax in figure.axes:
        marks = [line.get_xydata() for line in ax.lines]
        marks += [points.get_offsets() for points in ax.collections]
        marks += [
            [(x.get_width(), x.get_height()) for x in bars] for bars in ax.containers if isinstance(bars, BarContainer)
        ]
        values = [" ".join(f"{round(x, 4) + 0.0:g}" for x in np.ravel(mark)) for mark in marks if np.size(mark)]
        if values:
            yield " | ".join([ax.get_title(), ax.get_xlabel(), ax.get_ylabel(), *values])
