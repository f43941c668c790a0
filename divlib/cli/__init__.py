"""The `divlib` command."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any

import typer

from divlib.cli import book, evaluate, export, predict, reproduce, train
from divlib.text import printable

app = typer.Typer(
    help="Diverse, calibrated image ensembles, and a book that re-runs two papers on them.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


def _tuned(command: Callable[..., None]) -> Callable[..., None]:
    """PyTorch takes seconds to import, so that waits until the options have been understood."""

    @wraps(command)
    def run(**options: Any) -> None:
        gc.disable()  # looking for garbage among what is imported takes a fifth of the start-up
        from divlib.training.memory import out_of_memory
        from divlib.training.speed import tune_process

        gc.freeze()
        gc.enable()
        tune_process()
        try:
            command(**options)
        except Exception as error:
            if out_of_memory(error):
                raise ValueError("memory ran out: use smaller images or batches, or fewer members") from error
            raise

    return run


app.command(context_settings=book.CONTEXT)(book.book)
for command in (reproduce.reproduce, train.train, evaluate.evaluate, predict.predict, export.export):
    app.command()(_tuned(command))


def main() -> None:
    """Bad input is one line on standard error, with no traceback."""
    if "OMP_WAIT_POLICY" not in os.environ:  # by default, threads spin so long that a busy machine nearly stops
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    atexit.register(gc.freeze)  # or Python looks for garbage in all that was imported, just before it exits
    warnings.formatwarning = lambda message, *_, **__: f"divlib: warning: {_line(message)}\n"
    try:
        app(prog_name="divlib")
    except (ValueError, OSError) as error:
        sys.exit(f"divlib: {_line(error)}")


def _line(message: object) -> str:
    return printable(" ".join(str(message).splitlines()))
