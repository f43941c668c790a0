"""What a notebook talks to: its parameters, the records they point to, and the ways to show them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from pandas import DataFrame, Series, concat

from divlib.book import mechanism, verdicts
from divlib.book.captions import gaps, listed, provenance
from divlib.book.cells import Column
from divlib.book.explorer import explorer
from divlib.book.figures import not_run
from divlib.book.findings import Gain, Number, Statement, closest, paragraph
from divlib.book.output import Output, picture, prose, stacked
from divlib.book.parameters import Parameters
from divlib.book.style import method_label
from divlib.book.tables import plain_table, results_table, scales_table
from divlib.display import theme
from divlib.study.papers.experiments import get_experiment
from divlib.study.papers.predictions import PREDICTIONS
from divlib.study.papers.profiles import PROFILES
from divlib.study.papers.published import published_difference, published_mean
from divlib.study.papers.rows import Row
from divlib.study.records import SHIPPED
from divlib.study.records.effects import Effect, Runs
from divlib.study.records.judgements import judge
from divlib.study.records.results import Results, sources
from divlib.study.running.run import run

PAPER_COLUMNS = [(metric, severity) for metric in ("accuracy", "ece_scaled", "nll_scaled") for severity in (0, 5)]
_NO_ROWS = "*The parameters leave no row of this experiment.*"


class Chapter:
    """Made from a notebook's globals. Tables and figures show the chosen profile, then each other with records."""

    def __init__(self, namespace: Mapping[str, Any]) -> None:
        self.parameters = Parameters.in_notebook(namespace)
        self.selection = self.parameters.selection()
        self.sources = list(sources(self.selection, Path(self.parameters.records).expanduser(), self.parameters.fresh))
        self.main = self.sources[0]
        self._anchors: set[str] = set()

    def rows(self, experiment: str) -> list[Row]:
        """An experiment's rows. With `train`, their missing runs are made first."""
        rows = self.selection.rows(experiment)
        for row in filter(self.main.specs, rows if self.parameters.train else []):
            for spec in (self.selection.spec(row, seed) for seed in self.selection.seeds(row)):
                if not self.main.store.get(spec):
                    run(spec, self.main.store)
                    self.main.forget()
        return rows

    def table(self, experiment: str, columns: Sequence[Column] = PAPER_COLUMNS) -> Output:
        if not (rows := self.rows(experiment)):
            return prose(_NO_ROWS)
        notes = [provenance(source, rows) for source in self._shown(rows)]
        note = " ".join([*notes, "Means ± standard deviations over seeds."])
        anchors = sorted({verdicts.anchor(experiment, *column) for column in columns} - self._anchors)
        self._anchors.update(anchors)
        table = get_experiment(experiment).table
        return results_table(experiment, rows, self.sources, list(columns), table, note, anchors)

    def figure(
        self,
        experiment: str,
        draw: Callable[..., Figure],
        *args: Any,
        of: str = "severity",
        only: Callable[[Row], object] | None = None,
        **options: Any,
    ) -> Output:
        """Draw with a function of `divlib.book.figures`, from the records' table `of`, for `only` some rows."""
        if not (rows := list(filter(only, self.rows(experiment)))):
            return prose(_NO_ROWS)
        first, *others = self._shown(rows)
        shown = [first, *(s for s in others if _compares(s, rows, of, options.get("x")))]
        with theme():
            drawn = [_figure(s, rows, of, lambda frame: draw(frame, *args, **options)) for s in shown]
        return stacked([picture(*one) for one in drawn[:1] + [one for one in drawn[1:] if one[0].axes[0].axison]])

    def across_profiles(self, experiment: str, draw: Callable[..., Figure], only: Callable[[Row], object]) -> Output:
        """One figure of all the profiles' records, for what differs between them."""
        rows = list(filter(only, self.rows(experiment)))
        shown = [source for source in self.sources if source.label in PROFILES and any(map(source.runs, rows))]
        frames = [source.frame(rows, "severity").assign(source=source.label) for source in shown]
        note = " ".join(provenance(source, rows) + gaps(source, rows) for source in shown)
        with theme():
            return picture(draw(concat(frames)) if any(map(len, frames)) else not_run(), note)

    def explorer(self, experiment: str) -> Output:
        rows = self.rows(experiment)
        return explorer(rows, self.sources, " ".join(provenance(source, rows) for source in self.sources))

    def scoreboard(self, chapter: str | None = None) -> Output:
        """The claims that one chapter tests, or all of them with links to their chapters."""
        judgements = [one for one in judge(self.sources) if chapter in (None, one.claim.chapter)]
        members = "" if all(row.is_fdl for one in judgements for row in one.claim.rows) else " and five members"
        note = (
            f"CIFAR-10{members}, unless stated. An effect is the first minus the second, paired by seed; open a line "
            "for its seeds. H: the verdict survives Holm's correction. P: our interval holds the published effect."
        )
        if not PROFILES[self.selection.profile].decides:
            note += f" The {self.selection.profile} profile illustrates, and supports no verdict."
        if changes := self.selection.overrides | {k: v for k, v in self.selection.axes.items() if k == "seed"}:
            note += f" These are not the fixed protocol's verdicts: {listed(changes)}."
        return verdicts.scoreboard(judgements, note, chapter)

    def predictions(self) -> Output:
        note = (
            "CIFAR-10 and one network, unless stated. An arm keeps the gain if it is nearer to the noise-only control "
            "than to independent training, so its effect is measured from halfway between them. Open a line for its "
            "seeds. H: the outcome survives Holm's correction over these predictions."
        )
        return verdicts.scoreboard(judge(self.sources, PREDICTIONS), note, "mechanism")

    def tally(self) -> Output:
        return verdicts.tally(judge(self.sources))

    def noise_or_diversity(self) -> Output:
        return verdicts.noise_or_diversity(self.sources)

    def scales(self) -> Output:
        return scales_table(self.sources)

    def recipes(self) -> tuple[Output, str | None]:
        """The table of the experiment `recipe` at `cpu`, and the arm that its rule chooses."""
        table = mechanism.recipes(concat(self.frame(row, "severity") for row in get_experiment("recipe").rows))
        if table.empty:
            return prose("*The experiment `recipe` has not been run.*"), None
        headers = {"gain": "gain, sev. 5", "share": "share of the control's", "time": "CPU time, over plain"}
        shown = table.rename(index=method_label, columns=headers).reset_index(names="arm")
        note = "cpu profile: one network, scored on training images of CIFAR-10 that it never saw. Means over seeds."
        return plain_table("recipes", shown, note), mechanism.cheapest(table)

    def gain(
        self, first: Row | str, second: Row | str = "none", metric: str = "accuracy", severity: int = 5, at: str = "cpu"
    ) -> Gain:
        """The first row minus the second at the profile `at`, paired by seed.

        A method's name stands for the TreeNet of five on CIFAR-10; as `second`, for the first row with that method.
        """
        first = Row(first) if isinstance(first, str) else first
        second = replace(first, method=second) if isinstance(second, str) else second
        comparison = [first], [second], metric, severity
        return Gain(Effect.of(self._runs(at), *comparison), 4 if first.is_fdl else 3, published_difference(*comparison))

    def mean(self, row: Row | str, metric: str = "accuracy", severity: int = 5, at: str = "cpu") -> Number:
        runs = self._runs(at)(Row(row) if isinstance(row, str) else row).values()
        return Number(Series([record.value(metric, severity) for record in runs], dtype=float).mean())

    def published(self, row: Row | str, metric: str = "accuracy", severity: int = 5) -> Number:
        """What the papers print in place of our `mean`."""
        return Number(published_mean(Row(row) if isinstance(row, str) else row, metric, severity))

    def diverged(self, *rows: Row, at: str = "cpu") -> list[bool]:
        """For each run of these rows, whether it diverged."""
        return [record.diverged for row in rows for record in self._runs(at)(row).values()]

    def frame(self, row: Row, table: str, at: str = "cpu") -> DataFrame:
        """One of the records' tables, stacked over the row's seeds."""
        return next((source.frame([row], table) for source in self.sources if source.label == at), DataFrame())

    def say(self, *statements: Statement) -> Output:
        """A paragraph of texts, and of pairs (text, check). On the shipped records a failed check is an error."""
        ours = {path.name for source in self.sources for path in source.store.folder.glob("*.json")}
        shipped = ours <= {path.name for path in SHIPPED.glob("*/*.json")}
        return paragraph(statements, strict=shipped and self.parameters == Parameters(records=self.parameters.records))

    def closest(self, severity: int, printed: str, readings: Mapping[str, str]) -> Output:
        found = [closest(source, severity, printed, readings) for source in self.sources]
        return prose("\n\n".join(filter(None, found)) or "*No record holds all of these readings.*")

    def _runs(self, profile: str) -> Runs:
        return next((source.runs for source in self.sources if source.label == profile), lambda row: {})

    def _shown(self, rows: list[Row]) -> list[Results]:
        """Those with runs, and the chosen profile if it should have some."""
        found = [source for source in self.sources if any(map(source.runs, rows))]
        expected = not found or any(map(self.main.plans, rows))
        return [source for source in self.sources if source in found or (source is self.main and expected)]


def _compares(source: Results, rows: list[Row], table: str, x: str | None) -> bool:
    """Whether a profile has runs of a pair of these rows and, for a curve along `x`, more than one point."""
    if sum(bool(source.runs(row)) for row in rows) < min(2, len(rows)):
        return False
    return x is None or len(set(source.frame(rows, table).get(x, ()))) > 1


def _figure(source: Results, rows: list[Row], table: str, draw: Callable[[DataFrame], Figure]) -> tuple[Figure, str]:
    frame = source.frame(rows, table)
    if "method" not in frame or frame.empty:
        return not_run(), provenance(source, rows) + gaps(source, rows)
    seeds = frame.groupby(list(asdict(Row())), dropna=False).seed.nunique()
    count = f" Seeds for each method: {' to '.join(map(str, sorted({seeds.min(), seeds.max()})))}."
    return draw(frame), provenance(source, rows) + count + gaps(source, rows)
