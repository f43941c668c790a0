"""`divlib predict`."""

import warnings
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from divlib.cli.common import Device, console, pairs, progress_bars

Model = Annotated[
    Path, Argument(metavar="DIR_OR_MODEL", help="A folder that `divlib train` wrote, or a file that `divlib.save` did.")
]
Opening = Annotated[
    list[str] | None,
    Option("--set", metavar="FIELD=VALUE", help="backbone=MODULE:FUNCTION for your own network; a model file's size."),
]
FALSE_ALARMS = 0.05


def predict(
    source: Model,
    images: Annotated[list[Path], Argument(help="Image files, or folders to search at any depth.")],
    file: Annotated[Path | None, Option("--csv", help="Where to write. By default, standard output.")] = None,
    probabilities: Annotated[bool, Option("--probabilities", help="Add a column for each class.")] = False,
    sets: Annotated[
        float | None, Option(metavar="COVERAGE", help="Add sets that hold the true class this often, such as 0.9.")
    ] = None,
    max_error: Annotated[
        float | None, Option(metavar="RATE", help="Abstain so that at most this share of the answers is wrong.")
    ] = None,
    unfamiliar: Annotated[bool, Option("--unfamiliar", help="Flag images unlike the validation images.")] = False,
    false_alarms: Annotated[
        float | None, Option(metavar="RATE", help=f"How often --unfamiliar may flag others. By default {FALSE_ALARMS}.")
    ] = None,
    data: Annotated[str | None, Option(help="Where the training data is now, if a run needs it to decide.")] = None,
    settings: Opening = None,
    device: Device = None,
) -> None:
    """Write each image's label, calibrated confidence and the members' disagreement as CSV."""
    rates = {"--sets": sets, "--max-error": max_error, "--false-alarms": false_alarms}
    for option, rate in rates.items():
        if rate is not None and not 1e-6 <= rate <= 1 - 1e-6:
            raise ValueError(f"{option} takes a share between 0 and 1, not {rate:g}")
    false_alarms = false_alarms or (FALSE_ALARMS if unfamiliar else None)

    from divlib.datasets import find_images
    from divlib.evaluation.decisions import Rules
    from divlib.evaluation.prediction import predictions, read_in_batches
    from divlib.evaluation.predictor import Predictor
    from divlib.project.outputs import editable_output, is_stdout
    from divlib.project.table import Table
    from divlib.project.trained import Trained
    from divlib.training.speed import pick_device

    trained = Trained.open(source, pairs(settings))
    paths = find_images(images)
    predictor = Predictor(trained.model.to(pick_device(device)))
    rules = None
    if sets or max_error or false_alarms:
        rules = Rules(trained.evidence(data), trained.classes, sets, max_error, false_alarms)
        for shortfall in rules.shortfalls():
            warnings.warn(shortfall, stacklevel=1)
    written = 0
    unreadable = 0

    def report(error: ValueError) -> None:
        nonlocal unreadable
        unreadable += 1
        console(stderr=True).print(f"divlib: {error}")

    to_file = file is not None and not is_stdout(file)
    with editable_output(file, "predictions") as stream, progress_bars(shown=to_file) as bars:
        task = bars.add_task("predicting", total=None)
        table = Table(stream, trained.classes, probabilities, rules)
        for names, batch in read_in_batches(paths, trained.reader(images), report):
            table.write(names, predictions(predictor, batch, rules))
            stream.flush()
            written += len(names)
            bars.update(task, description=f"{written:,} images")
    if unreadable:
        raise ValueError(f"{unreadable:,} of {written + unreadable:,} images could not be read, and have no row")
    if to_file:
        console().print(f"wrote {written:,} predictions to {file}")
