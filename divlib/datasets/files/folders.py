"""A folder with one subfolder per class, with or without train, validation and test folders above them."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path

from divlib.datasets.errors import warn
from divlib.datasets.files.listing import LabelledFile, Request, hint_at_groups
from divlib.datasets.files.naming import class_name, split_named
from divlib.datasets.files.search import entries, images_under, is_image

Search = Callable[[Path, Iterable[Path]], Iterator[Path]]  # as `images_under`
_BESIDE_A_SPLIT = r"(^|[\W_])(test.*|val|valid|validation|unlabell?ed|pred|predict(ion)?s?|extra)\d*($|[\W_])"


def list_folder(root: Path, request: Request) -> list[LabelledFile]:
    """An image's group is the name of the subfolder of its class that it lies in, in whichever class or split."""
    splits = _split_folders(root) or {root: "train"}
    inside = {folder: subfolders(folder) for folder in splits}
    for folder in _unlabelled(splits, inside):
        warn(f"{folder} is left out, since its images are not in folders of the training classes")
        del inside[folder]
    files = labelled_files(splits, inside, images_under)
    _warn_of_strays([root, *inside], {*splits, *chain(*inside.values())})
    if request.wants_hints:
        hint_at_groups(root, files, {"folder": [file.group for file in files]})
    return files


def labelled_files(splits: dict[Path, str], inside: dict[Path, list[Path]], search: Search) -> list[LabelledFile]:
    """The images in the class folders that are `inside` each split's folder."""
    class_folders = list(chain(*inside.values()))
    searched = {one.resolve() for one in class_folders}
    files = []
    for folder, folders in inside.items():
        found = [
            LabelledFile(path, class_name(one.name), splits[folder], _group_of(path, one))
            for one in folders
            for path in search(one, searched)
        ]
        if not found:
            cause = "has no class folders" if any(images_under(folder)) else "holds no images"
            raise ValueError(f"{folder} {cause}; it needs one subfolder of images per class")
        files += found
    labels = {file.label for file in files}
    for folder in class_folders:
        if class_name(folder.name) not in labels:
            raise ValueError(f"the class folder {folder} holds no images; fill it or remove it")
    return files


def named_as_splits(folders: list[Path]) -> dict[Path, str]:
    return {folder: split for folder in folders if (split := split_named(folder.name))}


def _split_folders(root: Path) -> dict[Path, str]:
    """Empty unless the subfolders are splits."""
    folders = subfolders(root)
    splits = named_as_splits(folders)
    if len(splits) == 1:
        (lone,) = splits
        others = [one for one in folders if one != lone and any(images_under(one))]
        return {} if _is_a_class(lone, others) else splits
    return splits if len(splits) == len(folders) or any(map(subfolders, splits)) else {}


def _is_a_class(folder: Path, others: list[Path]) -> bool:
    """Beside "bus" and "car", "train" is a class, even with subfolders. Beside "unlabelled", it is a split."""
    inner = {one.name for one in subfolders(folder)}
    if not inner or sum(map(is_image, entries(folder))) > len(inner):
        return True
    if not others or any(re.search(_BESIDE_A_SPLIT, one.name.lower()) for one in others):
        return False
    if len(others) > 1 or len(inner) == 1 or split_named(folder.name) != "train":
        return True
    theirs = {one.name for one in subfolders(others[0])}
    if theirs and theirs.isdisjoint(inner):
        return True
    raise ValueError(
        f"{folder} could be the training split, or a class beside {others[0].name!r}: "
        f"give that folder itself as the data, or else move both into a new folder named 'train'"
    )


def _unlabelled(splits: dict[Path, str], inside: dict[Path, list[Path]]) -> list[Path]:
    """The splits whose images lie loose, or all in one folder such as "unknown", as competitions ship them."""
    trained = {class_name(one.name) for folder, split in splits.items() if split == "train" for one in inside[folder]}
    return [
        folder
        for folder, split in splits.items()
        if trained and split != "train" and len(inside[folder]) < 2 and any(images_under(folder))
        if trained.isdisjoint(class_name(one.name) for one in inside[folder])
    ]


def _warn_of_strays(folders: list[Path], used: set[Path]) -> None:
    unused = (path for folder in dict.fromkeys(folders) for path in entries(folder) if path not in used)
    strays = list(filter(_is_or_holds_an_image, unused))
    if strays:
        more = f", nor are {len(strays) - 1:,} more files or folders" if len(strays) > 1 else ""
        warn(f"{strays[0]} is left out: it is not in a class folder of a split{more}")


def _is_or_holds_an_image(path: Path) -> bool:
    if path.is_dir():
        return not _leads_up(path) and any(images_under(path))
    return is_image(path)


def subfolders(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.is_dir() and not _leads_up(path)]


def _leads_up(folder: Path) -> bool:
    return folder.is_symlink() and folder.parent.resolve().is_relative_to(folder.resolve())


def _group_of(file: Path, class_folder: Path) -> str:
    first, *rest = file.relative_to(class_folder).parts
    return class_name(first) if rest else ""
