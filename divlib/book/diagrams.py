"""Boxes and arrows, and the one diagram that two pages share."""

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch

from divlib.book.style import LOOKS
from divlib.display import WIDTH

SHARED = "#d9d9d9"
OWN = "#cfe3f2"
LINE = "#555555"


def sheet(ax: Axes, width: float, height: float, title: str = "") -> None:
    ax.set(title=title, xlim=(0, width), ylim=(0, height))
    ax.set_axis_off()


def box(
    ax: Axes, x: float, y: float, width: float, height: float, text: str, fill: str = OWN, edge: str = LINE
) -> None:
    """A labelled box whose centre is (x, y)."""
    ax.add_patch(FancyBboxPatch((x - width / 2, y - height / 2), width, height, "round,pad=0.05", fc=fill, ec=edge))
    ax.text(x, y, text, ha="center", va="center", size=9)


def arrow(
    ax: Axes, start: tuple[float, float], end: tuple[float, float], colour: str = LINE, style: str = "->"
) -> None:
    ax.annotate("", end, start, arrowprops={"arrowstyle": style, "color": colour, "shrinkA": 0, "shrinkB": 0})


def sample_diversity() -> Figure:
    """Three members agree on a photograph, and are rewarded for differing on noise."""
    figure, ax = plt.subplots(figsize=(WIDTH, 1.9))
    sheet(ax, 20, 6)
    colour = LOOKS["sd"]
    box(ax, 1.8, 4.6, 3.2, 1.6, "a photograph\nof a cat", SHARED)
    box(ax, 1.8, 1.4, 3.2, 1.6, "an image\nof noise", "white", colour)
    for place in range(3):
        y = 5 - 2 * place
        box(ax, 7, y, 2.8, 1.2, f"member {place + 1}")
        arrow(ax, (3.5, 4.6), (5.5, y + 0.2))
        arrow(ax, (3.5, 1.4), (5.5, y - 0.2), colour)
        arrow(ax, (8.5, y + 0.2), (10.5, 5 - 0.4 * place))
        arrow(ax, (8.5, y - 0.2), (10.5, 1.8 - 0.4 * place), colour)
    box(ax, 12.5, 4.6, 3.8, 1.6, "cat, cat, cat", SHARED)
    box(ax, 12.5, 1.4, 3.8, 1.6, "frog, ship, bird", "white", colour)
    ax.text(14.9, 4.6, "The usual loss:\nall should be right.", va="center", size=9.5)
    ax.text(14.9, 1.4, "Sample Diversity:\nall should differ.", va="center", size=9.5, color=colour)
    return figure
