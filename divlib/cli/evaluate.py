"""`divlib evaluate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from divlib._cells import printable
from divlib.cli.common import Device, console, meter


def evaluate(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Folders that `divlib train` wrote.")],
    ood: Annotated[str | None, Option(help="Images of none of the classes: a folder or a built-in name.")] = None,
    data: Annotated[str | None, Option(help="Where the training data is now, if it has moved.")] = None,
    shift: Annotated[bool, Option(help="Score the 19 corruptions too.")] = True,
    device: Device = None,
) -> None:
    """Score a run on its test images and write DIR/report.html. Several runs are compared, too."""
    from divlib.project.assessment import Assessment, comparison
    from divlib.project.folder import Project
    from divlib.project.report import write_report
    from divlib.training.speed import pick_device

    projects, runs, say = [Project.open(folder) for folder in dict.fromkeys(folders)], [], console().print
    for project in projects:
        project.model()  # an unfinished or damaged run should stop the command before any is scored
    for project in projects:
        with meter(f"scoring {project.folder}") as progress:
            runs.append(Assessment.of(project, data, ood, shift, pick_device(device), progress))
    table, note = comparison(runs)
    say(printable(f"{table.to_string()}\n\n{note}"))
    reports = {run.project.folder / "report.html": [run] for run in runs}
    if len(runs) > 1:
        reports[folders[0] / "comparison.html"] = runs
    for path, shown in reports.items():
        write_report(path, shown)
        say(printable(f"wrote {path}"))
