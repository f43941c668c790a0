"""An .npz file of images and labels under any of their usual keys."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from divlib.datasets import cache
from divlib.datasets.arrays import channels_first
from divlib.datasets.errors import errors_naming, regular_file
from divlib.datasets.files.naming import class_name, matches, split_named, squeezed

_ROLES = {"images": "x|images?|imgs?|data|inputs?|features|arr0", "labels": "y|labels?|targets?|arr1"}
_CLASS_NAMES = "classes|(class|label|target)names"


class Part(NamedTuple):
    images: np.ndarray  # as stored
    labels: list[str]
    groups: list[str]


def read_npz(path: Path, group: str | None) -> dict[str, Part]:
    """Each split that the file has. `group` is a key, which takes a split's name as the others do."""
    splits = {}
    with errors_naming(path), zipfile.ZipFile(regular_file(path)) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist()]
        names = next((_array(archive, key) for key in keys if matches(_CLASS_NAMES, key)), None)
        for split, found in _pair_up(keys, group).items():
            images = _array(archive, found["images"])
            count = len(channels_first(images))
            labels = _label_names(_array(archive, found["labels"]), names)
            groups = [""] * count if group is None else _label_names(_array(archive, found["groups"]), None)
            for role, values in (("labels", labels), ("groups", groups)):
                if len(values) != count:
                    raise ValueError(
                        f"{found['images']!r} has {count:,} images, but {found[role]!r} {len(values):,} {role}"
                    )
            splits[split] = Part(images, labels, groups)
    return splits


def _pair_up(keys: list[str], group: str | None) -> dict[str, dict[str, str]]:
    """For each split, the keys of its images, its labels and, if asked for, its groups."""
    pairs: dict[str, dict[str, str]] = {}
    roles = _ROLES | ({} if group is None else {"groups": squeezed(group)})
    for key in keys:
        for role, words in roles.items():
            match = re.fullmatch(f"(?:{words})(.*)|(.*?)(?:{words})", squeezed(key))
            split = split_named(match[1] or match[2] or "train") if match else None
            if not split:
                continue
            other = pairs.setdefault(split, {}).setdefault(role, key)
            if other != key:
                raise ValueError(f"both {other!r} and {key!r} could be the {split} {role}")
    if not pairs or any(_ROLES.keys() - found.keys() for found in pairs.values()):
        raise ValueError(f"it needs the keys images and labels, or x_train, y_train, x_test and y_test, but has {keys}")
    if any(len(found) < len(roles) for found in pairs.values()):
        raise ValueError(f"it needs a key {group!r} for each split to group the images by, but has {keys}")
    return pairs


def _array(archive: zipfile.ZipFile, key: str) -> np.ndarray:
    """A large array is unpacked to disk and mapped."""
    member = archive.getinfo(f"{key}.npy")

    def pieces() -> Iterator[bytes]:
        with archive.open(member) as file:
            yield from iter(lambda: file.read(2**24), b"")

    if member.file_size > cache.MEMORY_LIMIT:
        entry = f"{cache.files_key([Path(str(archive.filename))])} {key}"
        return np.load(cache.cached_file(entry, pieces(), member.file_size, room=member.file_size), mmap_mode="r")
    with archive.open(member) as file:
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except ValueError as error:
            if "pickle" in str(error):
                raise ValueError(f"{key!r} holds pickled objects; save plain numbers, or text as astype(str)") from None
            raise


def _label_names(labels: np.ndarray, names: np.ndarray | None) -> list[str]:
    if labels.ndim == 2 and labels.shape[1] > 1 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    if not labels.ndim or labels.size != len(labels):
        raise ValueError(f"the labels have shape {labels.shape}; each image needs one label, or one one-hot row")
    labels = labels.ravel()
    if labels.dtype.kind == "f":
        odd = labels[~np.isfinite(labels) | (labels != labels.round())]
        if odd.size:
            raise ValueError(f"labels must be whole numbers or words, but one is {odd[0]}")
        labels = labels.astype(np.int64)
    if names is not None and names.dtype.kind in "US" and labels.dtype.kind in "iu":
        if labels.min() < 0 or labels.max() >= len(names):
            raise ValueError(
                f"the labels run from {labels.min()} to {labels.max()}, but {len(names)} classes are named"
            )
        labels = names[labels]
    return [class_name(label.decode() if isinstance(label, bytes) else str(label)) for label in labels.tolist()]
