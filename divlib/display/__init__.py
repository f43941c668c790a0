"""The theme and templates that the book and a run's report share."""

import io
import math
import re
from contextlib import AbstractContextManager
from typing import Any

import matplotlib as mpl
import seaborn as sns
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

TEMPLATES = Environment(loader=PackageLoader(__name__), autoescape=True, trim_blocks=True, lstrip_blocks=True)
# Okabe and Ito's colours, which colour-blind readers can tell apart. Markers repeat the distinction.
_COLOURS = ("#555555", "#D55E00", "#0072B2", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#882255", "#44AA99")
PALETTE = tuple(zip(_COLOURS, "osPv^XDsD", strict=True))
WIDTH = 7.2  # inches
THEME = {
    **sns.axes_style("ticks"),
    **sns.plotting_context("paper", font_scale=1.05),
    "axes.grid": True,
    "grid.color": "#e8e8e8",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,
}


def counted(count: object, noun: str) -> str:
    return f"{count} {noun}{'' if str(count) == '1' else 's'}"


def number(value: float, digits: int = 3, sign: bool = False) -> str:
    """As the papers print them: no leading zero, and a real minus sign, which a value that rounds to 0 keeps."""
    if math.isnan(value):
        return "–"
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    text = f"{round(value, 12) + 0.0:{'+' if sign else ''}.{digits}f}"
    return re.sub(r"^([+-]?)0\.", r"\1.", text).replace("-", "−")


def theme() -> AbstractContextManager[Any]:
    return mpl.rc_context(THEME)


def canvas(rows: int, columns: int, height: float = 2.3, **shared: Any) -> tuple[Figure, Any]:
    """A figure and its grid of axes, kept out of pyplot so that a notebook shows it only when asked."""
    figure = Figure(figsize=(WIDTH, rows * height + 0.4), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **shared)


def legend(figure: Figure) -> None:
    entries = {label: line for ax in figure.axes for line, label in zip(*ax.get_legend_handles_labels(), strict=True)}
    for columns in range(min(len(entries), 4), 0, -1):
        figure.legends.clear()
        box = figure.legend(entries.values(), entries.keys(), loc="outside upper center", ncols=columns)
        if box.get_window_extent().width <= figure.bbox.width:
            break


def png(figure: Figure) -> bytes:
    figure.set_dpi(170)
    figure.draw_without_rendering()
    figure.set_layout_engine(None)  # laid out once is enough
    for ax in figure.axes:  # the layout makes no room for a title that is wider than its panel
        if ax.title.get_window_extent().x1 > figure.bbox.x1:
            ax.title.set(x=1, ha="right")
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=figure.dpi, metadata={"Software": None})
    return buffer.getvalue()
