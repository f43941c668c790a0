"""The `divlib` command."""

import sys
import warnings

import typer

from divlib.cli import book, evaluate, predict, reproduce, train
from divlib.training.speed import tune_process

app = typer.Typer(
    help="Diverse, calibrated image ensembles, and a book that re-runs two papers on them.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.command(context_settings=book.CONTEXT)(book.book)
for command in (reproduce.reproduce, train.train, evaluate.evaluate, predict.predict):
    app.command()(command)


def main() -> None:
    """Bad input is one line on standard error, with no traceback."""
    tune_process()
    warnings.formatwarning = lambda message, *_, **__: f"divlib: warning: {message}\n"
    try:
        app(prog_name="divlib")
    except (ValueError, OSError) as error:
        sys.exit(f"divlib: {' '.join(str(error).splitlines())}")
