"""Class names that come with images, and how their labels become a model's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.utils import data

from divlib.datasets.errors import warn
from divlib.datasets.files.naming import class_name, quoted_list
from divlib.datasets.splits import Split


def names_of(source: Any) -> tuple[str, ...]:
    """What the labels of a Split or of a Dataset such as `ImageFolder` mean; empty if it does not say."""
    if isinstance(source, Split):
        return source.classes
    if isinstance(source, data.DataLoader | data.Subset):
        return names_of(source.dataset)
    if isinstance(source, data.ConcatDataset):
        first, *others = map(names_of, source.datasets)
        return first if all(other == first for other in others) else ()
    numbers = getattr(source, "class_to_idx", {})
    if getattr(source, "target_transform", None) or set(numbers.values()) != set(range(len(numbers))):
        return ()
    return tuple(class_name(str(name)) for name in sorted(numbers, key=numbers.__getitem__))


def renumbering(names: Sequence[str], classes: Sequence[object] | None) -> dict[int, int]:
    """For each label whose name has another number among a model's `classes`, that number.

    Names that the model does not know leave their labels as they are, unless others show that the orders differ.
    """
    known = [class_name(str(name)) for name in classes or ()]
    places = {name: place for place, name in enumerate(known)}
    moves = {label: places[name] for label, name in enumerate(names) if places.get(name, label) != label}
    unknown = [name for name in names if name not in places]
    stand_ins = known == [str(number) for number in range(len(known))]  # as `calibrate` gives, or none at all
    if unknown and (moves or not stand_ins):
        lacking = f"the data has classes that the model lacks: {quoted_list(unknown)}; it knows {quoted_list(known)}"
        if moves:
            raise ValueError(f"{lacking}. Give the data or model.classes the other's names")
        warn(f"{lacking}. They are matched by their numbers")
    if moves and stand_ins:
        warn(
            f"the data's classes ({quoted_list(names)}) are matched by name to the model's, which count up from '0'; "
            "if the model was trained in the data's order, set model.classes to that"
        )
    return moves


def renumbered(split: Split, moves: dict[int, int]) -> Split:
    if not moves:
        return split
    labels = [moves.get(label, label) for label in split.labels.tolist()]
    return replace(split, labels=torch.tensor(labels, device=split.labels.device))


def names_after(source: Any, classes: Sequence[str] | None, outputs: int) -> tuple[str, ...] | None:
    """A model keeps its `classes`. One that has none takes the source's, if those are as many as its outputs."""
    names = tuple(classes or names_of(source))
    return names if classes or len(names) == outputs else None
