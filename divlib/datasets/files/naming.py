"""The names that people give to splits and classes."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from divlib.datasets.errors import warn

_SPLITS = {
    "train": "train|training|trn",
    "validation": "val|valid|validate|validation|dev",
    "test": "test|testing|tst|eval|evaluation|holdout",
}
_MISSING = r"#(N/[AD]|NV|NA|[A-ZÜ¡¿/0_]{3,}[!?])|Err:\d+|<?NA>?|N/A|n/a|-?(NaN|nan)|NULL|null|\\N"


def squeezed(name: str) -> str:
    """A name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name).casefold()


def matches(pattern: str, name: str) -> bool:
    """Whether the whole name fits the pattern, once it is `squeezed`."""
    return bool(re.fullmatch(pattern, squeezed(name)))


def split_named(name: str) -> str | None:
    """The split that a usual spelling such as "Training_Set" means: "train", "validation", "test", or None."""
    for split, spellings in _SPLITS.items():
        if matches(f"({spellings})(set|data|images?|imgs?|split)?", name):
            return split
    return None


def class_name(text: str) -> str:
    """One spelling for names that look the same: macOS stores accents apart from their letters."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", unicodedata.normalize("NFC", text)).split())


def group_name(text: str) -> str:
    """One spelling for ids that differ only in case or width, or as pandas writes 3 as 3.0."""
    return re.sub(r"^(\d+)\.0+$", r"\1", unicodedata.normalize("NFKC", text).casefold())


def is_missing(text: str) -> bool:
    """Whether this is what a spreadsheet, R, pandas or a database writes where it has no value."""
    return bool(re.fullmatch(_MISSING, text))


def quoted_list(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:10])) + (f" and {len(names) - 10:,} more" if len(names) > 10 else "")


def find_classes(source: Path, labels: Sequence[str], splits: Sequence[str]) -> tuple[str, ...]:
    """The classes of all splits, in numerical order if all are whole numbers, and else in the order of their text."""
    classes = sorted(set(labels))
    if all(re.fullmatch(r"-?\d+", name) for name in classes):
        classes.sort(key=int)
    trained = {label for label, split in zip(labels, splits, strict=True) if split == "train"}
    if not trained:
        raise ValueError(f"{source} holds no training images")
    if len(trained) == 1:
        raise ValueError(f"{source} has only one class to train on, {trained.pop()!r}; a classifier needs two or more")
    if untrained := [name for name in classes if name not in trained]:
        warn(f"{source} has no training image of {quoted_list(untrained)}")
    spellings: dict[str, str] = {}
    for name in classes:
        other = spellings.setdefault(group_name(name), name)
        if other != name:
            warn(f"{source} has both {other!r} and {name!r}, which count as two classes")
    return tuple(classes)
