"""How a trained project does on its test images, as numbers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from divlib.datasets import DATASETS, Dataset, find_images, fingerprint, load_unlabelled, read_image
from divlib.datasets.cache import collect, files_key
from divlib.evaluation import Scores, evaluate
from divlib.evaluation.prediction import predictions
from divlib.evaluation.predictor import Predictor
from divlib.project.folder import Project


@dataclass(frozen=True, eq=False)
class Assessment:
    """`images` has a row for each clean test image: its prediction, and its `truth`."""

    project: Project
    data: Dataset
    temperature: float
    scores: Scores
    images: pd.DataFrame

    @classmethod
    def of(
        cls,
        project: Project,
        source: str | None,
        ood: str | None,
        shift: bool,
        device: torch.device,
        progress: Callable[[int, int], object] | None = None,
    ) -> "Assessment":
        model, data = project.model().to(device), project.data(source)
        unfamiliar = None if ood is None else {ood: _unfamiliar(ood, project)}
        scores = evaluate(model, data.test, shift=shift, ood=unfamiliar, progress=progress)
        images = predictions(Predictor(model), data.test.images).assign(truth=data.test.labels.numpy())
        return cls(project, data, model.temperature or 1.0, scores, images)

    @property
    def name(self) -> str:
        return str(self.project.folder)

    def coverage(self) -> pd.Series:
        """The accuracy on the most confident share of the test images, indexed by that share."""
        ranked = self.images.sort_values("confidence", ascending=False, kind="stable")
        right = (ranked.label == ranked.truth).expanding().mean().to_numpy()
        return pd.Series(right, [count / len(right) for count in range(1, len(right) + 1)])

    def summary(self) -> dict[str, str]:
        spec, levels, curve = self.project.spec, self.scores.to_frame(), self.coverage()
        lines = {
            "ensemble": f"{spec.architecture} × {spec.members}, {spec.backbone}",
            "regularizer": spec.recipe.regularizer,
            "epochs, seed": f"{spec.recipe.epochs}, {spec.recipe.seed}",
            "test images": f"{len(self.images):,}",
            "temperature": f"{self.temperature:.2f}",
        }
        for severity in levels.index.intersection([0, 5]):
            row, where = levels.loc[severity], "severity 5" if severity else "clean"
            lines[f"accuracy, {where}"] = f"{row.accuracy:.3f} ± {_margin(row.accuracy, len(self.images)):.3f}"
            lines[f"NLL, {where}"] = f"{row.nll_clean_t:.3f}"
            lines[f"ECE, {where}"] = f"{row.ece15_clean_t:.3f}"
        lines["accuracy on the surest 80%"] = f"{curve[curve.index >= 0.8].iloc[0]:.3f}"
        for row in self.scores.ood.itertuples():
            lines[f"OOD AUROC, {row.score.replace('_', ' ')}"] = f"{row.auroc:.3f}"
        return lines


def comparison(runs: Sequence[Assessment]) -> tuple[pd.DataFrame, str]:
    """A column for each run, and a note on how to read them."""
    note = "± is a 95% margin for the number of test images. NLL and ECE (15 bins) are calibrated; lower is better."
    if len({fingerprint(run.data.test.images, run.data.test.labels) for run in runs}) > 1:
        note += " These runs were tested on different images, or at different sizes, so they do not compare directly."
    elif len(runs) > 1:
        note += " Training also varies with the seed: before trusting a small difference, compare a few seeds of each."
    return pd.DataFrame({run.name: run.summary() for run in runs}), note


def _margin(accuracy: float, count: int) -> float:
    """Half of Wilson's interval, which unlike the plain one is not zero for a perfect score."""
    z = 1.96
    return z * math.sqrt(accuracy * (1 - accuracy) * count + z**2 / 4) / (count + z**2)


def _unfamiliar(source: str, project: Project) -> Tensor:
    if source in (*DATASETS, "photos") and not Path(source).exists():
        return load_unlabelled(source, project.shape, subset=project.spec.subset)
    paths = list(find_images(source))
    images = (read_image(path, project.shape) for path in paths)
    return collect(images, (len(paths), *project.shape), lambda: files_key(paths))
