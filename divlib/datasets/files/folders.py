"""A folder with one subfolder per class, with or without train, validation and test folders above them."""

import warnings
from pathlib import Path
from typing import NamedTuple

from divlib.datasets.files.naming import class_name, split_named
from divlib.datasets.files.search import entries, images_under, is_image


class LabelledFile(NamedTuple):
    path: Path
    label: str
    split: str


def list_folder(root: Path) -> list[LabelledFile]:
    splits = _split_folders(root) or {root: "train"}
    files, class_folders = [], []
    for folder, split in splits.items():
        inside = _subfolders(folder)
        found = [LabelledFile(path, class_name(one.name), split) for one in inside for path in images_under(one)]
        if not found:
            cause = "has no class folders" if any(images_under(folder)) else "holds no images"
            raise ValueError(f"{folder} {cause}; it needs one subfolder of images per class")
        files += found
        class_folders += inside
    labels = {file.label for file in files}
    for folder in class_folders:
        if class_name(folder.name) not in labels:
            raise ValueError(f"the class folder {folder} holds no images; fill it or remove it")
    used = {*splits, *class_folders}
    for path in (path for folder in dict.fromkeys([root, *splits]) for path in entries(folder) if path not in used):
        if any(images_under(path)) if path.is_dir() else is_image(path):
            warnings.warn(f"{path} is left out: it is in no class folder of a split", stacklevel=2)
    return files


def _split_folders(root: Path) -> dict[Path, str]:
    """Empty unless the subfolders are splits: beside "bus" and "car", a folder of images called "train" is a class."""
    folders = _subfolders(root)
    named = {folder: split for folder in folders if (split := split_named(folder.name))}
    return named if len(named) == len(folders) or any(map(_subfolders, named)) else {}


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.is_dir()]
