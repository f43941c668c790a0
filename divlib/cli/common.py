"""Options and displays that the commands share."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.text import Text
from typer import Option

from divlib.study.papers.profiles import PROFILES
from divlib.text import printable

Settings = Annotated[list[str] | None, Option("--set", metavar="FIELD=VALUE", help="Change any field of the spec.")]
Profile = Annotated[str, Option(help=f"One of {', '.join(PROFILES)}.")]
Records = Annotated[Path, Option(help="The folder of your own records and weights.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. By default CUDA, if it is there.")]
Compile = Annotated[bool, Option("--compile", help="Use torch.compile, which takes a minute or more to start.")]


def pairs(settings: list[str] | None) -> dict[str, str]:
    """FIELD=VALUE options as a dict."""
    fields = {}
    for setting in settings or []:
        name, equals, value = setting.partition("=")
        if not equals:
            raise ValueError(f"expected FIELD=VALUE, as in lr=0.003, not {setting!r}")
        fields[name.strip()] = value.strip()
    return fields


def duration(seconds: float) -> str:
    if seconds < 5400:
        return f"{max(round(seconds / 60), 1)} min"
    return f"{round(seconds / 3600)} h" if seconds < 72 * 3600 else f"{round(seconds / 86400)} days"


class _Console(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable(text), **options)


def console(stderr: bool = False) -> Console:
    """Names from the user's data are printed as text, never read as markup or as escape codes."""
    terminal = (sys.stderr if stderr else sys.stdout).isatty()  # Jupyter sets FORCE_COLOR, which rich takes for one
    return _Console(stderr=stderr, force_terminal=terminal, markup=False, highlight=False, emoji=False, soft_wrap=True)


def progress_bars(shown: bool = True) -> Progress:
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    output = console(stderr=True)
    return Progress(
        *columns, console=output, transient=True, refresh_per_second=2, disable=not (shown and output.is_terminal)
    )


@contextmanager
def meter(label: str) -> Iterator[Callable[[int, int], None]]:
    """A progress callback that shows the time left: a bar in a terminal, and a line now and then in a log."""
    reports: list[tuple[float, int]] = []  # the time and the steps done, at the start and at each line

    def update(done: int, total: int) -> None:
        bars.update(task, completed=done, total=total)
        now = time.monotonic()
        if not reports:
            reports.append((now, done))
        then, done_then = reports[-1]
        pause = min(5 * len(reports), 60)
        if bars.disable and done < total and now - then > pause:
            seconds = (now - then) / (done - done_then) * (total - done)
            left = duration(seconds) if seconds > 90 else f"{seconds:.0f} s"
            bars.console.print(f"{label}: {done / total:.0%}, about {left} left")
            reports.append((now, done))

    with progress_bars() as bars:
        task = bars.add_task(printable(label), total=None)
        yield update
