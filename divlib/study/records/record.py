"""Records: one small JSON file of columns for each run, named by its spec's id."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from divlib._files import atomic
from divlib.datasets.corruptions import FAMILIES
from divlib.spec import Spec
from divlib.study.papers.published import SOURCES

FORMAT = 1
SHIPPED = SOURCES / "data" / "records"
TABLES = ("severity", "corruptions", "ood", "curve")
_SECTIONS = {"format", "id", "status", "spec", "data", "cost", "environment", *TABLES}


@dataclass(frozen=True)
class Record:
    content: dict[str, Any]

    @property
    def spec(self) -> Spec:
        return Spec.of(**self.content["spec"])

    @property
    def diverged(self) -> bool:
        return self.content["status"] == "diverged"

    @property
    def setup(self) -> str:
        """The hardware, kernels and fast paths of the training. Times compare only between runs that share them."""
        environment = self.content["environment"]
        paths = {name: value for name, value in environment["speed"].items() if value}
        ours = paths.pop("kernels", False) and not paths.keys() & {"bf16", "batched", "compile"}
        kernels = "divlib's" if ours else "PyTorch's"
        settings = "".join(f", {name} = {value}" for name, value in paths.items())
        return f"{environment['hardware']} with {kernels} kernels{settings}"

    def table(self, name: str) -> pd.DataFrame:
        """One of "severity", "corruptions", "ood" and "curve"."""
        return pd.DataFrame(self.content[name])

    def value(self, metric: str, severity: int = 0) -> float:
        """One number, or NaN if the run has none such.

        `metric` is a column of "severity"; "accuracy/FAMILY"; "member2_accuracy"; an entry of "cost"; "weight_norm" at
        the end; or "auroc" or "fpr95", optionally with "/SCORE" and "/SET" (by default confidence, on the first set).
        """
        name, *choices = metric.split("/")
        levels, ood = self.content["severity"], self.content["ood"]
        if name in ("auroc", "fpr95"):
            rows = zip(ood.get(name, []), ood.get("score", []), ood.get("set", []), strict=True)
            wanted = choices or ["confidence"]
            return next((value for value, *keys in rows if keys[: len(wanted)] == wanted), math.nan)
        if name in self.content["cost"]:
            return self.content["cost"][name] or math.nan
        if name == "weight_norm":
            return self.content["curve"].get(name, [math.nan])[-1]
        if severity not in levels.get("severity", []):
            return math.nan
        if choices:
            table = self.table("corruptions")
            family = table[(table.severity == severity) & (table.corruption.map(FAMILIES) == choices[0])]
            return float((family[name] * family["count"]).sum() / family["count"].sum())
        if name.startswith("member"):
            members, number = levels["member_accuracy"][severity], int(name[6:].partition("_")[0])
            return members[number - 1] if number <= len(members) else math.nan
        return levels[name][severity]

    def write(self, path: Path) -> None:
        content = {key: value if key == "spec" else _rounded(value) for key, value in self.content.items()}
        lines = [f'"{key}":{json.dumps(value, separators=(",", ":"))}' for key, value in content.items()]
        with atomic(path) as scratch:
            scratch.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")

    @classmethod
    def read(cls, path: Path) -> "Record":
        try:
            content = json.loads(path.read_text(encoding="utf-8-sig"))
        except ValueError as error:
            raise ValueError(f"the record {path} is damaged ({error}): copy it again, or delete it") from error
        if isinstance(content, dict) and content.get("format", 0) > FORMAT:
            raise ValueError(f"{path} has format {content['format']}; this divlib reads up to {FORMAT}: upgrade divlib")
        if not isinstance(content, dict) or not content.keys() >= _SECTIONS:
            raise ValueError(f"{path} is not a divlib record")
        return cls(content)


@dataclass(frozen=True)
class Store:
    """The records of one profile: the shipped ones, which are read-only, and the user's own in `root`/`profile`."""

    profile: str
    root: Path
    fresh: bool = False  # ignore the shipped records

    @property
    def folder(self) -> Path:
        return self.root / self.profile

    def own(self, spec: Spec, suffix: str = ".json") -> Path:
        return self.folder / f"{spec.id}{suffix}"

    def shipped(self, spec: Spec) -> Path:
        return SHIPPED / self.profile / f"{spec.id}.json"

    def find(self, spec: Spec) -> Path | None:
        paths = [self.own(spec)] if self.fresh else [self.shipped(spec), self.own(spec)]
        return next((path for path in paths if path.is_file()), None)

    def get(self, spec: Spec) -> Record | None:
        if (path := self.find(spec)) is None:
            return None
        record = Record.read(path)
        if record.content["id"] != spec.id:
            raise ValueError(f"{path} holds the run {record.content['id']}: a record's name must be its id")
        return record

    def check_writable(self) -> None:
        if self.folder.resolve().is_relative_to(SHIPPED):
            raise ValueError(f"the shipped records in {SHIPPED} are read-only: choose another records folder")


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    return value
