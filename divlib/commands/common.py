"""Options and displays that the commands share."""

from pathlib import Path
from typing import Annotated

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from typer import Option

Settings = Annotated[list[str] | None, Option("--set", metavar="FIELD=VALUE", help="Change any field of the spec.")]
Records = Annotated[Path, Option(help="The folder of your own records and weights.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. By default CUDA, if it is there.")]
Compile = Annotated[bool, Option("--compile", help="Use torch.compile, which takes a minute or more to start.")]


def pairs(settings: list[str] | None) -> dict[str, str]:
    for setting in settings or []:
        if "=" not in setting:
            raise ValueError(f"expected FIELD=VALUE, as in lr=0.003, not {setting!r}")
    return {name.strip(): value.strip() for name, _, value in (setting.partition("=") for setting in settings or [])}


def console(stderr: bool = False) -> Console:
    """Names from the user's data are printed as they are, never read as markup."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def progress_bars() -> Progress:
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    output = console(stderr=True)
    return Progress(*columns, console=output, transient=True, refresh_per_second=2, disable=not output.is_terminal)
