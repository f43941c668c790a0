"""`divlib predict`."""

import csv
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, TextIO

from typer import Argument, Option

from divlib._cells import as_text, printable
from divlib._files import atomic
from divlib.cli.common import Device, console, progress_bars

COLUMNS = ["path", "label", "confidence", "disagreement"]


def predict(
    folder: Annotated[Path, Argument(metavar="DIR", help="A folder that `divlib train` wrote.")],
    images: Annotated[list[Path], Argument(help="Image files, or folders to search at any depth.")],
    file: Annotated[Path | None, Option("--csv", help="Where to write. By default, standard output.")] = None,
    device: Device = None,
) -> None:
    """Write each image's label, calibrated confidence and the members' disagreement as CSV."""
    from divlib.datasets import find_images
    from divlib.evaluation.prediction import predict_files
    from divlib.project.folder import Project
    from divlib.training.speed import pick_device

    project, errors, count = Project.open(folder), console(stderr=True), 0
    model, paths = project.model().to(pick_device(device)), find_images(images)
    unreadable: list[ValueError] = []

    def report(error: ValueError) -> None:
        unreadable.append(error)
        errors.print(f"divlib: {error}")

    with _output(file) as stream, progress_bars(shown=file is not None) as bars:
        writer, task = csv.writer(stream, lineterminator="\n"), bars.add_task("predicting", total=None)
        writer.writerow(COLUMNS)
        for frame in predict_files(model, paths, project.shape, report):
            for path, label, *numbers in frame[COLUMNS].itertuples(index=False):
                texts = (as_text(printable(text)) for text in (path, project.seen["classes"][label]))
                writer.writerow([*texts, *(f"{number:.4f}" for number in numbers)])
            stream.flush()
            bars.update(task, description=f"{(count := count + len(frame)):,} images")
    if unreadable:
        raise ValueError(
            f"{len(unreadable):,} of {count + len(unreadable):,} images could not be read, and have no row"
        )
    if stream is not sys.stdout:
        console().print(f"wrote {count:,} predictions to {file}")


@contextmanager
def _output(file: Path | None) -> Iterator[TextIO]:
    """A file appears whole or not at all, and replaces only earlier predictions."""
    if file is None or str(file) in ("-", "/dev/stdout"):
        yield sys.stdout
        return
    if file.exists() and not (file.is_file() and _replaceable(file)):
        raise ValueError(f"{file} holds something other than predictions: choose another name, or delete it")
    with atomic(file) as scratch, scratch.open("w", encoding="utf-8", newline="") as stream:
        yield stream


def _replaceable(file: Path) -> bool:
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        return stream.readline(100) in ("", ",".join(COLUMNS) + "\n")
