"""How a trained model does on test images."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Literal

import pandas as pd
import torch
from torch import Tensor

from divlib.datasets import Split, load_split, warn_of_overlap
from divlib.datasets.copies import TOO_GOOD, copies_in, units_of
from divlib.datasets.corruptions import CORRUPTIONS
from divlib.evaluation import Scores, evaluate
from divlib.evaluation.calibration import AT_ONCE, is_calibrated
from divlib.evaluation.decisions import Rules
from divlib.evaluation.prediction import predictions
from divlib.evaluation.predictor import Predictor
from divlib.metrics.calibration import image_nll
from divlib.project.features import remember_features
from divlib.project.folder import Project
from divlib.project.trained import Trained
from divlib.spec.images import unlabelled_images
from divlib.training.schedule import SMALL_SIDE

RATES = {"coverage": 0.9, "max_error": 0.05, "false_alarms": 0.05}  # at which the decisions are tried


@dataclass(frozen=True, eq=False)
class Assessment:
    """`images` has a row for each clean test image: its prediction, the decisions if there are `rules`, its `truth`,
    its `nll` and whether it is `right`. `outside` has one for each OOD image.
    `new` is where the test images came from, if not from the run's data, and `cautions` are the warnings that loading
    gave."""

    trained: Trained
    test: Split
    scores: Scores
    rules: Rules | None
    images: pd.DataFrame
    outside: pd.DataFrame
    new: Path | None
    cautions: tuple[str, ...]

    @classmethod
    def of(
        cls,
        trained: Trained,
        source: str | None,
        new: Path | None,
        ood: str | None,
        shift: bool | Literal["sliced", "full"],
        progress: Callable[[int, int], object] | None = None,
    ) -> "Assessment":
        """Score `new` labelled images, or else the run's own test images, whose data has perhaps moved to `source`."""
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            test = _test_images(trained, source, new)
        cautions = tuple(dict.fromkeys(str(one.message) for one in caught or () if one.category is UserWarning))
        for caution in cautions:
            warnings.warn(caution, stacklevel=2)
        unfamiliar = {ood: _unfamiliar(ood, trained)} if ood else {}
        remember_features(trained.model, [test.images, *unfamiliar.values()])
        if shift is True and max(trained.shape[1:]) > SMALL_SIDE and len(test) >= len(CORRUPTIONS):
            shift = "sliced"  # 95 passes over large images take far longer than training on them did
        scores = evaluate(trained.model, test, shift=shift, ood=unfamiliar, progress=progress)
        predict = Predictor(trained.model)
        rules = _rules(trained)
        images = _rows(predict, test.images, rules, test.labels)
        outside = _rows(predict, unfamiliar[ood], rules) if ood and rules else pd.DataFrame()
        return cls(trained, test, scores, rules, images, outside, new, cautions)

    @property
    def name(self) -> str:
        return str(self.trained.path)

    @cached_property
    def units(self) -> Tensor:
        """A number for each test image, which is equal within a group and among copies."""
        return units_of(copies_in(self.test), self.test.groups)

    def coverage(self) -> pd.Series:
        """The accuracy on the most confident share of the test images, indexed by that share."""
        ranked = self.images.sort_values("confidence", ascending=False, kind="stable")
        right = ranked.right.expanding().mean().to_numpy()
        return pd.Series(right, [count / len(right) for count in range(1, len(right) + 1)])

    def by_class(self) -> pd.DataFrame:
        """The count and the recall of each class that has test images, by name."""
        table = self.images.groupby("truth").right.agg(count="size", recall="mean")
        return table.rename(self.trained.classes.__getitem__)


def _test_images(trained: Trained, source: str | None, new: Path | None) -> Split:
    project = trained.project
    if new is None:
        if project is None:
            raise ValueError(f"{trained.path} has no test images of its own: give some, with --test")
        return project.data(source).test
    learnt_from = _learnt_from(project, source, new) if project else {}
    test = _new_images(new, trained, learnt_from)
    for name, split in learnt_from.items():
        warn_of_overlap({name: split, "test": test})
    return test


def _learnt_from(project: Project, source: str | None, new: Path) -> dict[str, Split]:
    """The run's training and validation images, if they are still there."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", f".*{TOO_GOOD}")  # of the run's own test images, which are not used
            data = project.data(source)
    except ValueError as error:
        warnings.warn(f"{new} is not checked for copies of the training images: {error}", stacklevel=2)
        return {}
    return {name: split for name, split in {"training": data.train, "validation": data.validation}.items() if split}


def _new_images(path: Path, trained: Trained, learnt_from: dict[str, Split]) -> Split:
    """With the run's kind of groups, if they have it."""
    load = partial(load_split, path, trained.classes, trained.shape, trained.reading)
    groups = [group for split in learnt_from.values() if split.groups is not None for group in split.groups.tolist()]
    try:
        return load(group=trained.project.loading.group if trained.project else None, trained_groups=groups)
    except ValueError as error:
        test = load()
        warnings.warn(f"{path} is not checked for the groups that were trained on: {error}", stacklevel=2)
        return test


def _rules(trained: Trained) -> Rules | None:
    if is_calibrated(trained.model):
        try:
            return Rules(trained.evidence(), trained.classes, **RATES)
        except ValueError as error:
            warnings.warn(str(error), stacklevel=2)
    return None


def _rows(predict: Predictor, images: Tensor, rules: Rules | None, labels: Tensor | None = None) -> pd.DataFrame:
    parts = []
    for start in range(0, len(images), AT_ONCE):
        found = predictions(predict, images[start : start + AT_ONCE], rules)
        if labels is not None:
            truth = labels[start : start + AT_ONCE]
            found |= {"truth": truth, "right": found["label"] == truth, "nll": image_nll(found["probs"], truth)}
            if rules:
                found |= {"covered": found["set"][torch.arange(len(truth)), truth], "set_size": found["set"].sum(1)}
        parts.append(pd.DataFrame({name: values.numpy() for name, values in found.items() if values.ndim == 1}))
    return pd.concat(parts, ignore_index=True)


def _unfamiliar(source: str, trained: Trained) -> Tensor:
    """A folder goes before a built-in set of its name."""
    place = Path(source) if Path(source).exists() else source
    subset = trained.project.spec.subset if trained.project else "full"
    return unlabelled_images(place, trained.shape, trained.reading, subset, "test")
