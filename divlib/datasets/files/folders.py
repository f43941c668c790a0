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
    group: str = ""


def list_folder(root: Path, group: str | None, released: bool) -> list[LabelledFile]:
    """An image's group is the name of the subfolder of its class that it lies in, in whichever class or split."""
    if group not in (None, "folder"):
        raise ValueError(f"{root} is a folder, so it has no column {group!r}; the group 'folder' means its subfolders")
    splits = _split_folders(root, released) or {root: "train"}
    inside = {folder: _subfolders(folder, released) for folder in splits}
    class_folders = [one for folders in inside.values() for one in folders]
    files, searched = [], {one.resolve() for one in class_folders}
    for folder, split in splits.items():
        found = [
            LabelledFile(path, class_name(one.name), split, _subfolder(path, one) if group else "")
            for one in inside[folder]
            for path in images_under(one, searched, released)
        ]
        if not found:
            cause = "has no class folders" if any(images_under(folder)) else "holds no images"
            raise ValueError(f"{folder} {cause}; it needs one subfolder of images per class")
        files += found
    labels = {file.label for file in files}
    for folder in class_folders:
        if class_name(folder.name) not in labels:
            raise ValueError(f"the class folder {folder} holds no images; fill it or remove it")
    used = {*splits, *class_folders}
    for path in (path for folder in dict.fromkeys([root, *splits]) for path in entries(folder) if path not in used):
        if not _leads_up(path) and any(images_under(path)) if path.is_dir() else is_image(path):
            warnings.warn(f"{path} is left out: it is in no class folder of a split", stacklevel=2)
    return files


def _split_folders(root: Path, released: bool) -> dict[Path, str]:
    """Empty unless the subfolders are splits: beside "bus" and "car", a folder of images called "train" is a class."""
    folders = _subfolders(root, released)
    named = {folder: split for folder in folders if (split := split_named(folder.name))}
    return named if len(named) == len(folders) or any(_subfolders(one, released) for one in named) else {}


def _subfolders(folder: Path, released: bool) -> list[Path]:
    return [path for path in entries(folder) if path.is_dir() and (released or not _leads_up(path))]


def _leads_up(folder: Path) -> bool:
    return folder.is_symlink() and folder.parent.resolve().is_relative_to(folder.resolve())


def _subfolder(file: Path, class_folder: Path) -> str:
    first, *rest = file.relative_to(class_folder).parts
    return class_name(first) if rest else ""
