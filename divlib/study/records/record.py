"""Records: one small JSON file of columns for each run, named by its spec's id."""

import json
import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from divlib.files import atomic, parse_stored
from divlib.spec import Spec
from divlib.study.images import Extent
from divlib.study.records import schema
from divlib.study.records.measures import Measure
from divlib.text import check_name

FORMAT = 1
TABLES = tuple(schema.COLUMNS)


@dataclass(frozen=True)
class Record:
    content: dict[str, Any]

    @property
    def id(self) -> str:
        return self.content["id"]

    @cached_property
    def spec(self) -> Spec:
        return Spec.stored(self.content["spec"])

    @property
    def diverged(self) -> bool:
        return self.content["status"] == "diverged"

    @property
    def extent(self) -> Extent | None:
        """None for a record that does not hold its images' shape."""
        shape = self.content.get("shape")
        return Extent(self.content["data"]["train"]["size"], min(shape[1:])) if shape else None

    @property
    def setup(self) -> str:
        """The hardware, kernels and fast paths of the training. Times compare only between runs that share them."""
        environment = self.content["environment"]
        paths = {name: value for name, value in environment["speed"].items() if value}
        version = paths.pop("kernels", None)
        if not version or paths.keys() & {"bf16", "batched", "compile"}:
            kernels = "PyTorch's"
        elif version is True:  # the first version
            kernels = "divlib's"
        else:
            kernels = f"version {version} of divlib's"
        processor = environment["hardware"]
        if "instructions" in environment:
            processor += f" ({environment['instructions']})"
        settings = "".join(f", {name} = {value}" for name, value in paths.items())
        return f"{processor} with {kernels} kernels{settings}"

    def table(self, name: str) -> pd.DataFrame:
        """One of `TABLES`; empty if the record has none such."""
        check_name("table", name, TABLES)
        return pd.DataFrame(self.content.get(name))

    def value(self, measure: Measure | str, severity: int = 0) -> float:
        """One number, or NaN if the run has none such."""
        return (Measure.parse(measure) if isinstance(measure, str) else measure).read(self.content, severity)

    def write(self, path: Path) -> None:
        content = {key: value if key == "spec" else _rounded(value) for key, value in self.content.items()}
        lines = [f'"{key}":{json.dumps(value, separators=(",", ":"))}' for key, value in content.items()]
        with atomic(path) as scratch:
            scratch.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")

    @classmethod
    def read(cls, path: Path) -> "Record":
        content = dict(parse_stored(path.read_bytes(), schema.Content, path, "record", FORMAT))
        try:
            schema.check(content)
        except ValueError as error:
            raise ValueError(f"{path} is damaged, or is not a divlib record ({error})") from error
        return cls(content)


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    return value
