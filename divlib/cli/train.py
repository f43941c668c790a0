"""`divlib train`."""

import logging
import shlex
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from divlib.cli.common import Compile, Device, Settings, console, meter, pairs

if TYPE_CHECKING:
    from divlib.datasets import Dataset
    from divlib.project.folder import Project
    from divlib.training import Speed


def train(
    data: Annotated[str, Argument(help="A built-in name, a folder of class folders, a CSV file or an .npz.")],
    out: Annotated[Path, Option(help="The folder to write the run into.")],
    architecture: Annotated[str | None, Option(help="deep, tree or batch. By default tree.")] = None,
    members: Annotated[int | None, Option(help="By default 5.")] = None,
    regularizer: Annotated[str | None, Option(help="none, sd, adp, sd+adp and others. By default none.")] = None,
    epochs: Annotated[int | None, Option(help="By default, more for less data.")] = None,
    seed: Annotated[int | None, Option(help="By default 0.")] = None,
    group: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Keep each patient or object in one split: a CSV's column, or `folder`."),
    ] = None,
    balance: Annotated[bool, Option("--balance", help="Draw every class equally often in training.")] = False,
    settings: Settings = None,
    device: Device = None,
    compile: Compile = False,
) -> None:
    """Train a calibrated ensemble on your images. If it is stopped, the same command goes on."""
    from divlib.project import training
    from divlib.project.folder import CHECKPOINT
    from divlib.project.summary import BALANCED
    from divlib.project.trained import Trained
    from divlib.training import Speed
    from divlib.training.speed import pick_device

    logging.getLogger("huggingface_hub.utils._http").setLevel(logging.ERROR)  # offline, it reports each retry
    options = {
        "architecture": architecture,
        "members": members,
        "regularizer": regularizer,
        "epochs": epochs,
        "seed": seed,
        "balance": balance or None,
    }
    given = pairs(settings) | {name: value for name, value in options.items() if value is not None}
    speed = Speed(device=str(pick_device(device)), compile=compile)
    say = console().print
    project, dataset = training.plan(data, out, given, group)
    with training.claimed(project):
        if project.has_model:
            Trained.of_run(project, project.spec.backbone)  # a damaged model is no finished run
            say(f"{out} already holds this run, finished")
            return
        say(_describe(project, dataset, speed))
        if (out / CHECKPOINT).exists():
            say("resuming from the checkpoint")
        with meter("computing the trunk's features") as show:
            model = training.build(project, dataset, speed, show)
        with meter("training") as show, _stoppable(show) as progress:
            training.train(project, model, dataset, speed, progress, lambda row: say(_epoch(row)))
    if project.spec.recipe.balance:
        say(BALANCED)
    say(f"saved, with temperature {model.temperature:.2f}; next: divlib evaluate {shlex.quote(str(out))}")


def _describe(project: "Project", data: "Dataset", speed: "Speed") -> str:
    spec = project.spec
    channels, height, width = project.shape
    kind = "grey" if channels == 1 else "colour"
    network = f"heads on a frozen {spec.backbone}" if spec.frozen else spec.backbone
    return (
        f"{len(data.classes)} classes; {len(data.train):,} images to train on, {len(data.validation or ()):,} to "
        f"calibrate on and {len(data.test):,} to test on\nread as {height}×{width} {kind}; "
        f"{spec.architecture} ensemble of {spec.members} {network}, regularizer {spec.recipe.regularizer}, "
        f"{spec.recipe.epochs} epochs, on {speed.device}"
    )


def _epoch(row: dict[str, float]) -> str:
    return (
        f"epoch {row['epoch']:.0f}: loss {row['loss']:.3f}; validation accuracy {row['validation_accuracy']:.3f}, "
        f"NLL {row['validation_nll']:.3f}"
    )


@contextmanager
def _stoppable(show: Callable[[int, int], None]) -> Iterator[Callable[[int, int], None]]:
    """Ctrl-C and `kill` act between two steps, where `fit` can write its checkpoint. A second one acts at once."""
    received: list[int] = []

    def note(number: int, frame: object) -> None:
        received.append(number)
        signal.signal(number, before[number])

    def progress(done: int, total: int) -> None:
        show(done, total)
        if received:
            console(stderr=True).print(f"stopped at step {done:,} of {total:,}; the same command goes on from there")
            raise Exit(128 + received[0])

    before = {int(number): signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield progress
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
