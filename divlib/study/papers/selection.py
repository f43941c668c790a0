"""What a user asked for: a profile, and changes to the experiments' rows, seeds and specs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, starmap, zip_longest
from typing import Any

from divlib.datasets import BUILTIN
from divlib.spec import Spec, check_fields, import_user_code
from divlib.study.papers.experiments import get_experiment
from divlib.study.papers.methods import coherent, get_method, method_key
from divlib.study.papers.profiles import PROFILES, get_profile
from divlib.study.papers.rows import COMPARED, NETWORKS, Row
from divlib.study.papers.scaling import scaled
from divlib.text import check_name, coerce

# The fields of a spec that pick rows or seeds, and so may be given as lists.
AXES: dict[str, Any] = {"dataset": str, "architecture": str, "regularizer": str, "members": int, "seed": int}
_FDL_NETWORKS = [name for name in NETWORKS if name != "resnet44"]  # `architecture` picks among these for FDL's rows


@dataclass(frozen=True)
class Selection:
    """`axes` narrows an experiment to the given values, and adds rows for those that it does not have."""

    profile: str
    axes: dict[str, list[Any]] = field(default_factory=dict)
    overrides: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, profile: str, settings: dict[str, Any]) -> "Selection":
        """From FIELD=VALUE pairs as people type them."""
        stand_in = get_profile(profile).dataset
        axes = {name: coerce(name, settings[name], list[kind]) for name, kind in AXES.items() if name in settings}  # type: ignore[valid-type]
        for name in ("members", "seed"):
            for value in axes.get(name, []):
                check_fields({name: value})
        for name in axes.get("architecture", []):
            check_name("architecture", name, [*COMPARED, *_FDL_NETWORKS])
        for name in axes.get("dataset", []):
            if "/" not in name and "\\" not in name:
                check_name("data set (a path needs a slash)", name, BUILTIN)
        if stand_in and axes.get("dataset", [stand_in]) != [stand_in]:
            raise ValueError(
                f"the {profile} profile always trains on {stand_in}: choose another to change the data set"
            )
        if "regularizer" in axes:
            axes["regularizer"] = [method_key(name) for name in axes["regularizer"]]
        axes = {name: list(dict.fromkeys(values)) for name, values in axes.items()}
        return cls(
            profile,
            axes,
            import_user_code(check_fields({name: value for name, value in settings.items() if name not in AXES})),
        )

    def rows(self, experiment: str) -> list[Row]:
        return self.narrowed(get_experiment(experiment).rows)

    def narrowed(self, rows: Sequence[Row]) -> list[Row]:
        # The two papers have different architectures and methods, so each one's rows are chosen on their own.
        return [row for fdl in (False, True) for row in self._chosen([r for r in rows if r.is_fdl == fdl], fdl)]

    def _chosen(self, rows: list[Row], fdl: bool) -> list[Row]:
        for name, values in self.axes.items():
            if name == "architecture":
                name, values = "network" if fdl else name, [value for value in values if (value in NETWORKS) == fdl]
            if name == "regularizer":
                name, values = "method", [key for key in values if ("fdl" in get_method(key).architectures) == fdl]
            if name != "seed" and rows:
                rows = _along(rows, name, values)
        return list(filter(coherent, rows))

    def seeds(self, row: Row) -> Sequence[int]:
        """The user's own regularizer gets three, for an interval, if independent training has as many."""
        profile, own = PROFILES[self.profile], get_method(row.method).own
        count = profile.seeds.get(replace(row, method="none") if own else row, profile.least_seeds)
        return self.axes.get("seed", range(min(count, 3) if own else count))

    def spec(self, row: Row, seed: int = 0) -> Spec:
        return scaled(row, PROFILES[self.profile], seed, self.overrides)

    def specs(self, experiments: Iterable[str] = ()) -> list[Spec]:
        """Every run once, in the order in which to make them."""
        names = experiments or PROFILES[self.profile].experiments
        runs = dict.fromkeys(run for name in names for run in self._runs(name))
        specs: dict[str, Spec] = {}
        for spec in starmap(self.spec, runs):
            specs.setdefault(spec.id, spec)
        return list(specs.values())

    def _runs(self, experiment: str) -> Iterator[tuple[Row, int]]:
        """Whole comparisons first. Within one, each row gets its first seed before any gets its second."""
        rows = self.rows(experiment)
        for comparison, most in (*get_experiment(experiment).first, (rows, None)):
            seeds = [[(row, seed) for seed in self.seeds(row)[:most]] for row in comparison if row in rows]
            yield from filter(None, chain.from_iterable(zip_longest(*seeds)))


def _along(rows: list[Row], axis: str, values: list[Any]) -> list[Row]:
    """Keep the rows that have one of `values`. For a value that none has, copy the rows of the first value."""
    present = {getattr(row, axis) for row in rows}
    template = getattr(next((row for row in rows if row.method != "single"), rows[0]), axis)
    chosen = []
    for row in rows:
        if getattr(row, axis) in values:
            chosen.append(row)
        if getattr(row, axis) == template:
            chosen += [replace(row, **{axis: value}) for value in values if value not in present]
    return list(dict.fromkeys(chosen))
