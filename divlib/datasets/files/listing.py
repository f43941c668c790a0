"""What the readers of folders and of tables share: what is asked of them, and what they list."""

import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from divlib.datasets.errors import warn
from divlib.datasets.files.naming import is_missing
from divlib.datasets.images import Decoder
from divlib.datasets.ranges import Reading
from divlib.datasets.shapes import DEFAULT_MAX_SIDE


class Conventions(NamedTuple):
    """The steps of loading that have differed between releases."""

    name: str
    list_folder: Callable[[Path, "Request"], list["LabelledFile"]]
    list_table: Callable[[Path, "Request"], list["LabelledFile"]]
    knows_missing: bool  # whether a label or group such as "NA" is refused
    decode: Decoder
    # From the images' labels, `content_ranks` and `find_copies` to numbers that are equal for those that stay together.
    inseparable: Callable[[Tensor, Tensor, Tensor], Tensor]


class Request(NamedTuple):
    """`load_dataset`'s arguments, checked. `classes` are a trained model's, when the images are only to be scored."""

    conventions: Conventions
    size: tuple[int, int] | None = None
    channels: int | None = None
    max_side: int = DEFAULT_MAX_SIDE
    group: str | None = None
    reading: Reading | None = None
    classes: Sequence[str] = ()

    @property
    def wants_hints(self) -> bool:
        return self.group is None and not self.classes

    def marks_missing(self, text: str) -> bool:
        return self.conventions.knows_missing and is_missing(text) and text not in self.classes


class LabelledFile(NamedTuple):
    path: Path
    label: str
    split: str
    group: str = ""


def hint_at_groups(source: Path, files: Sequence[LabelledFile], candidates: dict[str, list[str]]) -> None:
    """Suggest the first candidate whose values, one for each file, repeat and do more than restate label and split."""
    for name, values in candidates.items():
        rows = [(value, file.label, file.split) for value, file in zip(values, files, strict=True) if value]
        count = len({value for value, *_ in rows})
        if 1 < count < len(rows) and len(set(rows)) > len({row[1:] for row in rows}):
            what = "subfolders" if name == "folder" else f"values of {name!r}"
            warn(
                f"{source} has {count:,} {what} for {len(rows):,} images. If those are patients or objects, scores "
                f"will look too good unless each stays in one split: pass group={name!r}, "
                f"or --group {shlex.quote(name)}"
            )
            return
