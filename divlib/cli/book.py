"""`divlib book`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from divlib.cli.common import Profile, Records, Settings, console, pairs
from divlib.text import coerce_dict

# Typer has no option that takes two values and repeats, so `-p NAME VALUE` is read from the leftover arguments.
CONTEXT = {"allow_extra_args": True, "ignore_unknown_options": True}


def book(
    context: Context,
    profile: Profile = "cpu",
    out: Annotated[Path, Option(help="Where to write index.html and the rest.")] = Path("_build/html"),
    records: Records = Path("runs"),
    settings: Settings = None,
) -> None:
    """Execute the notebooks and build the book. Set a notebook parameter with -p NAME VALUE, as often as needed."""
    from divlib.book.build import build

    given: dict[str, Any] = {"profile": profile, "records": str(records)}
    for start in range(0, len(context.args), 3):
        flag, *rest = context.args[start : start + 3]
        if flag not in ("-p", "--parameter") or len(rest) != 2:
            raise ValueError(f"expected -p NAME VALUE, not {' '.join([flag, *rest])!r}")
        name, value = rest
        given[name] = value
    given["overrides"] = coerce_dict("overrides", given.get("overrides", {})) | pairs(settings)
    index = build(given, out, console(stderr=True).print)
    console().print(f"the book is at {index}")
