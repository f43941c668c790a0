"""From a spec to its record."""

import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from divlib.datasets import load_official_corruption
from divlib.files import atomic
from divlib.models import Ensemble, load, save
from divlib.spec import Spec, import_user_code
from divlib.spec.building import build_ensemble, own_network
from divlib.study.images import FOLDER, Images
from divlib.study.records import FORMAT, TABLES, Record, Store
from divlib.study.running.environment import environment
from divlib.study.running.scoring import curve_scores, tables
from divlib.training import Diverged, Speed, fit
from divlib.training.checkpoint import data_of, header_of, lighten
from divlib.training.speed import no_subnormals, one_thread
from divlib.user_code import is_own

type Progress = Callable[[str, int, int], object]  # the stage, the steps done, the steps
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
    speed = (speed or Speed()).resolved(spec.has_our_network and spec.recipe.is_builtin)
    path = store.own(spec)
    own = replace(store, fresh=True)
    store.folder.mkdir(parents=True, exist_ok=True)
    with FileLock(store.folder / f".{spec.id}.lock", timeout=-1 if wait else 0), one_thread(), no_subnormals():
        for leftover in store.folder.glob(f".{spec.id}.*.part"):
            leftover.unlink()
        if reevaluate:
            _score_again(spec, spec, store, speed, progress).write(path)
        elif not own.get(spec):
            store.set_aside(spec)
            if alike := _trained_alike(spec, own):
                record = _score_again(spec, alike, own, speed, progress)
                _copy(own.own(alike, ".safetensors"), own.own(spec, ".safetensors"))
            else:
                record = _train(spec, store, speed, shared, progress)
            record.write(path)
        for suffix in (".checkpoint", ".light"):
            store.own(spec, suffix).unlink(missing_ok=True)
    return Record.read(path)


def _copy(source: Path, target: Path) -> None:
    with atomic(target) as scratch:
        shutil.copyfile(source, scratch)


def _train(spec: Spec, store: Store, speed: Speed, shared: bool, progress: Progress) -> Record:
    checkpoint = store.own(spec, ".checkpoint")
    lights = store.light_checkpoints(spec)
    if lights and not checkpoint.exists():
        _copy(max(lights, key=lambda path: header_of(path).position.step), checkpoint)
    images = Images.of(spec, data_of(checkpoint))
    data, ood, pool = images
    if spec.corruptions == "official" and spec.shift != "none":
        load_official_corruption(spec.dataset, "fog", 1)  # a missing file should stop the run now, not after training
    model = build_ensemble(spec, len(data.classes), data.shape, checkpoint)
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
            curve = pd.DataFrame(error.curve)

    content = {
        "format": FORMAT,
        "id": spec.id,
        "status": status,
        "spec": spec.fields(),
        "data": images.identity(),
        "shape": data.shape,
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


def _trained_alike(spec: Spec, own: Store) -> Spec | None:
    """One of the user's runs that differs in its `ood` alone, so that its weights can serve."""
    chosen = dict.fromkeys(record.spec.ood for record in own.all()) if spec.ood else {}
    others = [spec.replace(ood=ood) for ood in chosen if ood != spec.dataset]
    return next((other for other in others if own.get(other) and own.scorable(other)), None)


def _score_again(spec: Spec, trained: Spec, store: Store, speed: Speed, progress: Progress) -> Record:
    """The record of `spec`, from the record and the weights of `trained`."""
    scorable = store.scorable(trained)
    if not scorable:
        raise ValueError(f"{spec} has no record with its weights")
    record, weights = scorable
    before = Record.read(record).content
    images = Images.of(spec, before["data"]["train"]["fingerprint"])
    now = images.identity()
    same_sets = now.keys() & before["data"].keys() - ({FOLDER} if spec.ood != trained.ood else set())
    changed = [name for name in now if name in same_sets and before["data"][name] != now[name]]
    if changed:
        raise ValueError(f"the images of {spec.dataset} ({', '.join(changed)}) have changed since the run {trained.id}")
    network = own_network(spec, len(images.data.classes), images.data.shape) if is_own(spec.network) else None
    model = load(weights, network)
    scores = tables(spec, model.to(speed.device), images.data, images.ood, partial(progress, "scoring"))
    names = {"id": spec.id, "spec": before["spec"] | {"ood": spec.ood}}
    return Record(before | names | scores | {"data": now, "reevaluated": environment(speed)})
