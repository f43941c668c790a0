"""What a user asked for: a profile, and changes to the experiments' rows, seeds and specs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain, product, starmap, zip_longest
from pathlib import Path
from typing import Any

from divlib import user_code
from divlib.datasets import BUILTIN
from divlib.spec import FIELD_TYPES, Spec, check_fields, field_name, import_user_code
from divlib.spec.images import UNLABELLED
from divlib.study.images import Extent, data_alone, is_users
from divlib.study.papers.experiments import get_experiment
from divlib.study.papers.methods import can_exist, get_method, method_key
from divlib.study.papers.profiles import PROFILES, get_profile
from divlib.study.papers.rows import COMPARED, NETWORKS, Row
from divlib.study.papers.scaling import schedule_at_scale, spec_at_scale
from divlib.text import check_name, coerce_list

# The fields of a spec that pick rows or seeds. A list for any other field is a sweep.
AXES: dict[str, Any] = {"dataset": str, "architecture": str, "regularizer": str, "members": int, "seed": int}
_FDL_NETWORKS = [name for name in NETWORKS if name != "resnet44"]  # `architecture` picks among these for FDL's rows


@dataclass(frozen=True)
class Selection:
    """`axes` narrows an experiment to the given values, and adds rows for those that it does not have.

    Each row is repeated for every combination of the `swept` values. `extent` measures the user's own data.
    """

    profile: str
    axes: dict[str, list[Any]] = field(default_factory=dict)
    overrides: dict[str, Any] = field(default_factory=dict)
    swept: dict[str, list[Any]] = field(default_factory=dict)
    extent: Callable[[Spec], Extent | None] = field(default_factory=lambda: cache(Extent.of), compare=False)

    @classmethod
    def of(cls, profile: str, settings: dict[str, Any]) -> "Selection":
        """From FIELD=VALUE pairs as people type them. A sweep is a way to choose, so it never sees the test images."""
        stand_in = get_profile(profile).dataset
        axes = {name: _axis(name, settings[name]) for name in AXES if name in settings}
        if stand_in and axes.get("dataset", [stand_in]) != [stand_in]:
            raise ValueError(
                f"the {profile} profile always trains on {stand_in}: choose another to change the data set"
            )
        others = {field_name(name): _values(field_name(name), x) for name, x in settings.items() if name not in AXES}
        overrides = {name: values[0] for name, values in others.items() if len(values) == 1}
        swept = {name: values for name, values in others.items() if len(values) > 1}
        if any(others.get("frozen", [])):
            raise ValueError("frozen=true is for `divlib train` alone: the papers' experiments train whole networks")
        if swept and False in others.get("held_out", []):
            raise ValueError("a sweep is scored on held-out training images: for the test images, give one value")
        return cls(profile, axes, overrides | ({"held_out": True} if swept else {}), swept)

    def rows(self, experiment: str) -> list[Row]:
        return self.narrowed(get_experiment(experiment).rows)

    def narrowed(self, rows: Sequence[Row]) -> list[Row]:
        # The two papers have different architectures and methods, so each one's rows are chosen on their own.
        first_paper = [row for row in rows if not row.is_fdl]
        second_paper = [row for row in rows if row.is_fdl]
        chosen = self._chosen(first_paper, fdl=False) + self._chosen(second_paper, fdl=True)
        points = [tuple(zip(self.swept, values, strict=True)) for values in product(*self.swept.values())]
        return [replace(row, swept=point) for point in points for row in chosen]

    def _chosen(self, rows: list[Row], fdl: bool) -> list[Row]:
        for axis, values in self.axes.items():
            if axis == "architecture":
                axis = "network" if fdl else axis
                values = [value for value in values if (value in NETWORKS) == fdl]
            if axis == "regularizer":
                axis = "method"
                values = [key for key in values if ("fdl" in get_method(key).architectures) == fdl]
            if axis != "seed" and rows:
                rows = _along(rows, axis, values)
        return list(filter(can_exist, rows))

    def seeds(self, row: Row) -> Sequence[int]:
        """What the user adds gets three, for an interval, if independent training has as many."""
        if "seed" in self.axes:
            return self.axes["seed"]
        profile = PROFILES[self.profile]
        own_ensemble = user_code.is_own(row.architecture)
        if get_method(row.method).own or own_ensemble or row.swept:
            kind = Row.architecture if own_ensemble else row.architecture
            plain = replace(row, method=row.method if row.is_fdl else "none", architecture=kind, swept=())
            return range(min(profile.seeds.get(plain, profile.least_seeds), 3))
        return range(profile.seeds.get(row, profile.least_seeds))

    def spec(self, row: Row, seed: int = 0) -> Spec:
        profile = PROFILES[self.profile]
        settings = self.overrides | dict(row.swept)
        spec = spec_at_scale(row, profile, seed, settings)
        extent = self.extent(data_alone(spec)) if is_users(spec.dataset) and not profile.dataset else None
        if extent is None:
            return spec
        schedule = schedule_at_scale(spec, profile, extent, settings.get("batch_size"))
        return spec_at_scale(row, profile, seed, schedule | settings)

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


def _axis(name: str, given: Any) -> list[Any]:
    """The values of one of the `AXES`, checked, and each once."""
    return list(dict.fromkeys(_choice(name, value) for value in coerce_list(name, given, AXES[name])))


def _choice(axis: str, value: Any) -> Any:
    match axis:
        case "regularizer":
            return method_key(value)
        case "architecture" if user_code.is_own(value):
            return user_code.label(value)
        case "architecture":
            check_name(axis, value, [*COMPARED, *_FDL_NETWORKS, "MODULE:FUNCTION"])
        case "dataset":
            _check_source(value, BUILTIN)
        case _:
            check_fields({axis: value})
    return value


def _values(name: str, given: Any) -> list[Any]:
    """Those of any other field."""
    is_list = isinstance(given, list | tuple | range) or (isinstance(given, str) and "," in given)
    values = coerce_list(name, given, FIELD_TYPES[name]) if is_list else [given]
    values = [import_user_code({name: value})[name] for value in values]
    if name in ("noise_images", "ood"):
        for source in filter(None, values):
            _check_source(source, UNLABELLED)
    return list(dict.fromkeys(values))


def _check_source(source: str, names: Iterable[str]) -> None:
    if "/" not in source and "\\" not in source:
        check_name("data set (a path needs a slash)", source, names)
    elif not Path(source).expanduser().exists():
        raise ValueError(f"there is no file or folder {source}")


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
