"""`divlib train`: plan a run, claim its folder, build the ensemble and train it."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from divlib.datasets import DATASETS, Dataset
from divlib.evaluation import calibrate
from divlib.files import atomic
from divlib.models import ENSEMBLES, Ensemble, save
from divlib.project.defaults import loading_options, spec_for, with_network
from divlib.project.features import remember_features
from divlib.project.folder import CHECKPOINT, CURVE, MODEL, RUN, Project, placeless, seen_in
from divlib.project.run_file import Loading, write_run
from divlib.spec import Spec, import_user_code
from divlib.spec.building import build_ensemble
from divlib.spec.images import noise_pool
from divlib.training import Speed, fit
from divlib.training.checks import check_feasible
from divlib.training.recipe import going_on


def plan(source: str, folder: Path, settings: dict[str, Any], group: str | None = None) -> tuple[Project, Dataset]:
    """Load the data and settle the spec. Nothing is written yet."""
    settings = import_user_code(settings)
    if "dataset" in settings:
        raise ValueError("give the data as the command's argument, not as dataset=...")
    if settings.keys() & {"ood", "held_out"} or settings.get("architecture", "tree") not in ENSEMBLES:
        raise ValueError("ood, held_out and an architecture of your own are for `divlib reproduce` alone")
    _check_paths(source, folder)
    begun = Project.open(folder) if (folder / RUN).exists() and _work_in(folder) else None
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
    return Project(folder, spec, seen_in(data), loading._replace(reading=data.reading)), data


@contextmanager
def claimed(project: Project) -> Iterator[None]:
    """Hold the folder for this run, unless it has another's work in it."""
    project.folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(project.folder / ".lock", timeout=0).acquire()
    except Timeout:
        raise ValueError(f"another process is training in {project.folder}") from None
    with lock:
        _check_same_run(project)
        for leftover in project.folder.glob(".*.safetensors.*.part"):
            leftover.unlink()
        write_run(project.folder / RUN, project.spec, project.seen, project.loading)
        yield


def build(
    project: Project, data: Dataset, speed: Speed, progress: Callable[[int, int], object] | None = None
) -> Ensemble:
    """The ensemble to `train`. `progress` follows a frozen trunk's one pass over the images."""
    model = build_ensemble(project.spec, len(data.classes), project.shape, project.folder / CHECKPOINT)
    images = [split.images for split in (data.train, data.validation) if split]
    remember_features(model.to(speed.device), images, progress)
    return model


def train(
    project: Project,
    model: Ensemble,
    data: Dataset,
    speed: Speed,
    progress: Callable[[int, int], object] | None = None,
    on_epoch: Callable[[dict[str, float]], object] | None = None,
) -> Ensemble:
    """Train, from the checkpoint if there is one, and calibrate on the validation images."""
    checkpoint = project.folder / CHECKPOINT
    curve = fit(
        model,
        data.train,
        project.spec.recipe,
        checkpoint=checkpoint,
        noise=noise_pool(project.spec, data),
        speed=speed,
        progress=progress,
        validation=data.validation,
        on_epoch=on_epoch,
    )
    model.classes = data.classes
    project.origin.attach_to(calibrate(model, data.validation))
    with atomic(project.folder / CURVE) as scratch:
        curve.to_csv(scratch, index=False)
    save(model, project.folder / MODEL)
    checkpoint.unlink()
    return model


def _check_same_run(project: Project) -> None:
    present = _work_in(project.folder)
    other = Project.open(project.folder) if (project.folder / RUN).exists() else None  # refuses another program's file
    if not present:
        return
    if other is None:
        raise ValueError(f"{project.folder} holds a {present[0]} that training would overwrite: choose another folder")
    ours = placeless(project.spec)
    theirs = placeless(other.spec)
    if project.loading.group != other.loading.group:
        cause = f"--group {other.loading.group}" if other.loading.group else "no --group"
    elif project.seen != other.seen:
        cause = "other data, or another size"
    elif ours.id != theirs.id:
        cause = ", ".join(f"{name}={x}" for name, x in theirs.fields().items() if x != ours.fields()[name])
    else:
        return
    raise ValueError(f"{project.folder} holds a different run ({cause}): choose another folder, or delete it")


def _check_paths(source: str, folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file: give a folder to write the run into")
    if source not in DATASETS and folder.resolve().is_relative_to(Path(source).expanduser().resolve()):
        raise ValueError(f"{folder} lies inside the data, where it would be taken for a class: choose another")
    if source in DATASETS and Path(source).is_dir():
        warnings.warn(f"{source} means the built-in data set; for the folder here, write ./{source}", stacklevel=2)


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
