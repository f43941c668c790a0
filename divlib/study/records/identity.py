"""Which images a run was made from."""

import hashlib
from pathlib import Path
from typing import Any

from divlib.datasets import BUILTIN, RELEASED, Dataset, fingerprint, load_dataset
from divlib.datasets.splits import content_digests
from divlib.files import data_folder
from divlib.spec import Spec, load_images


def source_of(spec: Spec) -> Path | None:
    """Where a spec's images lie, unless they are a built-in set."""
    if spec.dataset in BUILTIN:
        return None
    return data_folder() / "imagenet" if spec.dataset == "imagenet" else Path(spec.dataset).expanduser()


def labelled_images(spec: Spec, trained_on: str | int | None = None) -> Dataset:
    """A spec's data set. Earlier releases split and read some files otherwise, and a run that one of them began
    keeps its way: `trained_on` is the fingerprint that it began with."""
    source = source_of(spec)
    if source is None:
        return load_dataset(spec.dataset, subset=spec.subset)
    today = load_images(source, spec.backbone, size=spec.size)
    if trained_on in (None, fingerprint(today.train.images, today.train.labels)):
        return today
    for reading in (None, RELEASED):
        data = load_images(source, spec.backbone, size=spec.size, reading=reading, legacy=True)
        if trained_on == fingerprint(data.train.images, data.train.labels):
            return data
    return today


def identity(data: Dataset) -> dict[str, Any]:
    """Sizes and fingerprints. Scores do not depend on the test images' order, so neither does their fingerprint."""
    train, test = data.train, data.test
    content = sorted(zip(content_digests(test.images), test.labels.tolist(), strict=True))
    return {
        "train": {"size": len(train), "fingerprint": fingerprint(train.images, train.labels)},
        "test": {"size": len(test), "fingerprint": hashlib.sha256(repr(content).encode()).hexdigest()[:16]},
    }
