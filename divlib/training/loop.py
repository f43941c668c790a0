"""The training loop."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from divlib import metrics
from divlib.datasets import Split
from divlib.datasets.classes import names_after
from divlib.datasets.sources import as_one_split, check_labels
from divlib.models import Ensemble, FDLEnsemble
from divlib.models.checks import Diverged, check_ensemble, count_classes
from divlib.models.inference import Inference, evaluating
from divlib.randomness import seeded
from divlib.training.batches import Batches
from divlib.training.checkpoint import Checkpoint, Position, recipe_for
from divlib.training.checks import check_model, smallest_batch
from divlib.training.fdl import FDLTrainer
from divlib.training.inputs import noise_pool
from divlib.training.recipe import Recipe
from divlib.training.speed import Speed, no_subnormals
from divlib.training.step import RegularizedTrainer
from divlib.training.trainer import STATISTICS, Trainer, batching_wins

if TYPE_CHECKING:  # the functions import it, since `divlib predict` starts a tenth sooner without
    import pandas as pd

VALIDATION = {"validation_accuracy": metrics.accuracy, "validation_nll": metrics.nll, "validation_ece": metrics.ece}
STEPS_BETWEEN_READS = 50  # reading a loss makes the host wait for the GPU


def fit(
    model: Ensemble,
    train: Any,
    recipe: Recipe | None = None,
    *,
    checkpoint: str | Path | None = None,
    noise: Tensor | None = None,
    speed: Speed | None = None,
    progress: Callable[[int, int], object] | None = None,
    validation: Any = None,
    on_epoch: Callable[[dict[str, float]], object] | None = None,
    measure: Callable[[int], dict[str, float]] | None = None,
) -> "pd.DataFrame":
    """Train an ensemble in place, leave it in eval mode on the device, and return the learning curve.

    Args:
        model: any of the ensembles.
        train: a data set's `.train`, a pair (images, labels) of arrays, or a torch Dataset or DataLoader.
        recipe: how to train; `Recipe()` by default.
        checkpoint: a file that is written every 20 seconds, and resumed from if it exists. Its own recipe then
            gives the fields that `recipe` was not given.
        noise: the images to draw from when `recipe.noise_source` is "images".
        speed: the device and the fast paths; by default a GPU if there is one.
        progress: called with (steps done, steps) after each step. If it raises, the checkpoint is written first.
        validation: images in any form that `train` takes. They are scored after each epoch, which adds
            `validation_accuracy`, `validation_nll` and `validation_ece` to the curve and changes nothing else in it.
        on_epoch: called with each new row of the curve, as a dict. If it raises, the checkpoint is written first.
        measure: called with the number of each finished epoch, while the model is in eval mode. The numbers that it
            returns join that epoch's row of the curve.
    """
    check_ensemble(model)
    path = None if checkpoint is None else Path(checkpoint)
    recipe = recipe_for(model, (recipe or Recipe()).imported(), path)
    speed = (speed or Speed()).resolved(ours=model.is_as_built() and recipe.is_builtin)
    device = torch.device(str(speed.device))
    batches = Batches(train, recipe.batch_size, recipe.seed, device, recipe.balance, model.classes)
    images, labels = next(batches.epoch(0))
    classes = check_model(model, recipe, images, bool(speed.bf16))
    batches.expect(classes, smallest_batch(model, recipe, images))
    model.classes = names_after(train, model.classes, classes)
    pool = noise_pool(recipe, noise, images, batches.source)
    held_out = _held_out(model, validation)

    def trainer_for(model: Ensemble) -> Trainer:
        if isinstance(model, FDLEnsemble):
            return FDLTrainer(model, recipe, batches.per_epoch, speed)
        return RegularizedTrainer(model, recipe, batches.per_epoch, speed, pool)

    with torch.cuda.device(device) if device.type == "cuda" else nullcontext(), no_subnormals():
        model.train()
        if speed.batched == "measure":
            model.batched = batching_wins(model, trainer_for, images, labels)
        else:
            model.batched = bool(speed.batched)
        trainer = trainer_for(model)
        try:
            store = None if path is None else Checkpoint(path, trainer, batches, images.shape[1:], pool)
            run = _Run(trainer, batches, store, held_out, measure)
            model.temperature = None
            model.calibration = {}
            model.shape = tuple(images.shape[1:])
            model.reading = batches.reading
            return run.finish(progress, on_epoch)
        finally:
            model.batched = False
            model.eval().zero_grad()


class _Run:
    """The loop over steps and epochs, with its learning curve and its checkpoints."""

    def __init__(
        self,
        trainer: Trainer,
        batches: Batches,
        store: Checkpoint | None,
        validation: Split | None,
        measure: Callable[[int], dict[str, float]] | None,
    ) -> None:
        self.trainer = trainer
        self.model = trainer.model
        self.batches = batches
        self.store = store
        self.validation = validation
        self.measure = measure
        self.at = store.restore() if store else Position.start()
        self.totals = torch.tensor(self.at.totals, dtype=torch.float64, device=batches.device)
        self.clocks = _clocks()

    def finish(
        self, progress: Callable[[int, int], object] | None, on_epoch: Callable[[dict[str, float]], object] | None
    ) -> "pd.DataFrame":
        import pandas as pd

        at = self.at
        steps = self.trainer.steps
        while at.step < steps:
            epoch, start = divmod(at.step, self.batches.per_epoch)
            first = at.step - start
            end = min(first + self.batches.per_epoch, steps)
            for images, labels in islice(self.batches.epoch(epoch, start), end - at.step):
                with seeded(self.trainer.recipe.seed, "dropout", at.step, device=images.device):
                    self.totals += self.trainer.step(at.step, images, labels)
                at.step += 1
                if at.step == end:
                    self._close_epoch(end - first)
                if at.step == steps or (self.store and self.store.due()):
                    self._save()
                elif at.step % STEPS_BETWEEN_READS == 0:
                    self._read_totals()
                try:
                    if at.step == end and on_epoch:
                        with self._between_epochs():
                            on_epoch(dict(at.curve[-1]))
                    if progress:
                        progress(at.step, steps)
                except BaseException:
                    self._save()
                    raise
        return pd.DataFrame(at.curve)

    def _read_totals(self) -> None:
        """Bring the totals and the clocks into the position, and notice a loss that is not finite."""
        at = self.at
        before = self.clocks
        at.totals = self.totals.tolist()
        self.clocks = _clocks()
        at.spent = [spent + now - then for spent, now, then in zip(at.spent, self.clocks, before, strict=True)]
        if not all(map(math.isfinite, at.totals)):
            message = f"training diverged in epoch {len(at.curve) + 1}: the loss is not finite; try a lower lr"
            raise Diverged(message, at.curve)

    def _close_epoch(self, steps: int) -> None:
        self._read_totals()
        at = self.at
        means = {name: total / steps for name, total in zip(STATISTICS, at.totals, strict=True)}
        norm = torch.stack([p.detach().double().norm() for p in self.model.parameters()]).norm().item()
        cost = {"steps": steps, "seconds": at.spent[0], "cpu_seconds": at.spent[1]}
        at.curve.append({"epoch": len(at.curve) + 1, **means, "weight_norm": norm, **cost, **self._validate()})
        if self.measure:
            with self._between_epochs():
                at.curve[-1] |= {name: float(value) for name, value in self.measure(len(at.curve)).items()}
        at.spent = [0.0, 0.0]
        self.totals.zero_()

    def _validate(self) -> dict[str, float]:
        if self.validation is None:
            return {}
        with self._between_epochs():
            probs = Inference(self.model).probabilities(self.validation.images)
            labels = self.validation.labels
            finite = probs.isfinite().all()
            return {name: score(probs, labels) if finite else math.nan for name, score in VALIDATION.items()}

    @contextmanager
    def _between_epochs(self) -> Iterator[None]:
        """The model is in eval mode, and the time is not counted."""
        try:
            with evaluating(self.model):
                yield
        finally:
            self.clocks = _clocks()

    def _save(self) -> None:
        self._read_totals()
        if self.store:
            self.store.save(self.at)


def _clocks() -> tuple[float, float]:
    return time.perf_counter(), time.process_time()


def _held_out(model: Ensemble, validation: Any) -> Split | None:
    if validation is None:
        return None
    with seeded("validation"):
        split = as_one_split(validation, model.classes)
    check_labels(split.labels, count_classes(model, split.images[:2].to(model.device)))
    return split
