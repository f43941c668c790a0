"""The commands that make a page's runs again."""

import shlex
import textwrap
from collections.abc import Iterable, Sequence

from divlib.book.output import Output, prose
from divlib.book.style import source_label
from divlib.book.verdicts import cost
from divlib.display import counted
from divlib.study.papers.experiments import EXPERIMENTS, PRESETS
from divlib.study.papers.profiles import PROFILES
from divlib.study.papers.rows import Row
from divlib.study.records.results import Results, largest_first


def commands(sources: Sequence[Results], rows: set[Row]) -> Output:
    """For each profile that has runs of these rows: its command, and what its recorded runs cost."""
    selection = sources[0].selection
    lists = selection.axes | selection.swept
    settings = {name: ",".join(map(str, values)) for name, values in lists.items()} | selection.overrides
    options = "".join(f" --set {shlex.quote(f'{name}={value}')}" for name, value in settings.items())
    lines = []
    for source in largest_first(source for source in sources if source.label in PROFILES):
        if names := covering(source, set(filter(source.runs, rows))):
            specs = source.selection.specs(names)
            records = list(filter(None, map(source.store.get, specs)))
            share = "" if len(records) == len(specs) else f"{len(records)} of "
            lines.append(f"# {source_label(source.label)}: {cost(records)} for {share}{counted(len(specs), 'run')}")
            command = f"divlib reproduce {' '.join(names)} --profile {source.label} --fresh{options}"
            lines.append(" \\\n  ".join(textwrap.wrap(command, 80, break_on_hyphens=False, break_long_words=False)))
    return prose("\n".join(["```bash", *lines, "divlib book", "```"]))


def covering(source: Results, rows: set[Row]) -> list[str]:
    """A few experiments that hold all of these rows, and as little else as a greedy choice finds."""

    def ids(rows: Iterable[Row]) -> set[str]:
        return {spec.id for row in rows for spec in list(source.specs(row).values())[:1]}

    held = {name: ids(source.selection.rows(name)) for name in EXPERIMENTS | PRESETS}
    wanted = ids(rows)
    names = []
    while wanted:
        names.append(max(held, key=lambda name: len(held[name] & wanted) ** 2 / (len(held[name]) or 1)))
        wanted -= held[names[-1]]
    return names
