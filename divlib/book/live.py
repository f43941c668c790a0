"""The small runs that a notebook trains as it is executed."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import Any

import torch

from divlib.book.captions import either
from divlib.book.style import colour, dataset_label, field_label, method_label
from divlib.datasets import BUILTIN, Dataset, Split
from divlib.display import counted
from divlib.models import Ensemble
from divlib.randomness import stream
from divlib.spec import Spec
from divlib.spec.building import build_ensemble
from divlib.spec.images import load_images, noise_pool
from divlib.study.images import data_alone, without_test_images
from divlib.study.papers.rows import Row
from divlib.study.papers.selection import Selection
from divlib.training import Recipe, Speed, fit

LARGEST_SIDE = 32
_READ_BY_EVERY_LOOP = {"batch_size", "lr", "seed", "regularizer"}


@dataclass(frozen=True)
class LiveRun:
    """`label` tells it from the other runs of its experiment, but for those that differ in their seed alone."""

    label: str
    colour: str
    spec: Spec
    data: Dataset

    @property
    def recipe(self) -> Recipe:
        return self.spec.recipe

    @property
    def names(self) -> dict[str, str]:
        """The columns by which `colours` knows a run."""
        return {"label": self.label, "colour": self.colour}

    def needs_only(self, *fields: str) -> bool:
        """Whether a notebook's own loop, which reads these fields of the recipe, gives what the parameters ask for."""
        row = Row("fdl", "fdl") if self.spec.architecture == "fdl" else Row()
        as_long = Selection("smoke", overrides={"epochs": self.recipe.epochs})
        plain = asdict(as_long.spec(replace(row, members=self.spec.members)).recipe)
        changed = {name for name, value in asdict(self.recipe).items() if value != plain[name]}
        return changed <= _READ_BY_EVERY_LOOP | set(fields)

    def build(self) -> Ensemble:
        """The untrained ensemble."""
        return build_ensemble(self.spec, len(self.data.classes), self.data.shape)

    def train(self, model: Ensemble | None = None, **options: Any) -> Ensemble:
        """Train `model`, or else the run's own ensemble, with divlib on the CPU. The options are those of `fit`."""
        model = self.build() if model is None else model
        noise = noise_pool(self.spec, self.data)
        fit(model, self.data.train, self.recipe, noise=noise, speed=Speed(device="cpu"), **options)
        return model


def live_runs(selection: Selection, defaults: Sequence[Row]) -> list[LiveRun]:
    """The `defaults`, changed as the selection asks, at the size of the digits. What cannot be run is left out.

    Of a sweep, only the first value runs.
    """
    first = {name: values[0] for name, values in selection.swept.items()}
    selection = replace(selection, overrides=selection.overrides | first, swept={})
    rows = selection.narrowed(defaults)
    if not rows:  # its architectures or regularizers are the other paper's
        axes = {name: values for name, values in selection.axes.items() if name in ("dataset", "members")}
        rows = replace(selection, axes=axes).narrowed(defaults)
    varied = [name for name in ("architecture", "members", "dataset") if len({getattr(row, name) for row in rows}) > 1]
    runs = []
    refusals = []
    for row in rows:
        chosen = {"dataset": row.dataset} if "dataset" in selection.axes else {}
        small = Selection("smoke", overrides=selection.overrides | chosen)
        parts = [method_label(row.method), *(field_label(name, getattr(row, name)) for name in varied)]
        label = parts[0] if row.method == "single" else ", ".join(parts)
        try:
            specs = [small.spec(row, seed) for seed in selection.axes.get("seed", [0])]
        except ValueError as error:
            refusals.append(f"{label}: {error}")
            continue
        runs += [LiveRun(label, colour(row.method), x, _few_images(data_alone(x))) for x in specs]
    if not runs:
        raise ValueError(f"these parameters leave nothing to train: {'; '.join(refusals)}")
    for refusal in refusals:
        print("left out,", refusal)
    return runs


def described(runs: Sequence[LiveRun]) -> str:
    """A caption for the figure of these runs."""
    specs = [run.spec for run in runs]
    data = ", ".join(dict.fromkeys(dataset_label(spec.dataset) for spec in specs))
    members = counted(either(spec.members for spec in specs), "member")
    epochs = counted(either(spec.recipe.epochs for spec in specs), "epoch")
    seeds = counted(len({spec.recipe.seed for spec in specs}), "seed")
    images = f"{len(runs[0].data.train):,} images"
    if specs[0].held_out:
        images += ", scored on held-out ones"
    return f"Trained live, to illustrate and not as evidence: {data}, {images}; {members}; {epochs}; {seeds}."


@cache
def _few_images(spec: Spec) -> Dataset:
    """No more images than the digits have."""
    data = load_images(spec.dataset, spec.backbone, subset="reduced", size=spec.size, max_side=LARGEST_SIDE)
    if spec.held_out:
        data = without_test_images(data)

    def few(split: Split, most: int) -> Split:
        return split[torch.randperm(len(split), generator=stream("live"))[:most].sort().values]

    train, test = BUILTIN["digits"].full
    return replace(data, train=few(data.train, train), test=few(data.test, test))
