"""What a run writes down: its run.json, and the note in its model that ties the two together.

All that is known of a folder's earlier formats is here. Format 1 guessed the range of each file's pixels. Formats 1
and 2 took other rows from a table, parted near copies, and noted less in the model. A run keeps what it began with.
"""

import json
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import torch

from divlib import user_code
from divlib.datasets import RELEASED, Dataset, Reading, hold_out
from divlib.datasets.ranges import check_reading
from divlib.datasets.shapes import Shape, check_shape
from divlib.files import atomic, parse_stored
from divlib.models import Ensemble
from divlib.spec import Spec
from divlib.spec.images import load_images

FORMAT = 3


class Seen(msgspec.Struct, frozen=True):
    """The images that the model learns from: their shape, their classes, and a fingerprint of each split."""

    shape: Shape
    classes: Annotated[tuple[str, ...], msgspec.Meta(min_length=2)]
    train: str
    validation: str

    def __post_init__(self) -> None:
        check_shape(self.shape)


class Loading(NamedTuple):
    """How a run opens its data and its model. `legacy` holds for one that was begun in an earlier format."""

    group: str | None = None
    reading: Reading | None = None
    legacy: bool = False

    def again(self, group: str | None) -> "Loading":
        """For a command that goes on with the run. The images settle their range anew, unless it is never settled."""
        group = group or self.group
        return Loading(group, RELEASED if self.reading == RELEASED and not group else None, self.legacy)

    def data(self, source: str, **options: Any) -> Dataset:
        """The data, with a validation split held out if it has none. `options` are those of `load_images`."""
        data = load_images(source, **self._asdict(), **options)
        if len(data.test) < 2:
            raise ValueError(f"{source} has too few images: it leaves {len(data.test)} to test on")
        if data.validation is not None:
            return data
        share = 0.1 if len(data.train) >= 1000 else 0.2
        train, validation = hold_out(data.train, share, data.reading, legacy=self.legacy)
        return replace(data, train=train, validation=validation)

    def notes_for(self, origin: "Origin") -> tuple["Origin | None", ...]:
        """What the model of a run with that origin may hold."""
        return (origin, msgspec.structs.replace(origin, run=None), None) if self.legacy else (origin,)

    def warn_if_edited(self, folder: Path, backbone: str, trained_on: str) -> None:
        """Of the user's own network. A later model holds its outputs, by which `load` refuses another."""
        if self.legacy and user_code.as_stored(backbone, trained_on) != trained_on:
            warnings.warn(f"{folder} was trained on {trained_on}, not on {backbone}", stacklevel=2)


class _Run(msgspec.Struct, omit_defaults=True):
    """The defaults are what format 1 means."""

    format: int
    spec: dict[str, Any]
    seen: Seen
    group: str | None = None
    reading: Reading = RELEASED
    legacy: bool = False

    def __post_init__(self) -> None:
        Spec.stored(self.spec)
        check_reading(self.reading)


def read_run(path: Path) -> tuple[Spec, Seen, Loading]:
    run = parse_stored(path.read_bytes(), _Run, path, "run", FORMAT)
    return Spec.stored(run.spec), run.seen, Loading(run.group, run.reading, run.legacy or run.format < 3)


def write_run(path: Path, spec: Spec, seen: Seen, loading: Loading) -> None:
    run = _Run(FORMAT, spec.fields(), seen, loading.group, loading.reading or {}, loading.legacy)
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(msgspec.to_builtins(run, enc_hook=str), indent=1) + "\n", encoding="utf-8")


class Origin(msgspec.Struct, frozen=True):
    """The run that a model came from, and how it read pixels. It travels with the model, as JSON among its tensors.

    `run` is the id of the whole spec, which the models of divlib 0.1.0 lack.
    """

    train: str
    seed: int
    regularizer: str
    reading: Reading
    run: str | None = None
    format: int = 1

    def __post_init__(self) -> None:
        check_reading(self.reading)

    def attach_to(self, model: Ensemble) -> None:
        model.calibration["origin"] = torch.tensor(list(msgspec.json.encode(self)), dtype=torch.uint8)

    @classmethod
    def of(cls, model: Ensemble, path: Path) -> "Origin | None":
        text = model.calibration.get("origin")
        return None if text is None else parse_stored(bytes(text.byte().flatten().tolist()), cls, path, "model", 1)
