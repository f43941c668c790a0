"""Which column of a table holds what. Where several could, none is picked."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from divlib.datasets.errors import warn
from divlib.datasets.files.naming import matches, quoted_list, split_named, squeezed
from divlib.datasets.files.search import names_an_image
from divlib.text import check_name

# Patterns for each column's heading; of columns that say the same, the earlier pattern wins.
HEADINGS = {
    "path": ("(image|img|file|full|relative|rel)?paths?", "(image|img)?file(name)?s?|fname", "(image|img)(name|id|s)?"),
    "label": ("labels?", "(class|label|category)(name|label)|class(es)?|category", "(class|label)id|targets?|y"),
    "split": ("split|subset|set|partition|phase|usage",),
}
_OTHER_LABEL = r"(label|class|category)(\d+|id)"
_GROUP = (
    "(patient|subject|participant|person|user|writer|animal|object|item|product|case|study|series|session|visit|exam"
    "|lesion|specimen|slide|video|clip|scene|track|group|individual)s?(name|code|key|no|nr|num|number)?|mrn|.*(?<!val)id"
)
_YES = {"1", "1.0", "true", "yes"}
_NO = {"0", "0.0", "false", "no", ""}
NEEDS_HEADINGS = "it needs a column of paths and a column of labels; head them 'path' and 'label'"


@dataclass(frozen=True, eq=False)
class Column:
    """`name` is empty in a table with no heading. `cells` are by line number."""

    name: str
    cells: dict[int, str]

    def is_headed(self, pattern: str) -> bool:
        return matches(pattern, self.name)

    @cached_property
    def values(self) -> set[str]:
        return set(self.cells.values())

    @cached_property
    def yes_lines(self) -> set[int] | None:
        """The lines that say yes, if this is a column of yes and no."""
        if any(self.values) and {value.lower() for value in self.values} <= _YES | _NO:
            return {line for line, cell in self.cells.items() if cell.lower() in _YES}
        return None

    def count_splits(self) -> Counter[str]:
        splits = {value: split for value in self.values if (split := split_named(value))}
        return Counter(splits[cell] for cell in self.cells.values() if cell in splits)

    def restates(self, other: "Column") -> bool:
        """Whether the two sort the rows alike, as a class's number and its name do."""
        pairs = set(zip(self.cells.values(), other.cells.values(), strict=True))
        return len(pairs) == len(self.values) == len(other.values)


def count_roles(cells: list[str]) -> int:
    """How much a row looks like a heading."""
    patterns = ("|".join([*HEADINGS["path"], "id"]), "|".join(HEADINGS["label"]), "|".join(HEADINGS["split"]))
    return sum(any(matches(pattern, cell) for cell in cells) for pattern in patterns)


def is_like_a_group(column: Column) -> bool:
    return column.is_headed(_GROUP)


def assign_roles(columns: list[Column], group: str | None) -> dict[str, Column]:
    """The columns of paths and labels, and of splits and groups if there are any."""
    roles: dict[str, Column] = {}
    has_heading = any(column.name for column in columns)

    def unused() -> list[Column]:
        return [one for one in columns if one not in roles.values() and (one.name or not has_heading)]

    groups = _groups(columns, group) if group else None
    if groups:
        roles["group"] = groups
    roles["path"] = _paths(columns, unused())
    labels = _headed(columns, "label")
    splits = _headed(columns, "split")
    if one_hot := _one_for_each_class(unused(), labels):
        roles["label"] = _from_one_hot(one_hot, [one for one in unused() if one not in one_hot + splits])
        columns = [one for one in columns if one not in one_hot]
        splits = _headed(columns, "split")
    elif labels:
        roles["label"] = _only(_rivals(labels, columns), "label", Column.restates)
    lacks_label = "label" not in roles
    if not lacks_label or len([one for one in unused() if one not in splits[:1]]) > 1:
        splits = _splits(unused(), splits, lacks_label)
    if splits:
        roles["split"] = splits[0]
    if lacks_label:
        roles["label"] = _remaining(unused(), "split" in roles)
    return roles


def _groups(columns: list[Column], group: str) -> Column | None:
    """None if the group is each image's folder."""
    headed = [one for one in columns if one.name]
    for column in headed:
        if squeezed(column.name) == squeezed(group):
            return column
    if group != "folder":
        if not headed:
            raise ValueError(f"it needs columns headed 'path', 'label' and {group!r}")
        check_name("column", group, [one.name for one in headed])
    return None


def _headed(columns: list[Column], role: str) -> list[Column]:
    return [column for pattern in HEADINGS[role] for column in columns if column.is_headed(pattern)]


def _paths(columns: list[Column], unused: list[Column]) -> Column:
    """By their heading, by their extensions, as ids, or as all that is left."""
    found = (
        _headed(columns, "path")[:1]
        or [one for one in columns if names_an_image(next(iter(one.cells.values())))]
        or [one for one in unused if one.is_headed("id")]
        or [one for one in unused if one not in _headed(columns, "label") + _headed(columns, "split")]
    )
    if len(found) != 1:
        raise ValueError(NEEDS_HEADINGS)
    return found[0]


def _rivals(labels: list[Column], columns: list[Column]) -> list[Column]:
    """Beside an x, a y is a coordinate."""
    found = [one for one in labels + [one for one in columns if one.is_headed(_OTHER_LABEL)] if any(one.values)]
    has_x = any(one.is_headed("x") for one in columns)
    return [one for one in dict.fromkeys(found) if not (has_x and one.is_headed("y"))] or labels[:1]


def _only(candidates: list[Column], role: str, agree: Callable[[Column, Column], bool]) -> Column:
    if not all(agree(candidates[0], other) for other in candidates[1:]):
        names = quoted_list([one.name for one in candidates])
        raise ValueError(f"the columns {names} could each be the {role}; head one {role!r}, and rename the rest")
    return candidates[0]


def _remaining(unused: list[Column], has_split: bool) -> Column:
    if len(unused) > 1 and all(one.name for one in unused):
        raise ValueError(
            f"the columns {quoted_list([one.name for one in unused])} could each be the label; head one 'label'"
        )
    if (has_split and not unused) or (len(unused) == 1 and all(map(split_named, unused[0].values))):
        raise ValueError("it has splits but no labels; add a column headed 'label'")
    if len(unused) != 1:
        raise ValueError(NEEDS_HEADINGS)
    return unused[0]


def _one_for_each_class(unused: list[Column], labels: list[Column]) -> list[Column]:
    """Columns of yes and no. A class may itself be named like a column of labels, as the letter y is."""
    flags = [one for one in unused if one.name and one.yes_lines is not None]
    if len(flags) < 2 or all(split_named(one.name) for one in flags):
        return []
    if not labels:
        return flags
    one_yes_a_line = sorted(line for one in flags for line in one.yes_lines or ()) == list(flags[0].cells)
    return flags if len(flags) > 2 and set(labels) <= set(flags) and one_yes_a_line else []


def _from_one_hot(flags: list[Column], others: list[Column]) -> Column:
    names = quoted_list([one.name for one in flags])
    labels = {}
    for line in flags[0].cells:
        classes = [one.name for one in flags if line in (one.yes_lines or ())]
        if len(classes) != 1:
            raise ValueError(
                f"line {line} marks {quoted_list(classes) or 'no class'} among the 0/1 columns {names}; "
                "each image needs exactly one 1 there, or else a column headed 'label'"
            )
        labels[line] = classes[0]
    for other in others:
        repeats = 1 < len(other.values) <= len(other.cells) / 2
        if repeats and all(other.values) and not is_like_a_group(other) and not _as_splits(other):
            raise ValueError(f"{other.name!r} or the columns {names} could be the label; head it 'label', or remove it")
    return Column("", labels)


def _splits(unused: list[Column], headed: list[Column], lacks_label: bool) -> list[Column]:
    """The best first: a column that is headed as the split and holds splits, then one that only holds them."""
    fitting = [one for one in headed if any(map(split_named, one.values))]
    found = list(filter(None, map(_as_splits, fitting or unused)))
    if found:
        return [_only(found, "split", _same_splits)]
    for one in unused:
        if one.yes_lines and _flagged_split(one) == "validation":
            warn(f"the column {one.name!r} is not used; if it marks validation images, give a column headed 'split'")
    uniform = [one for one in unused if lacks_label and all(map(split_named, one.values))]
    return fitting or headed or uniform[-1:] or list(filter(_is_half_understood, unused))


def _as_splits(column: Column) -> Column | None:
    """The column, if most of its cells name splits, and not all the same; or what a flag such as is_test says."""
    flagged = _flagged_split(column)
    if column.yes_lines and flagged in ("train", "test"):
        other = "test" if flagged == "train" else "train"
        return Column(column.name, {line: flagged if line in column.yes_lines else other for line in column.cells})
    counts = column.count_splits()
    return column if len(counts) > 1 and counts.total() > len(column.cells) / 2 else None


def _is_half_understood(column: Column) -> bool:
    """As "test" is beside "learn" or blanks. Taken for the split, it is refused by line and not passed over."""
    counts = column.count_splits()
    return 1 < len(column.values) <= 3 and (counts["test"] > 1 or counts["train"] > len(column.cells) / 2)


def _flagged_split(column: Column) -> str | None:
    return split_named(re.sub("^(is|in)(?=t|v)", "", squeezed(column.name)))


def _same_splits(first: Column, second: Column) -> bool:
    return list(map(split_named, first.cells.values())) == list(map(split_named, second.cells.values()))
