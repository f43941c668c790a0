"""The notebooks' parameters. papermill passes on misspelt names, and many values as text, so both are checked here."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, get_type_hints

from divlib.study.papers.selection import Selection
from divlib.study.records.store import records_folder
from divlib.text import check_name, coerce, coerce_dict, coerce_list


@dataclass(frozen=True, kw_only=True)
class Parameters:
    """None leaves a choice as each table and live experiment has it."""

    profile: str = "cpu"
    dataset: list[str] | None = None
    architectures: list[str] | None = None
    regularizers: list[str] | None = None
    members: list[int] | None = None
    seeds: list[int] | None = None
    epochs: int | None = None
    overrides: dict = field(default_factory=dict)
    records: str = "runs"
    train: bool = False
    fresh: bool = False
    score_shipped: bool = False

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Parameters":
        for name in given:
            check_name("parameter", name, _TYPES)
        parameters = cls(**{name: _converted(name, value) for name, value in given.items()})
        parameters.selection()
        if not parameters.train:
            records_folder(parameters.records)
        return parameters

    @classmethod
    def in_notebook(cls, namespace: Mapping[str, Any]) -> "Parameters":
        """From a notebook's globals, where `In` holds the cell that papermill injected."""
        injected = [cell for cell in namespace.get("In", []) if cell.startswith("# Parameters\n")]
        nodes = [node for cell in injected for node in ast.walk(ast.parse(cell))]
        names = [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
        return cls.of({name: namespace[name] for name in (*_TYPES, *names) if name in namespace})

    def selection(self) -> Selection:
        axes = {"dataset": self.dataset, "architecture": self.architectures, "regularizer": self.regularizers}
        given = axes | {"members": self.members, "seed": self.seeds, "epochs": self.epochs}
        return Selection.of(
            self.profile, self.overrides | {name: value for name, value in given.items() if value is not None}
        )


def _converted(name: str, value: Any) -> Any:
    if name == "records" and isinstance(value, int | float):  # `papermill -p` reads 2025_01 as 202501
        raise ValueError(f"records arrived as the number {value}: write ./ before the folder's name")
    if name == "records":
        return str(value)
    if name == "overrides":
        return coerce_dict(name, value)
    if name in _LISTS:
        return None if value in (None, "None") else coerce_list(name, value, _LISTS[name])  # "none" is a method
    return coerce(name, value, _TYPES[name])


_LISTS = {"dataset": str, "architectures": str, "regularizers": str, "members": int, "seeds": int}
_TYPES = get_type_hints(Parameters)
