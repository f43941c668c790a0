"""Which images a run was made from."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from divlib.datasets import BUILTIN, Dataset, fingerprint, load_dataset
from divlib.datasets.earlier import WAYS_TO_LOAD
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
    for options in WAYS_TO_LOAD if trained_on else ():
        with suppress(ValueError):  # one release may refuse what another read
            data = load_images(source, spec.backbone, size=spec.size, **options)
            if trained_on == fingerprint(data.train.images, data.train.labels):
                return data
    return load_images(source, spec.backbone, size=spec.size)


def identity(data: Dataset) -> dict[str, Any]:
    """Sizes and fingerprints. Scores do not depend on the test images' order, so neither does their fingerprint."""
    train = data.train
    test = data.test
    content = sorted(zip(content_digests(test.images), test.labels.tolist(), strict=True))
    return {
        "train": {"size": len(train), "fingerprint": fingerprint(train.images, train.labels)},
        "test": {"size": len(test), "fingerprint": hashlib.sha256(repr(content).encode()).hexdigest()[:16]},
    }
