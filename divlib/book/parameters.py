"""The notebooks' parameters. papermill passes on misspelt names, and many values as text, so both are checked here."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_type_hints

from divlib.study.papers.selection import Selection
from divlib.study.records.store import records_folder
from divlib.text import check_name, coerce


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
        given = {name: _folder(value) if name == "records" else value for name, value in given.items()}
        parameters = cls(**{name: coerce(name, value, _TYPES[name]) for name, value in given.items()})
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
        return Selection.of(self.profile, self.overrides | {k: v for k, v in given.items() if v is not None})


def _folder(value: Any) -> str:
    """`papermill -p` turns a folder called 2025_01 into the number 202501, so look for the name that it came from."""
    if not isinstance(value, int | float) or isinstance(value, bool):
        return str(value)
    names = []
    for path in Path().iterdir():
        with suppress(ValueError):
            names += [path.name] if float(path.name) == value and path.is_dir() else []
    if len(names) > 1:
        raise ValueError(
            f"records arrived as the number {value}, which may be {' or '.join(names)}: write ./ before it"
        )
    return names[0] if names else str(value)


_TYPES = get_type_hints(Parameters)
