"""What a notebook talks to: its parameters, the records they point to, and the ways to show them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from pandas import DataFrame

from divlib.book import verdicts
from divlib.book.captions import PUBLISHED, listed, provenance
from divlib.book.cells import Column
from divlib.book.commands import commands
from divlib.book.explorer import explorer
from divlib.book.frames import records_frame
from divlib.book.live import LiveRun, live_runs
from divlib.book.output import Output, note, prose
from divlib.book.parameters import Parameters
from divlib.book.style import field_label, method_label, scale_label, source_label
from divlib.book.tables import expectations_table, results_table, scales_table
from divlib.study.papers.experiments import get_experiment, grid
from divlib.study.papers.predictions import PREDICTIONS
from divlib.study.papers.profiles import PROFILES
from divlib.study.papers.rows import Row
from divlib.study.records import Measure, expectations
from divlib.study.records.effects import Effect, Runs
from divlib.study.records.judgements import judge
from divlib.study.records.results import Results, largest_first, sources
from divlib.study.running.run import run

PAPER_COLUMNS = [(metric, severity) for metric in ("accuracy", "ece_scaled", "nll_scaled") for severity in (0, 5)]


class Chapter:
    """The records that a notebook's parameters ask for, at every scale that has some.

    Args:
        namespace: the parameters by name, such as a notebook's `globals()`. Those left out keep their defaults.
    """

    def __init__(self, namespace: Mapping[str, Any]) -> None:
        torch.set_num_threads(1)  # a chapter's steps are so small that threads mostly wait for one another
        self.parameters = Parameters.in_notebook(namespace)
        self.selection = self.parameters.selection()
        self.sources = list(sources(self.selection, Path(self.parameters.records).expanduser(), self.parameters.fresh))
        self.main = self.sources[0]
        self._anchors: set[str] = set()
        self._rows: set[Row] = set()  # those that the page has shown

    def rows(self, experiment: str) -> list[Row]:
        """An experiment's rows. With `train`, their missing runs are made first."""
        rows = self.selection.rows(experiment)
        self._rows.update(rows)
        for row in filter(self.main.specs, rows if self.parameters.train else []):
            for spec in (self.selection.spec(row, seed) for seed in self.selection.seeds(row)):
                if not self.main.store.get(spec):
                    run(spec, self.main.store)
                    self.main.forget()
        return rows

    def table(self, experiment: str, columns: Sequence[Column] = PAPER_COLUMNS, brief: bool = False) -> Output:
        """An experiment's published values and ours, to be displayed. Its `text` has them as plain text.

        Args:
            experiment: a name that `divlib reproduce` takes, such as "table1".
            columns: pairs of a measure and a severity, such as ("accuracy", 5) or ("auroc", None).
            brief: leave out the shipped runs of small networks, unless the parameters or your own records bear on them.
        """
        rows = self.rows(experiment)
        if not rows:
            return prose("*The parameters leave no row of this experiment.*")
        shown = self._at_scale(rows) if brief else []
        if shown:
            rows = [row for row in rows if any(source.runs(row) for source in shown)]
        shown = shown or self.sources
        notes = [provenance(source, rows) for source in largest_first(shown) if self._has(source, rows)]
        notes += [] if any(row.is_fdl for row in rows) else [PUBLISHED]
        caption = " ".join([*notes, "Means ± standard deviations; × counts the seeds."])
        anchors = [] if brief else sorted({verdicts.anchor(experiment, *column) for column in columns} - self._anchors)
        self._anchors.update(anchors)
        return results_table(experiment, rows, shown, list(columns), caption, anchors)

    def records(self, experiment: str, brief: bool = False) -> DataFrame:
        """An experiment's part of `load_records`, for every scale: the published values first, then the largest.

        It also has `scale`, and `label`, `ensemble` and `data`, which name the method, architecture and data set as a
        figure should. `brief` is as for `table`.
        """
        rows = self.rows(experiment)
        declared = get_experiment(experiment)
        listed_axes = [
            name for name in ("dataset", "architecture", "members") if len(self.selection.axes.get(name, [])) > 1
        ]
        apart = [name for name in listed_axes if len({getattr(row, name) for row in declared.rows}) == 1]
        apart += ["swept"] if self.selection.swept else []
        shown = (self._at_scale(rows) if brief else []) or self.sources
        return records_frame(rows, largest_first(shown), apart, declared.table)

    def sweep(self, experiment: str, field: str) -> DataFrame:
        """The chosen profile's part of `records`, along a field that `overrides` gives a list for.

        The field's column has the sweep's value in every row, also where a method ignores it. `setting` names all
        else that a line through those values must hold fixed.
        """
        if field not in self.selection.swept:
            raise ValueError(f"overrides gives no list of values for {field}")
        runs = records_frame(self.rows(experiment), [self.main], [], None)
        settings = []
        for row, data in zip(runs.row, runs.data, strict=True):
            others = field_label("swept", [(name, value) for name, value in row.swept if name != field])
            ensemble = f"{field_label('architecture', row.architecture)} of {row.members}"
            settings.append(", ".join(filter(None, [data, ensemble, others])))
        return runs.assign(**{field: [dict(row.swept)[field] for row in runs.row]}, setting=settings)

    def live(self, methods: Sequence[str], architectures: Sequence[str] = ("tree",), members: int = 3) -> list[LiveRun]:
        """The runs of a live experiment on the digits. The notebook's parameters replace these defaults."""
        rows = grid(methods, architectures, members=[members])
        return live_runs(self.selection, [replace(row, members=1) if row.method == "single" else row for row in rows])

    def summary(self, experiment: str, metric: str = "accuracy", severity: int = 5, over: str = "none") -> Output:
        """What the parameters ask for, and the experiment's effects at the largest scale that has them."""
        changes = self._changes()
        asked = f"Changed: {listed(changes)}." if changes else "All parameters are at their defaults."
        rows = [row for row in self.rows(experiment) if row.method not in (over, "single")]
        for source in largest_first(self.sources):
            effects = {row: Effect.of(source.runs, [row], [row.baseline(over)], metric, severity) for row in rows}
            if ran := [row for row in rows if effects[row].pairs]:
                setting = [row for row in ran if row.baseline(over) == ran[0].baseline(over)]
                found = [
                    f"{method_label(row.method)} {verdicts.described(effects[row], verdicts.digits(row))} "
                    f"({verdicts.seeds(effects[row])})"
                    for row in setting[:4]
                ]
                measure = Measure.parse(metric).label + (f" at severity {severity}" if severity else "")
                ensemble = f"{field_label('architecture', ran[0].architecture)} of {ran[0].members}"
                ensemble += f"; {field_label('swept', ran[0].swept)}" if ran[0].swept else ""
                scale = f"{scale_label(source, ran[0])}; {field_label('dataset', ran[0].dataset)}; {ensemble}"
                change = f"Change in {measure}, from {method_label(over)}"
                return note(f"{asked} Largest runs: {scale}. {change}: {'; '.join(found)}.")
        return note(f"{asked} No such comparison has records: set train to make them.")

    def explorer(self, experiment: str) -> Output:
        rows = self.rows(experiment)
        shown = [source for source in largest_first(self.sources) if self._has(source, rows)]
        return explorer(rows, shown, " ".join(provenance(source, rows) for source in shown))

    def scoreboard(self, chapter: str | None = None) -> Output:
        """The claims that one chapter tests, or all of them with links to their chapters."""
        judgements = [one for one in judge(largest_first(self.sources)) if chapter in (None, one.claim.chapter)]
        members = "" if all(row.is_fdl for one in judgements for row in one.claim.rows) else " and five members"
        caption = (
            f"CIFAR-10{members}, unless stated. An effect is the first minus the second, paired by seed; open a line "
            "for its seeds. H: the verdict survives Holm's correction. P: our interval holds the published effect."
        )
        if not PROFILES[self.selection.profile].decides:
            caption += " The digits illustrate, and support no verdict."
        if changes := self.selection.overrides | {k: v for k, v in self.selection.axes.items() if k == "seed"}:
            caption += f" These are not the fixed protocol's verdicts: {listed(changes)}."
        return verdicts.scoreboard(judgements, largest_first(self.sources), caption, chapter)

    def predictions(self) -> Output:
        caption = (
            "CIFAR-10 and one small network, unless stated. An arm keeps the gain if it is nearer to the noise-only "
            "control than to independent training, so its effect is measured from halfway between them. Open a line "
            "for its seeds. H: the outcome survives Holm's correction over these predictions."
        )
        ordered = largest_first(self.sources)
        return verdicts.scoreboard(judge(ordered, PREDICTIONS), ordered, caption, "why")

    def expectations(self, profile: str) -> Output:
        """What we expected of the published recipe ("protocol"), or of the fresh pairs ("overnight")."""
        expected = {"protocol": expectations.of_the_protocol, "overnight": expectations.of_the_fresh_pairs}[profile]
        caption = f"{source_label(profile)}; CIFAR-10. An expectation stays open until all of its runs are in."
        return expectations_table(f"expectations-{profile}", expected(self._runs(profile)), caption)

    def tally(self) -> Output:
        return verdicts.tally(judge(self.sources))

    def scales(self) -> Output:
        return scales_table(self.sources)

    def commands(self) -> Output:
        """The commands that make every run on this page again, and what the recorded runs cost."""
        return commands(self.sources, self._rows)

    def _changes(self) -> dict[str, Any]:
        defaults = asdict(Parameters())
        return {name: x for name, x in asdict(self.parameters).items() if x != defaults[name] and name != "records"}

    def _runs(self, profile: str) -> Runs:
        return next((source.runs for source in self.sources if source.label == profile), lambda row: {})

    def _has(self, source: Results, rows: list[Row]) -> bool:
        """Whether it has runs of these rows, or is the chosen profile and should have some."""
        if any(map(source.runs, rows)):
            return True
        nobody = not any(other.runs(row) for other in self.sources for row in rows)
        return source is self.main and (nobody or any(map(source.plans, rows)))

    def _at_scale(self, rows: list[Row]) -> list[Results]:
        """The sources that have run these rows on the papers' network; none if the reader has asked for, or made,
        runs that these might hide."""
        own = any(
            source.store.own(spec).exists()
            for source in self.sources
            for row in rows
            for spec in source.specs(row).values()
        )
        if own or self._changes():
            return []
        return [source for source in self.sources if any(source.runs(row) and not source.small(row) for row in rows)]
