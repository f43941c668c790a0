"""The folder that `divlib train` writes: what was asked for, a checkpoint, and in the end a calibrated model."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from divlib.datasets import DATASETS, Dataset, fingerprint
from divlib.evaluation import calibrate
from divlib.files import atomic
from divlib.models import ENSEMBLES, Ensemble, save
from divlib.project.defaults import loading_options, spec_for, with_network
from divlib.project.features import remember_features
from divlib.project.run_file import Loading, Origin, Seen, read_run, write_run
from divlib.spec import Spec, import_user_code
from divlib.spec.building import build_ensemble
from divlib.spec.images import noise_pool
from divlib.training import Speed, fit
from divlib.training.checks import check_feasible
from divlib.training.recipe import going_on

if TYPE_CHECKING:  # the functions import it, since `divlib predict` starts a tenth sooner without
    import pandas as pd

RUN = "run.json"
CHECKPOINT = "checkpoint.safetensors"
MODEL = "model.safetensors"
CURVE = "curve.csv"


@dataclass(frozen=True)
class Project:
    folder: Path
    spec: Spec
    seen: Seen
    loading: Loading

    @classmethod
    def plan(
        cls, source: str, folder: Path, settings: dict[str, Any], group: str | None = None
    ) -> tuple["Project", Dataset]:
        """Load the data and settle the spec. Nothing is written yet."""
        settings = import_user_code(settings)
        if "dataset" in settings:
            raise ValueError("give the data as the command's argument, not as dataset=...")
        if settings.keys() & {"ood", "held_out"} or settings.get("architecture", "tree") not in ENSEMBLES:
            raise ValueError("ood, held_out and an architecture of your own are for `divlib reproduce` alone")
        _check_paths(source, folder)
        begun = cls.open(folder) if (folder / RUN).exists() and _work_in(folder) else None
        said = settings
        loading = Loading(group)
        if begun:
            stored = {name: value for name, value in begun.spec.fields().items() if name != "dataset"}
            settings = going_on(said, stored, folder)
            loading = begun.loading.again(group)
        settings = with_network(source, settings, loading.group)
        data = loading.data(source, **loading_options(settings))
        spec = spec_for(source if source in DATASETS else str(Path(source).expanduser().resolve()), data, settings)
        if begun:
            _say_what_is_kept(folder, spec, data, said, loading.group)
        check_feasible(spec.recipe, spec.members, len(data.classes))
        return cls(folder, spec, _seen(data), loading._replace(reading=data.reading)), data

    @classmethod
    def open(cls, folder: Path) -> "Project":
        path = folder / RUN
        if not path.is_file():
            raise ValueError(f"{folder} holds no {RUN}: give a folder that `divlib train` wrote")
        return cls(folder, *read_run(path))

    @property
    def has_model(self) -> bool:
        return (self.folder / MODEL).exists()

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.seen.shape

    @property
    def origin(self) -> Origin:
        recipe = self.spec.recipe
        reading = self.loading.reading or {}
        return Origin(self.seen.train, recipe.seed, str(recipe.regularizer), reading, _placeless(self.spec).id)

    def curve(self) -> "pd.DataFrame":
        """Empty if the file has been removed."""
        import pandas as pd

        try:
            return pd.read_csv(self.folder / CURVE, dtype=float)
        except FileNotFoundError:
            return pd.DataFrame()
        except ValueError as error:
            raise ValueError(f"{self.folder / CURVE} is damaged ({error}): restore it, or delete it") from error

    def data(self, source: str | None = None) -> Dataset:
        """The data that it was trained on, from `source` if that has moved."""
        source = source or self.spec.dataset
        if source not in DATASETS and not Path(source).expanduser().exists():
            raise ValueError(f"there is no file or folder {source}: say where {self.folder}'s data is, with --data")
        channels, height, width = self.shape
        data = self.loading.data(
            source, backbone=self.spec.backbone, subset=self.spec.subset, size=(height, width), channels=channels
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
            write_run(self.folder / RUN, self.spec, self.seen, self.loading)
            yield

    def build(self, data: Dataset, speed: Speed, progress: Callable[[int, int], object] | None = None) -> Ensemble:
        """The ensemble to `train`. `progress` follows a frozen trunk's one pass over the images."""
        model = build_ensemble(self.spec, len(data.classes), self.shape, self.folder / CHECKPOINT)
        images = [split.images for split in (data.train, data.validation) if split]
        remember_features(model.to(speed.device), images, progress)
        return model

    def train(
        self,
        model: Ensemble,
        data: Dataset,
        speed: Speed,
        progress: Callable[[int, int], object] | None = None,
        on_epoch: Callable[[dict[str, float]], object] | None = None,
    ) -> Ensemble:
        """Train, from the checkpoint if there is one, and calibrate on the validation images."""
        checkpoint = self.folder / CHECKPOINT
        curve = fit(
            model,
            data.train,
            self.spec.recipe,
            checkpoint=checkpoint,
            noise=noise_pool(self.spec, data),
            speed=speed,
            progress=progress,
            validation=data.validation,
            on_epoch=on_epoch,
        )
        model.classes = data.classes
        self.origin.attach_to(calibrate(model, data.validation))
        with atomic(self.folder / CURVE) as scratch:
            curve.to_csv(scratch, index=False)
        save(model, self.folder / MODEL)
        checkpoint.unlink()
        return model

    def _check_same_run(self) -> None:
        present = _work_in(self.folder)
        other = Project.open(self.folder) if (self.folder / RUN).exists() else None  # refuses another program's file
        if not present:
            return
        if other is None:
            raise ValueError(f"{self.folder} holds a {present[0]} that training would overwrite: choose another folder")
        ours = _placeless(self.spec)
        theirs = _placeless(other.spec)
        if self.loading.group != other.loading.group:
            cause = f"--group {other.loading.group}" if other.loading.group else "no --group"
        elif self.seen != other.seen:
            cause = "other data, or another size"
        elif ours.id != theirs.id:
            cause = ", ".join(f"{name}={x}" for name, x in theirs.fields().items() if x != ours.fields()[name])
        else:
            return
        raise ValueError(f"{self.folder} holds a different run ({cause}): choose another folder, or delete it")


def _check_paths(source: str, folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file: give a folder to write the run into")
    if source not in DATASETS and folder.resolve().is_relative_to(Path(source).expanduser().resolve()):
        raise ValueError(f"{folder} lies inside the data, where it would be taken for a class: choose another")
    if source in DATASETS and Path(source).is_dir():
        warnings.warn(f"{source} means the built-in data set; for the folder here, write ./{source}", stacklevel=2)


def _placeless(spec: Spec) -> Spec:
    """Without the data's path and size, for which `Seen` stands."""
    return spec.replace(dataset="anywhere", size=None)


def _say_what_is_kept(folder: Path, spec: Spec, data: Dataset, said: dict[str, Any], group: str | None) -> None:
    """Name the folder's own settings that a new run would not have had."""
    with suppress(ValueError):  # what was said may make no run without them
        ours = spec.meaning()
        new = spec_for(spec.dataset, data, with_network(spec.dataset, said, group)).meaning()
        kept = [name for name in spec.fields() if ours.get(name) != new.get(name) and name not in said]
        if kept:
            values = ", ".join(f"{name}={spec.fields()[name]}" for name in kept)
            warnings.warn(f"{folder} keeps its own {values}: for a new run, choose another folder", stacklevel=2)


def _work_in(folder: Path) -> list[str]:
    return [name for name in (MODEL, CHECKPOINT, CURVE) if (folder / name).exists()]


def _seen(data: Dataset) -> Seen:
    splits = (split for split in (data.train, data.validation) if split is not None)
    return Seen(data.shape, data.classes, *(fingerprint(split.images, split.labels) for split in splits))
