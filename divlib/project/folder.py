"""The folder that `divlib train` writes: what was asked for, a checkpoint, and in the end a calibrated model."""

import json
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from divlib._files import atomic
from divlib.datasets import DATASETS, Dataset, fingerprint, hold_out
from divlib.evaluation.prediction import best_temperature
from divlib.models import Ensemble, load, save
from divlib.project.defaults import loading_options, spec_for
from divlib.spec import Spec, load_images, typed
from divlib.training import Speed, fit
from divlib.training.objective import check_feasible

FORMAT = 1
RUN, CHECKPOINT, MODEL, CURVE = "run.json", "checkpoint.safetensors", "model.safetensors", "curve.csv"


@dataclass(frozen=True)
class Project:
    """`seen` holds the fingerprints of the images that the model learns from, and their shape and classes."""

    folder: Path
    spec: Spec
    seen: dict[str, Any]

    @classmethod
    def plan(cls, source: str, folder: Path, settings: dict[str, Any]) -> tuple["Project", Dataset]:
        """Load the data and settle the spec. Nothing is written yet."""
        settings = typed(settings)
        if "dataset" in settings:
            raise ValueError("give the data as the command's argument, not as dataset=...")
        if folder.exists() and not folder.is_dir():
            raise ValueError(f"{folder} is a file: give a folder to write the run into")
        if source not in DATASETS and folder.resolve().is_relative_to(Path(source).expanduser().resolve()):
            raise ValueError(f"{folder} lies inside the data, where it would be taken for a class: choose another")
        if source in DATASETS and Path(source).is_dir():
            warnings.warn(f"{source} means the built-in data set; for the folder here, write ./{source}", stacklevel=2)
        data = _load(source, **loading_options(settings))
        spec = spec_for(source if source in DATASETS else str(Path(source).expanduser().resolve()), data, settings)
        check_feasible(spec.recipe, spec.members, len(data.classes))
        return cls(folder, spec, _seen(data)), data

    @classmethod
    def open(cls, folder: Path) -> "Project":
        path = folder / RUN
        if not path.is_file():
            raise ValueError(f"{folder} holds no {RUN}: give a folder that `divlib train` wrote")
        try:
            content = json.loads(path.read_text(encoding="utf-8-sig"))
            if content["format"] <= FORMAT:
                return cls(folder, Spec.of(**content["spec"]), content["seen"])
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is damaged, or is not divlib's ({error!r})") from error
        raise ValueError(f"{path} has format {content['format']}, and this divlib reads up to {FORMAT}: upgrade divlib")

    @property
    def finished(self) -> bool:
        return (self.folder / MODEL).exists()

    @property
    def shape(self) -> tuple[int, int, int]:
        return tuple(self.seen["shape"])

    def model(self) -> Ensemble:
        if not self.finished:
            raise ValueError(f"{self.folder} holds no finished model: repeat its `divlib train` command to finish it")
        return load(self.folder / MODEL)

    def data(self, source: str | None = None) -> Dataset:
        """The data that it was trained on, from `source` if that has moved."""
        source = source or self.spec.dataset
        if source not in DATASETS and not Path(source).expanduser().exists():
            raise ValueError(f"there is no file or folder {source}: say where {self.folder}'s data is, with --data")
        data = _load(
            source, backbone=self.spec.backbone, subset=self.spec.subset, size=self.shape[1:], channels=self.shape[0]
        )
        if _seen(data) != self.seen:
            raise ValueError(
                f"{source} does not hold the images that {self.folder} was trained on, "
                "so its test images may have been seen in training: restore the data, or train again"
            )
        return data

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder for this run, unless it has another's work in it."""
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.folder / ".lock", timeout=0).acquire()
        except Timeout:
            raise ValueError(f"another process is training in {self.folder}") from None
        with lock:
            self._check_same_run()
            for leftover in self.folder.glob(".*.safetensors.*.part"):
                leftover.unlink()
            content = {"format": FORMAT, "spec": self.spec.fields(), "seen": self.seen}
            with atomic(self.folder / RUN) as scratch:
                scratch.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")
            yield

    def train(self, data: Dataset, speed: Speed, progress: Callable[[int, int], object] | None = None) -> Ensemble:
        """Train, from the checkpoint if there is one, and fit the temperature on the validation images."""
        assert data.validation is not None
        model, checkpoint = self.spec.build(len(data.classes), self.shape), self.folder / CHECKPOINT
        noise = self.spec.noise_pool(self.shape)
        curve = fit(
            model, data.train, self.spec.recipe, checkpoint=checkpoint, noise=noise, speed=speed, progress=progress
        )
        if (temperature := best_temperature(model, data.validation)) is None:
            warnings.warn("no validation image is misclassified, so the temperature stays at 1", stacklevel=2)
        model.temperature, model.classes = temperature or 1.0, data.classes
        with atomic(self.folder / CURVE) as scratch:
            curve.to_csv(scratch, index=False)
        save(model, self.folder / MODEL)
        checkpoint.unlink()
        return model

    def _check_same_run(self) -> None:
        present = [name for name in (MODEL, CHECKPOINT, CURVE) if (self.folder / name).exists()]
        if not (self.folder / RUN).exists():
            if present:
                raise ValueError(
                    f"{self.folder} holds a {present[0]} that training would overwrite: choose another folder"
                )
            return
        other = Project.open(self.folder)
        ours, theirs = (project.spec.replace(dataset="anywhere", size=None) for project in (self, other))
        if not present or (ours.id, self.seen) == (theirs.id, other.seen):
            return
        changed = [f"{name}={value}" for name, value in theirs.fields().items() if value != ours.fields()[name]]
        cause = ", ".join(changed) if self.seen == other.seen else "other data, or another size"
        raise ValueError(f"{self.folder} holds a different run ({cause}): choose another folder, or delete it")


def _load(source: str, **options: Any) -> Dataset:
    data = load_images(source, **options)
    if len(data.test) < 2:
        raise ValueError(f"{source} has too few images: it leaves {len(data.test)} to test on")
    if data.validation is not None:
        return data
    train, validation = hold_out(data.train, 0.1 if len(data.train) >= 1000 else 0.2)
    return replace(data, train=train, validation=validation)


def _seen(data: Dataset) -> dict[str, Any]:
    splits = {"train": data.train, "validation": data.validation}
    prints = {name: fingerprint(split.images, split.labels) for name, split in splits.items() if split is not None}
    return {"shape": list(data.shape), "classes": list(data.classes), **prints}
