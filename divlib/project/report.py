"""The one-file HTML report of `divlib evaluate`, for one run or several."""

import base64
import io
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from torch import Tensor
from torchvision.transforms.functional import to_pil_image

from divlib._cells import printable
from divlib._files import atomic
from divlib.datasets.corruptions import CORRUPTIONS
from divlib.display import PALETTE, TEMPLATES, canvas, png, theme
from divlib.project.assessment import Assessment, comparison

MOST_UNCERTAIN = 24
_SIGNATURE = '<meta name="generator" content="divlib">'


def write_report(path: Path, runs: Sequence[Assessment]) -> None:
    if path.exists() and _SIGNATURE not in path.read_text(encoding="utf-8", errors="replace"):
        raise ValueError(f"{path} is not a report of divlib's, so it is left as it is: move it away")
    summary, note = comparison(runs)
    charts = {"reliability": _reliability, "coverage": _coverage, "severity": _severity, "ood": _ood}
    html = TEMPLATES.get_template("report.html").render(
        runs=runs,
        summary=summary,
        note=note,
        colours={run.name: colour for run, (colour, _) in zip(runs, cycle(PALETTE))},
        charts={name: _chart(draw, runs) for name, draw in charts.items()},
        classes=pd.DataFrame({run.name: _by_class(run) for run in runs}).fillna("–"),
        corruptions=_corruptions(runs),
        uncertain={run.name: _uncertain(run) for run in runs},
    )
    with atomic(path) as scratch:
        scratch.write_text(printable(html), encoding="utf-8")


def _chart(draw: Any, runs: Sequence[Assessment]) -> str:
    """Runs are told apart by the page's own legend, since a figure's font may lack the letters of their names."""
    with theme():
        figure, ((ax,),) = canvas(1, 1, height=2.6)
        figure.set_figwidth(4)
        for run, (colour, marker) in zip(runs, cycle(PALETTE)):
            draw(ax, run, {"color": colour, "marker": marker, "ms": 4})
        return base64.b64encode(png(figure)).decode()


def _reliability(ax: Axes, run: Assessment, look: dict[str, Any]) -> None:
    clean = run.scores.severity.iloc[0]
    count, confidence, accuracy = (np.array(clean[f"bin_{k}_clean_t"]) for k in ("count", "confidence", "accuracy"))
    kept = count >= min(5, count.max())
    ax.plot([0, 1], [0, 1], color="#999999", lw=0.8, ls="--")
    ax.plot(confidence[kept], accuracy[kept], **look)
    ax.set(xlabel="calibrated confidence", ylabel="accuracy")


def _coverage(ax: Axes, run: Assessment, look: dict[str, Any]) -> None:
    ax.plot(run.coverage(), **look, markevery=0.1)
    ax.set(xlabel="coverage: the share of images kept", ylabel="accuracy on those", xlim=(0, 1.02))


def _severity(ax: Axes, run: Assessment, look: dict[str, Any]) -> None:
    ax.plot(run.scores.to_frame().accuracy, **look)
    ax.set(xlabel="severity", ylabel="accuracy")


def _ood(ax: Axes, run: Assessment, look: dict[str, Any]) -> None:
    for row in run.scores.ood.head(1).itertuples():
        known, unknown = (
            np.cumsum([0, *counts[::-1]]) / sum(counts) for counts in (row.in_histogram, row.out_histogram)
        )
        ax.plot([0, 1], [0, 1], color="#999999", lw=0.8, ls="--")
        ax.plot(unknown, known, **look, markevery=0.1)
    ax.set(xlabel="share of OOD images accepted", ylabel="share of test images accepted")


def _by_class(run: Assessment) -> dict[str, str]:
    right = (run.images.label == run.images.truth).groupby(run.images.truth)
    return {run.data.classes[number]: f"{hits.mean():.3f} of {len(hits):,}" for number, hits in right}


def _corruptions(runs: Sequence[Assessment]) -> pd.DataFrame:
    """One run at every severity, or several at the highest."""
    if runs[0].scores.corruptions.empty:
        return pd.DataFrame()
    each = {
        run.name: run.scores.corruptions.pivot(index="corruption", columns="severity", values="accuracy")
        for run in runs
    }
    table = each[runs[0].name] if len(runs) == 1 else pd.DataFrame({name: one[5] for name, one in each.items()})
    return table.loc[list(CORRUPTIONS)].rename(lambda name: name.replace("_", " ")).map("{:.3f}".format)


def _uncertain(run: Assessment) -> list[dict[str, Any]]:
    data = run.data
    return [
        {
            "picture": _thumbnail(data.test.images[row.Index]),
            "file": Path(*data.test_files[row.Index].parts[-2:]) if data.test_files else "",
            "truth": data.classes[row.truth],
            "label": data.classes[row.label],
            "confidence": f"{row.confidence:.2f}",
        }
        for row in run.images.nsmallest(MOST_UNCERTAIN, "confidence").itertuples()
    ]


def _thumbnail(image: Tensor) -> str:
    picture = to_pil_image(image)
    picture.thumbnail((128, 128))
    picture.save(buffer := io.BytesIO(), "PNG")
    return base64.b64encode(buffer.getvalue()).decode()
