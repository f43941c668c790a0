"""What a user asked for: a profile, and changes to the experiments' rows, seeds and specs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from divlib._names import check_name
from divlib._values import coerce
from divlib.spec import CLASSES, Spec, typed
from divlib.study.papers.claims import CLAIMED_ROWS
from divlib.study.papers.experiments import EXPERIMENTS, get_experiment
from divlib.study.papers.profiles import get_profile
from divlib.study.papers.rows import ARCHITECTURES, FDL_METHODS, NETWORKS, Row, method_key

MOST_SEEDS = 5
# The fields of a spec that pick rows or seeds, and so may be given as lists.
AXES: dict[str, Any] = {"dataset": str, "architecture": str, "regularizer": str, "members": int, "seed": int}


@dataclass(frozen=True)
class Selection:
    """`axes` narrows an experiment to the given values, and adds rows for those that it does not have."""

    profile: str
    axes: dict[str, list[Any]] = field(default_factory=dict)
    overrides: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, profile: str, settings: dict[str, Any]) -> "Selection":
        """From FIELD=VALUE pairs as people type them."""
        get_profile(profile)
        axes = {name: coerce(name, settings[name], list[kind]) for name, kind in AXES.items() if name in settings}  # type: ignore[valid-type]
        for name in ("members", "seed"):
            for value in axes.get(name, []):
                typed({name: value})
        for name in axes.get("architecture", []):
            check_name("architecture", name, ARCHITECTURES | NETWORKS)
        for name in axes.get("dataset", []):
            if "/" not in name and "\\" not in name:
                check_name("data set (a path needs a slash)", name, CLASSES)
        if profile == "smoke" and axes.get("dataset", ["digits"]) != ["digits"]:
            raise ValueError("the smoke profile always trains on digits: choose another profile to change the data set")
        if "regularizer" in axes:
            axes["regularizer"] = [method_key(name) for name in axes["regularizer"]]
        axes = {name: list(dict.fromkeys(values)) for name, values in axes.items()}
        return cls(profile, axes, typed({name: value for name, value in settings.items() if name not in AXES}))

    def rows(self, experiment: str) -> list[Row]:
        rows = get_experiment(experiment).rows
        # The two papers have different architectures and methods, so each one's rows are chosen on their own.
        return [row for fdl in (False, True) for row in self._chosen([r for r in rows if r.is_fdl == fdl], fdl)]

    def _chosen(self, rows: list[Row], fdl: bool) -> list[Row]:
        for name, values in self.axes.items():
            if name == "architecture":
                values = [value for value in values if (value in NETWORKS) == fdl]
            if name == "regularizer":
                name, values = "method", [value for value in values if (value in FDL_METHODS) == fdl]
            if name != "seed":
                rows = _along(rows, name, values)
        return [row for row in rows if _coherent(row)]

    def seeds(self, row: Row) -> Sequence[int]:
        """The seeds to run: five for a TreeNet that a claim needs, three for its other rows and at `paper`."""
        if "seed" in self.axes:
            return self.axes["seed"]
        if row in CLAIMED_ROWS and self.profile != "smoke":
            return range(MOST_SEEDS if row.architecture == "tree" else 3)
        return range(3 if self.profile == "paper" else 1)

    def spec(self, row: Row, seed: int) -> Spec:
        return get_profile(self.profile).spec(row, seed, self.overrides)

    def specs(self, experiments: Iterable[str] = ()) -> list[Spec]:
        """Every run once. Within an experiment, each row gets its first seed before any gets its second."""
        specs: dict[str, Spec] = {}
        for name in experiments or EXPERIMENTS:
            runs = [(turn, row, seed) for row in self.rows(name) for turn, seed in enumerate(self.seeds(row))]
            for _, row, seed in sorted(runs, key=lambda run: run[0]):
                spec = self.spec(row, seed)
                specs.setdefault(spec.id, spec)
        return list(specs.values())


def _along(rows: list[Row], axis: str, values: list[Any]) -> list[Row]:
    present = [getattr(row, axis) for row in rows]
    if not rows:
        return []
    template = next((getattr(row, axis) for row in rows if row.method != "single"), present[0])
    added = [value for value in values if value not in present]
    chosen = []
    for row, value in zip(rows, present, strict=True):
        chosen += [row] if value in values else []
        chosen += [replace(row, **{axis: new}) for new in added if value == template]
    return list(dict.fromkeys(chosen))


def _coherent(row: Row) -> bool:
    if row.variant.startswith("split") and row.architecture != "tree":
        return False
    if row.variant.startswith("filters") and row.architecture != "convnet":
        return False
    if row.method == "split_batch":
        return row.architecture == "batch"
    return not row.is_fdl or (row.method == "single") == (row.members == 1)
