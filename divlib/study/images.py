"""The images that a run is made from, and what identifies them."""

import hashlib
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from divlib.datasets import BUILTIN, Dataset, fingerprint, hold_out, load_dataset
from divlib.datasets.earlier import WAYS_TO_LOAD
from divlib.datasets.splits import content_digests
from divlib.files import data_folder
from divlib.spec import Spec
from divlib.spec.images import UNLABELLED, load_images, noise_pool, pool_source, unlabelled_images

HELD_OUT_SHARE = 0.2
FOLDER = "folder"  # what a record calls the OOD set that a path gives


class Extent(NamedTuple):
    """How many training images there are, and their shorter side."""

    images: int
    side: int

    @classmethod
    def of(cls, spec: Spec) -> "Extent":
        data = labelled_images(spec)
        return cls(len(data.train), min(data.shape[1:]))


class Images(NamedTuple):
    """The data set, its OOD sets, and the pool of noise images if the recipe draws from one."""

    data: Dataset
    ood: dict[str, Tensor]
    pool: Tensor | None

    @classmethod
    def of(cls, spec: Spec, trained_on: str | int | None = None) -> "Images":
        data = labelled_images(spec, trained_on)
        split = "train" if spec.held_out else "test"
        sources = _ood_sources(spec)
        ood = {}
        for source in sources:
            name = source if source in UNLABELLED else FOLDER
            ood[name] = unlabelled_images(source, data.shape, data.reading, spec.subset, split)
        if "tinyimagenet" in ood and spec.takes_any_size:
            ood["tinyimagenet64"] = unlabelled_images("tinyimagenet", (data.shape[0], 64, 64), None, spec.subset, split)
        pool = noise_pool(spec, data, next(iter(ood.values()), None))
        if pool_source(spec) in sources[:1]:
            warnings.warn(
                f"the noise images and the OOD images are two parts of {sources[0]}, which flatters the OOD scores: "
                "choose other noise_images, or another ood",
                stacklevel=2,
            )
        return cls(data, ood, pool)

    def identity(self) -> dict[str, Any]:
        unlabelled = self.ood if self.pool is None else self.ood | {"noise": self.pool}
        return _identity(self.data) | {name: _size_and_fingerprint(images) for name, images in unlabelled.items()}


def _ood_sources(spec: Spec) -> list[str]:
    """The chosen one first. A held-out run has no other, since those are the test sets of the tables."""
    usual = []
    if spec.dataset in BUILTIN and not spec.held_out:
        usual = ["photos"] if spec.dataset == "digits" else ["tinyimagenet", "svhn"]
    return [source for source in dict.fromkeys([spec.ood, *usual]) if source and source != spec.dataset]


def source_of(spec: Spec) -> Path | None:
    """Where a spec's images lie, unless they are a built-in set."""
    if spec.dataset in BUILTIN:
        return None
    return data_folder() / "imagenet" if spec.dataset == "imagenet" else Path(spec.dataset).expanduser()


def is_users(dataset: str) -> bool:
    return dataset not in (*BUILTIN, "imagenet")


def data_alone(spec: Spec) -> Spec:
    """A spec with the same `labelled_images`, and all else at its default."""
    kept = {name: getattr(spec, name) for name in ("dataset", "subset", "size", "max_side", "held_out")}
    return Spec(**kept, backbone=spec.network)


def labelled_images(spec: Spec, trained_on: str | int | None = None) -> Dataset:
    """A spec's data set. Earlier releases split and read some files otherwise, and a run that one of them began
    keeps its way: `trained_on` is the fingerprint that it began with."""

    def load(**options: Any) -> Dataset:
        if source is None:
            data = load_dataset(spec.dataset, subset=spec.subset)
        else:
            data = load_images(source, spec.network, size=spec.size, max_side=spec.max_side, **options)
        return without_test_images(data) if spec.held_out else data

    source = source_of(spec)
    for options in WAYS_TO_LOAD if source and trained_on else ():
        with suppress(ValueError):  # one release may refuse what another read
            data = load(**options)
            if trained_on == fingerprint(data.train.images, data.train.labels):
                return data
    return load()


def without_test_images(data: Dataset) -> Dataset:
    """The validation images take their place, or else a share of the training images."""
    if data.validation is None:
        train, held = hold_out(data.train, HELD_OUT_SHARE, data.reading)
        return replace(data, train=train, test=held)
    return replace(data, test=data.validation, validation=None)


def identity_of_paths(spec: Spec, trained_on: str) -> dict[str, Any]:
    """The part of `Images.identity` that comes from those of the user's paths that are there."""
    source = source_of(spec)
    if source and not source.exists():
        return {}
    data = labelled_images(spec, trained_on) if source else None
    shape, reading = (data.shape, data.reading) if data else (BUILTIN[spec.dataset].shape, {})
    found = _identity(data) if data else {}
    for name, path in {FOLDER: spec.ood, "noise": spec.noise_images}.items():
        if path and path not in UNLABELLED and Path(path).expanduser().exists():
            found[name] = _size_and_fingerprint(unlabelled_images(path, shape, reading, spec.subset, "train"))
    return found


def _identity(data: Dataset) -> dict[str, Any]:
    """Scores do not depend on the test images' order, so neither does their fingerprint."""
    content = sorted(zip(content_digests(data.test.images), data.test.labels.tolist(), strict=True))
    return {
        "train": _size_and_fingerprint(data.train.images, data.train.labels),
        "test": {"size": len(data.test), "fingerprint": hashlib.sha256(repr(content).encode()).hexdigest()[:16]},
    }


def _size_and_fingerprint(*tensors: Tensor) -> dict[str, Any]:
    return {"size": len(tensors[0]), "fingerprint": fingerprint(*tensors)}
