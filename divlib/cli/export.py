"""`divlib export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from divlib.cli.common import console, pairs
from divlib.cli.predict import Model, Opening


def export(
    source: Model,
    file: Annotated[Path, Argument(help="Where to write: an .onnx or a .pt2 file.")],
    settings: Opening = None,
) -> None:
    """Write a model that gives calibrated probabilities without divlib: as ONNX, or for torch.export."""
    from divlib.project.export import export
    from divlib.project.trained import Trained

    trained = Trained.open(source, pairs(settings))
    export(trained, file)
    sides = ", ".join(map(str, trained.shape))
    kind = "calibrated" if trained.model.temperature else "uncalibrated"
    console().print(f"wrote {file}: from images (batch, {sides}) in 0..1 to {kind} probabilities")
