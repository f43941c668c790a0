"""Figures that need no records: diagrams, the gallery of corruptions, and maps of a toy problem."""

from collections.abc import Mapping

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.patches import FancyBboxPatch
from PIL import Image
from sklearn.datasets import load_sample_image
from torch import Tensor

from divlib.book.output import Output, picture
from divlib.book.style import LOOKS, method_label
from divlib.datasets.corruptions import CORRUPTIONS, corrupt
from divlib.display import canvas, theme
from divlib.metrics.diversity import image_jsd
from divlib.models import Ensemble

SHARED, OWN = "#d9d9d9", "#cfe3f2"


def approach() -> Output:
    """Where a regularizer is applied: to the predictions on training images, or on noise."""
    with theme():
        figure, (axes,) = canvas(1, 2, height=2.1)
    titles = ("ADP, Negative Correlation, χ²", "Sample Diversity")
    for ax, title, on_noise in zip(axes, titles, (False, True), strict=True):
        _blank(ax, title, 10, 6)
        colour = LOOKS["sd" if on_noise else "adp"][0]
        _box(ax, 1.2, 4.4, 2, 1.2, "images", SHARED)
        for place in range(3):
            _box(ax, 4.7, 4.6 - 1.6 * place, 2.3, 1.1, f"member {place + 1}", OWN)
            y = 4.6 - 1.6 * place
            _arrow(ax, (2.3, 4.4), (3.45, y + 0.15))
            _arrow(ax, (5.95, y + 0.15), (7.25, 4.4 + 0.3 * (1 - place)))
            _arrow(ax, (5.95, y - 0.15), (7.25, 1.6 + 0.3 * (1 - place)), colour)
            if on_noise:
                _arrow(ax, (2.3, 1.6), (3.45, y - 0.15), colour)
        if on_noise:
            _box(ax, 1.2, 1.6, 2, 1.2, "noise", "white", colour)
        _box(ax, 8.55, 4.4, 2.4, 1.4, "cross-\nentropy", SHARED)
        _box(ax, 8.55, 1.6, 2.4, 1.4, "diversity", "white", colour)
    return picture(figure)


def architectures() -> Output:
    """Three members of each ensemble, with shared layers in grey."""
    with theme():
        figure, (axes,) = canvas(1, 3, height=2.3)
    for ax, (title, shared) in zip(axes, {"Deep Ensemble": 0, "TreeNet": 3, "BatchEnsemble": 5}.items(), strict=True):
        _blank(ax, title, 9, 10)
        for level, layer in enumerate(("stem", "stage 1", "stage 2", "stage 3", "linear")):
            y = 1 + 2 * level
            if level < shared:
                _box(ax, 4.5, y, 8.4, 1.2, layer + " " * 22 * (shared == 5), SHARED)
            for member in range(3):
                x = 1.6 + 2.9 * member
                if level >= shared:
                    _box(ax, x, y, 2.6, 1.2, layer, OWN)
                if shared == 5:
                    _box(ax, 5.3 + 1.3 * member, y, 1, 0.7, "r,s", OWN)
                if level and (level >= shared or member == 1):
                    _arrow(ax, (x, y - 1.35), (x, y - 0.65))
    return picture(figure)


def gallery(severity: int = 5) -> Output:
    """Every corruption on one photograph at CIFAR's size."""
    photo = Image.fromarray(load_sample_image("china.jpg")).crop((40, 20, 440, 420)).resize((32, 32))
    clean = torch.tensor(np.array(photo)).permute(2, 0, 1)[None]
    with theme():
        figure, axes = canvas(4, 5, height=1.5)
    for ax, name in zip(axes.flat, ("clean", *CORRUPTIONS), strict=True):
        ax.imshow((clean if name == "clean" else corrupt(clean, name, severity))[0].permute(1, 2, 0))
        ax.set_title(name.replace("_", " "), size=9)
        ax.set_axis_off()
    return picture(figure, f"Severity {severity}. Photograph: danielbuechele, CC BY 2.0, from scikit-learn's samples.")


def disagreement_maps(models: Mapping[str, Ensemble], points: Tensor, labels: Tensor) -> Output:
    """The Jensen-Shannon divergence over the unit square, for ensembles that take a point as an image of two pixels."""
    side = torch.linspace(0, 1, 100)
    plane = torch.cartesian_prod(side, side).view(-1, 1, 1, 2)
    with theme(), torch.no_grad():
        figure, axes = canvas(-(-len(models) // 3), 3, height=2.2)
        for ax in axes.flat:
            ax.set_axis_off()
        for ax, (method, model) in zip(axes.flat, models.items(), strict=False):
            values = image_jsd(model(plane.to(model.device)).cpu().softmax(-1)).view(100, 100).T
            shading = ax.imshow(values, origin="lower", extent=(0, 1, 0, 1), cmap="cividis", vmin=0, vmax=1)
            for label in labels.unique().tolist():
                ax.plot(*points[labels == label].flatten(1).T, "os^Dv"[label % 5], ms=2.5, mfc="white", mew=0)
            ax.set_title(method_label(method))
        figure.colorbar(shading, ax=axes, label="JSD between members, in nats", shrink=0.7)
    return picture(figure, "An illustration trained live on made-up points, one seed.")


def _blank(ax: Axes, title: str, width: float, height: float) -> None:
    ax.set(title=title, xlim=(0, width), ylim=(0, height))
    ax.set_axis_off()


def _box(ax: Axes, x: float, y: float, width: float, height: float, text: str, fill: str, edge: str = "#555") -> None:
    ax.add_patch(FancyBboxPatch((x - width / 2, y - height / 2), width, height, "round,pad=0.05", fc=fill, ec=edge))
    ax.text(x, y, text, ha="center", va="center", size=8.5)


def _arrow(ax: Axes, start: tuple[float, float], end: tuple[float, float], colour: str = "#555") -> None:
    ax.annotate("", end, start, arrowprops={"arrowstyle": "->", "color": colour, "shrinkA": 0, "shrinkB": 0})
