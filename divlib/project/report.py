"""The one-file HTML report of `divlib evaluate`, for one run or several."""

import base64
import io
from collections.abc import Sequence
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from torch import Tensor
from torchvision.transforms.functional import to_pil_image

from divlib.datasets.corruptions import FAMILIES
from divlib.display import PALETTE, TEMPLATES, canvas, png, theme
from divlib.files import atomic
from divlib.project.assessment import Assessment
from divlib.project.folder import CURVE
from divlib.project.summary import comparison, recalls
from divlib.text import printable

MOST_UNCERTAIN = 24
LARGEST_MATRIX = 20  # classes; beyond that, this many of the commonest confusions are listed
SMALLEST_SLICE = 100  # images, for a corruption to have a row of its own
_SIGNATURE = '<meta name="generator" content="divlib">'


def report_path(source: Path, name: str, test: Path | None) -> Path:
    """Beside a model's file, or in a run's folder. There, one on other `test` images is named after those."""
    if not source.is_dir():
        return source.with_suffix(f".{name}.html")
    return source / (f"{name}-{test.resolve().stem}.html" if test else f"{name}.html")


def write_report(path: Path, runs: Sequence[Assessment]) -> None:
    if path.exists() and _SIGNATURE not in path.read_text(encoding="utf-8", errors="replace"):
        raise ValueError(f"{path} is not a report of divlib's, so it is left as it is: move it away")
    summary, note = comparison(runs)
    corruptions, fewest = _corruptions(runs)
    charts = {"reliability": _reliability, "coverage": _coverage, "severity": _severity, "ood": _ood}
    if any(not _curve(run).empty for run in runs):
        charts |= {
            "accuracy": partial(_learning, "accuracy", "accuracy"),
            "nll": partial(_learning, "nll", "cross_entropy"),
        }
    html = TEMPLATES.get_template("report.html").render(
        runs=runs,
        summary=summary,
        note=note,
        colours={run.name: colour for run, (colour, _) in zip(runs, cycle(PALETTE))},
        charts={name: _chart(draw, runs) for name, draw in charts.items()},
        classes=pd.DataFrame({run.name: recalls(run) for run in runs}).fillna("–"),
        confusions={run.name: _confusion(run) for run in runs},
        shortfalls={run.name: list(run.rules.shortfalls()) for run in runs if run.rules},
        corruptions=corruptions,
        fewest=fewest,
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


def _curve(run: Assessment) -> pd.DataFrame:
    project = run.trained.project
    curve = _read_curve(project.folder / CURVE) if project else pd.DataFrame()
    columns = ["epoch", "accuracy", "cross_entropy", "validation_accuracy", "validation_nll"]
    return curve.reindex(columns=columns).dropna(subset="epoch").set_index("epoch")


def _read_curve(path: Path) -> pd.DataFrame:
    """Empty if the file has been removed."""
    try:
        return pd.read_csv(path, dtype=float)
    except FileNotFoundError:
        return pd.DataFrame()
    except ValueError as error:
        raise ValueError(f"{path} is damaged ({error}): restore it, or delete it") from error


def _learning(validation: str, training: str, ax: Axes, run: Assessment, look: dict[str, Any]) -> None:
    curve = _curve(run)
    ax.plot(curve[f"validation_{validation}"], **look)
    ax.plot(curve[training], color=look["color"], ls=":")
    ax.set(xlabel="epoch", ylabel=validation.replace("nll", "NLL"))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))


def _confusion(run: Assessment) -> dict[str, Any]:
    """A matrix of counts with each one's share of its row, or for many classes a list."""
    names = run.trained.classes
    counts = run.images.value_counts(["truth", "label"])
    if len(names) > LARGEST_MATRIX:
        wrong = [(names[truth], names[label], count) for (truth, label), count in counts.items() if truth != label]
        commonest = pd.DataFrame(wrong[:LARGEST_MATRIX], columns=["truth", "predicted", "images"])
        return {"commonest": commonest.set_index("truth")}
    matrix = counts.unstack(fill_value=0).reindex(columns=range(len(names)), fill_value=0).sort_index()
    return {
        "names": names,
        "rows": [(names[truth], [(n, n / row.sum()) for n in row]) for truth, row in matrix.iterrows()],
    }


def _corruptions(runs: Sequence[Assessment]) -> tuple[pd.DataFrame, int]:
    """One run at every severity, or several at the highest; and the fewest images behind a cell.

    Where each corruption had only a small slice of the images, a row is a whole family.
    """
    if runs[0].scores.corruptions.empty:
        return pd.DataFrame(), 0
    found = pd.concat(run.scores.corruptions.assign(run=run.name, images=len(run.images)) for run in runs)
    if (found["count"] < found.images.clip(upper=SMALLEST_SLICE)).any():
        found["corruption"] = found.corruption.map(FAMILIES)
    found["right"] = found.accuracy * found["count"]
    shown, across = (found, "severity") if len(runs) == 1 else (found[found.severity == 5], "run")
    cells = shown.pivot_table(["right", "count"], "corruption", across, aggfunc="sum", sort=False)
    table = (cells["right"] / cells["count"]).rename(lambda name: name.replace("_", " ")).map("{:.3f}".format)
    return table, cells["count"].min(axis=None)


def _uncertain(run: Assessment) -> list[dict[str, Any]]:
    classes = run.trained.classes
    return [
        {
            "picture": _thumbnail(run.test.images[row.Index]),
            "file": Path(*run.test.files[row.Index].parts[-2:]) if run.test.files else "",
            "truth": classes[row.truth],
            "label": classes[row.label],
            "confidence": f"{row.confidence:.2f}",
        }
        for row in run.images.nsmallest(MOST_UNCERTAIN, "confidence").itertuples()
    ]


def _thumbnail(image: Tensor) -> str:
    picture = to_pil_image(image)
    picture.thumbnail((128, 128))
    buffer = io.BytesIO()
    picture.save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()
