"""From a spec to its record."""

import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import pandas as pd
from filelock import FileLock
from torch import Tensor

from divlib.datasets import BUILTIN, Dataset, fingerprint, load_official_corruption, load_unlabelled
from divlib.files import atomic
from divlib.models import Ensemble, load, save
from divlib.spec import Spec, import_user_code
from divlib.study.records import FORMAT, TABLES, Record, Store
from divlib.study.records.identity import identity, labelled_images
from divlib.study.running.environment import environment
from divlib.study.running.scoring import curve_scores, is_our_network, tables
from divlib.training import Diverged, Speed, fit
from divlib.training.checkpoint import data_of, header_of, lighten
from divlib.training.speed import no_subnormals, one_thread

Progress: TypeAlias = Callable[[str, int, int], object]  # the stage, the steps done, the steps
_COSTS = ["steps", "seconds", "cpu_seconds"]


def run(
    spec: Spec,
    store: Store,
    speed: Speed | None = None,
    *,
    reevaluate: bool = False,
    wait: bool = True,
    shared: bool = False,
    progress: Progress = lambda stage, done, total: None,
) -> Record:
    """Train and score `spec`, from its checkpoint if it has one, unless the store's own folder has its record.

    A lock keeps two processes off one run; without `wait`, a held lock raises `filelock.Timeout`. With `reevaluate`,
    kept or shipped weights are scored again. `shared` notes in the record that other runs used its GPU meanwhile.
    """
    store.check_writable()
    spec = Spec.of(**import_user_code(spec.fields()))  # a worker gets the user's functions by name, and imports them
    speed = (speed or Speed()).resolved(spec.is_ours)
    path = store.own(spec)
    store.folder.mkdir(parents=True, exist_ok=True)
    with FileLock(store.folder / f".{spec.id}.lock", timeout=-1 if wait else 0), one_thread(), no_subnormals():
        for leftover in store.folder.glob(f".{spec.id}.*.part"):
            leftover.unlink()
        if reevaluate:
            _score_again(spec, store, speed, progress).write(path)
        elif not replace(store, fresh=True).get(spec):
            store.set_aside(spec)
            _train(spec, store, speed, shared, progress).write(path)
        for suffix in (".checkpoint", ".light"):
            store.own(spec, suffix).unlink(missing_ok=True)
    return Record.read(path)


def load_data(spec: Spec, trained_on: str | int | None = None) -> tuple[Dataset, dict[str, Tensor], Tensor | None]:
    """The data set, its OOD sets, and the pool of noise images if the recipe draws from one."""
    data = labelled_images(spec, trained_on)
    if spec.dataset == "digits":
        names = ["photos"]
    elif spec.dataset in BUILTIN:
        names = [name for name in ("tinyimagenet", "svhn") if name != spec.dataset]
    else:
        names = []
    ood = {name: load_unlabelled(name, data.shape, subset=spec.subset) for name in names}
    if "tinyimagenet" in ood and is_our_network(spec):
        ood["tinyimagenet64"] = load_unlabelled("tinyimagenet", (data.shape[0], 64, 64), subset=spec.subset)
    return data, ood, spec.noise_pool(data.shape)


def _train(spec: Spec, store: Store, speed: Speed, shared: bool, progress: Progress) -> Record:
    checkpoint = store.own(spec, ".checkpoint")
    lights = store.light_checkpoints(spec)
    if lights and not checkpoint.exists():
        furthest = max(lights, key=lambda path: header_of(path).position.step)
        with atomic(checkpoint) as scratch:
            shutil.copyfile(furthest, scratch)
    data, ood, pool = load_data(spec, data_of(checkpoint))
    if spec.corruptions == "official" and spec.shift != "none":
        load_official_corruption(spec.dataset, "fog", 1)  # a missing file should stop the run now, not after training
    model = spec.build(len(data.classes), data.shape, checkpoint)
    model.classes = data.classes
    curve = pd.DataFrame()
    scoring_seconds = 0.0
    scores: dict[str, Any] = {name: {} for name in TABLES}

    def keep_light_copy(row: dict[str, float]) -> None:
        if checkpoint.exists():
            lighten(checkpoint, store.own(spec, ".light"))

    try:
        curve = fit(
            model,
            data.train,
            spec.recipe,
            checkpoint=checkpoint,
            noise=pool,
            speed=speed,
            progress=partial(progress, "training"),
            on_epoch=keep_light_copy,
            measure=partial(curve_scores, spec, model, data),
        )
        save(model, store.own(spec, ".safetensors"))
        start = time.perf_counter()
        scores = tables(spec, model, data, ood, partial(progress, "scoring"))
        scoring_seconds = time.perf_counter() - start
        status = "finished"
    except Diverged as error:
        status = "diverged"
        if curve.empty:
            curve = error.curve

    content = {
        "format": FORMAT,
        "id": spec.id,
        "status": status,
        "spec": spec.fields(),
        "data": _identify(data, ood, pool),
        **scores,
        "curve": curve.drop(columns=_COSTS, errors="ignore").to_dict("list"),
        "cost": _cost(model, curve, scoring_seconds),
        "restarts": header_of(checkpoint).position.restarts if checkpoint.exists() else [],
        "environment": environment(speed, shared),
    }
    return Record(content)


def _cost(model: Ensemble, curve: pd.DataFrame, scoring_seconds: float) -> dict[str, float | None]:
    steps, seconds, cpu_seconds = map(float, curve.reindex(columns=_COSTS).sum())
    return {
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "seconds_per_step": seconds / steps if steps else None,
        "cpu_seconds_per_step": cpu_seconds / steps if steps else None,
        "training_seconds": seconds,
        "training_cpu_seconds": cpu_seconds,
        "wall_seconds": seconds + scoring_seconds,
    }


def _score_again(spec: Spec, store: Store, speed: Speed, progress: Progress) -> Record:
    scorable = store.scorable(spec)
    if not scorable:
        raise ValueError(f"{spec} has no record with its weights")
    record, weights = scorable
    before = Record.read(record).content
    data, ood, pool = load_data(spec, before["data"]["train"]["fingerprint"])
    images = _identify(data, ood, pool)
    changed = [name for name in images if name in before["data"] and before["data"][name] != images[name]]
    if changed:
        raise ValueError(f"the images of {spec.dataset} ({', '.join(changed)}) have changed since the run {spec.id}")
    model = load(weights, spec.own_network(len(data.classes), data.shape))
    scores = tables(spec, model.to(speed.device), data, ood, partial(progress, "scoring"))
    return Record(before | scores | {"data": images, "reevaluated": environment(speed)})


def _identify(data: Dataset, ood: dict[str, Tensor], pool: Tensor | None) -> dict[str, Any]:
    unlabelled = ood if pool is None else ood | {"noise": pool}
    return identity(data) | {name: {"size": len(x), "fingerprint": fingerprint(x)} for name, x in unlabelled.items()}
