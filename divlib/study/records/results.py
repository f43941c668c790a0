"""The records that a selection points to, in every profile that has some."""

import filecmp
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from divlib.spec import Spec
from divlib.study.papers.profiles import MOST_SEEDS, PROFILES
from divlib.study.papers.rows import Row
from divlib.study.papers.selection import Selection
from divlib.study.records.record import Record
from divlib.study.records.store import SHIPPED, Store


@dataclass(frozen=True)
class Results:
    """One source of numbers: a profile's records, or a user's re-runs of shipped ones. Sources are never mixed."""

    label: str
    selection: Selection
    store: Store
    _specs: dict[Row, dict[int, Spec]] = field(default_factory=dict, compare=False)
    _records: dict[Row, dict[int, Record]] = field(default_factory=dict, compare=False)

    def specs(self, row: Row) -> dict[int, Spec]:
        """By seed; none if the row cannot be run, as when it has more members than its regularizer allows."""
        if row not in self._specs:
            self._specs[row] = {}
            with suppress(ValueError):
                self._specs[row] = {seed: self.selection.spec(row, seed) for seed in self._seeds}
        return self._specs[row]

    @cached_property
    def _seeds(self) -> list[int]:
        """Those asked for; or else every one that a profile plans, or that the user has run."""
        if "seed" in self.selection.axes:
            return self.selection.axes["seed"]
        added = {record.spec.recipe.seed for record in replace(self.store, fresh=True).all()}
        return sorted(added.union(range(MOST_SEEDS)))

    def runs(self, row: Row) -> dict[int, Record]:
        """Every seed that has a record, whether or not the profile plans it."""
        if row not in self._records:
            found = {seed: self.store.get(spec) for seed, spec in self.specs(row).items()}
            self._records[row] = {seed: record for seed, record in found.items() if record}
        return self._records[row]

    def plans(self, row: Row) -> bool:
        """Whether the profile's own experiments have this row, so that a missing run is worth showing."""
        return row in self._planned

    @cached_property
    def _planned(self) -> set[Row]:
        return {row for name in PROFILES[self.selection.profile].experiments for row in self.selection.rows(name)}

    def usual_setup(self, rows: list[Row]) -> str | None:
        """The setup on which the most of these rows have a run."""
        counts = Counter(setup for row in rows for setup in sorted({run.setup for run in self.runs(row).values()}))
        return max(counts, key=counts.__getitem__, default=None)

    def small(self, row: Row) -> bool:
        """Whether a smaller network, or other data, stand in for the papers'."""
        return not PROFILES[self.selection.profile].judges([row])

    def forget(self) -> None:
        self._records.clear()


def largest_first(sources: Iterable[Results]) -> list[Results]:
    return sorted(sources, key=lambda source: -list(PROFILES).index(source.selection.profile))


def sources(selection: Selection, root: Path, fresh: bool) -> Iterator[Results]:
    """The chosen profile first, then each other real profile that has records."""
    profiles = [selection.profile]
    if PROFILES[selection.profile].decides:
        profiles += [name for name, profile in PROFILES.items() if profile.decides and name != selection.profile]
    for profile in profiles:
        own = {path.name for path in (root / profile).glob("*.json")}
        shipped = set() if fresh else {path.name for path in (SHIPPED / profile).glob("*.json")}
        chosen = replace(selection, profile=profile)
        if own or shipped or profile == selection.profile:
            yield Results(profile, chosen, Store(profile, root, fresh))
        # A copy of a shipped record is not a re-run.
        if any(not filecmp.cmp(root / profile / name, SHIPPED / profile / name, False) for name in own & shipped):
            yield Results(f"{profile}, yours", chosen, Store(profile, root, fresh=True))
