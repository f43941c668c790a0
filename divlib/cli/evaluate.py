"""`divlib evaluate`."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from divlib.cli.common import Device, console, meter, pairs
from divlib.cli.predict import Opening


def evaluate(
    folders: Annotated[
        list[Path], Argument(metavar="DIR...", help="Folders that `divlib train` wrote; with --test, model files too.")
    ],
    ood: Annotated[str | None, Option(help="Images of none of the classes: a folder or a built-in name.")] = None,
    data: Annotated[str | None, Option(help="Where the training data is now, if it has moved.")] = None,
    test: Annotated[
        Path | None, Option(metavar="PATH", help="Score these labelled images instead, into DIR/report-NAME.html.")
    ] = None,
    figures: Annotated[Path | None, Option("--json", metavar="FILE", help="Write the figures here too.")] = None,
    shift: Annotated[bool, Option(help="Score the 19 corruptions too.")] = True,
    full_shift: Annotated[bool, Option("--full-shift", help="Put every image through every corruption.")] = False,
    settings: Opening = None,
    device: Device = None,
) -> None:
    """Score a run on its test images and write DIR/report.html. Several runs are compared, too."""
    from divlib.project.assessment import Assessment
    from divlib.project.figures import figures_of, is_figures, paired
    from divlib.project.outputs import is_stdout, text_output
    from divlib.project.report import report_path, write_report
    from divlib.project.summary import comparison
    from divlib.project.trained import Trained
    from divlib.training.speed import pick_device

    # An unfinished or damaged run should stop the command before any is scored.
    models = [Trained.open(folder, pairs(settings)) for folder in dict.fromkeys(folders)]
    shifts: Literal["full"] | bool = "full" if shift and full_shift else shift
    runs = []
    with text_output(figures, is_figures, "a run's figures") if figures else nullcontext() as stream:
        for trained in models:
            trained.model.to(pick_device(device))
            with meter(f"scoring {trained.path}") as progress:
                runs.append(Assessment.of(trained, data, test, ood, shifts, progress))
        if stream:
            each = [figures_of(runs[0])]
            each += [figures_of(run) | {"against_first": paired(run, runs[0])} for run in runs[1:]]
            stream.write(json.dumps(each if len(each) > 1 else each[0], indent=1) + "\n")
    table, note = comparison(runs)
    say = console(stderr=is_stdout(figures)).print
    say(f"{table.to_string()}\n\n{note}")
    reports = {report_path(run.trained.path, "report", test): [run] for run in runs}
    if len(runs) > 1:
        reports[report_path(folders[0], "comparison", test)] = runs
    for path, shown in reports.items():
        write_report(path, shown)
        say(f"wrote {path}")
