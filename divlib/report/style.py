"""One look for every figure, and one wording for every label."""

import io
import math
import re
from contextlib import AbstractContextManager
from typing import Any

import matplotlib as mpl
import seaborn as sns
from matplotlib.figure import Figure

from divlib.study.rows import ARCHITECTURES, DATASET_NAMES, NETWORKS, describe_method
from divlib.study.spec import Spec

# Okabe and Ito's colours, which colour-blind readers can tell apart. Markers repeat the distinction.
LOOKS = {
    "none": ("#555555", "o"),
    "sd": ("#D55E00", "s"),
    "adp": ("#0072B2", "P"),
    "nc": ("#009E73", "v"),
    "chi2": ("#E69F00", "^"),
    "weight_cos": ("#CC79A7", "X"),
    "noise_only": ("#56B4E9", "D"),
    "fdl": ("#882255", "s"),
    "fdl_control": ("#44AA99", "D"),
}
WIDTH = 7.2  # inches
_METRICS = {
    "accuracy": "accuracy",
    "nll": "raw NLL",
    "nll_scaled": "NLL",
    "nll_clean_t": "NLL at the clean T",
    "ece": "raw ECE",
    "ece_scaled": "ECE",
    "ece_clean_t": "ECE at the clean T",
    "jsd": "JSD",
    "oracle_nll": "oracle NLL",
    "auroc": "AUROC",
    "fpr95": "FPR at 95% TPR",
    "seconds_per_step": "wall seconds a step",
    "training_cpu_seconds": "CPU seconds",
    "cpu_seconds_per_step": "CPU seconds a step",
    "tinyimagenet": "Tiny ImageNet",
    "svhn": "SVHN",
}


def look(method: str) -> tuple[str, str]:
    """A variant has its parent's colour and a marker of its own."""
    if method in LOOKS:
        return LOOKS[method]
    parent = describe_method(method)[1].get("regularizer", "none").partition("+")[0].removesuffix("_chi2")
    return LOOKS.get(parent, LOOKS["none"])[0], "*"


def method_label(method: str) -> str:
    return describe_method(method)[0]


def metric_label(metric: str) -> str:
    if member := re.fullmatch(r"member(\d+)_accuracy", metric):
        return f"member {member[1]}"
    return ", ".join(_METRICS.get(part, part.replace("_", " ")) for part in metric.split("/"))


def value_label(value: object) -> str:
    """An architecture, network, data set, variant or size, as a reader should see it."""
    if not isinstance(value, str):
        return counted(value, "member")
    if variant := re.fullmatch(r"(split|filters|resnet)(\d+)", value):
        kind, size = variant.groups()
        return {"split": f"split level {size}", "filters": counted(size, "filter"), "resnet": f"ResNet-{size}"}[kind]
    return (ARCHITECTURES | NETWORKS | DATASET_NAMES).get(value, value)


def counted(count: object, noun: str) -> str:
    return f"{count} {noun}{'' if str(count) == '1' else 's'}"


def network_label(spec: Spec) -> str:
    name = value_label(spec.backbone)
    if spec.backbone == "convnet" or "/" in spec.backbone:
        return name
    stride = f" and first stride {spec.stride}" if spec.stride > 1 and spec.backbone != "vgg16" else ""
    return f"{name} of width {spec.width}{stride}"


def number(value: float, digits: int = 3, sign: bool = False) -> str:
    """As the papers print them: no leading zero, and a real minus sign, which a value that rounds to 0 keeps."""
    if math.isnan(value):
        return "–"
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    text = f"{round(value, 12) + 0.0:{'+' if sign else ''}.{digits}f}"
    return re.sub(r"^([+-]?)0\.", r"\1.", text).replace("-", "−")


def theme() -> AbstractContextManager[Any]:
    settings = sns.axes_style("ticks") | sns.plotting_context("paper", font_scale=1.05)
    grid = {"axes.grid": True, "grid.color": "#e8e8e8", "axes.spines.top": False, "axes.spines.right": False}
    return mpl.rc_context(settings | grid | {"legend.frameon": False, "text.parse_math": False})


def canvas(rows: int, columns: int, height: float = 2.3, **shared: Any) -> tuple[Figure, Any]:
    """A figure and its grid of axes, kept out of pyplot so that a notebook shows it only when asked."""
    figure = Figure(figsize=(WIDTH, rows * height + 0.4), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **shared)


def legend(figure: Figure) -> None:
    entries = {label: line for ax in figure.axes for line, label in zip(*ax.get_legend_handles_labels(), strict=True)}
    if entries:
        figure.legend(entries.values(), entries.keys(), loc="outside upper center", ncols=min(len(entries), 4))


def png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=170, metadata={"Software": None})
    return buffer.getvalue()
