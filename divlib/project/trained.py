"""A finished model, from a run's folder or from one file, with all that using it on new images needs."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import torch
from torch import Tensor, nn

from divlib import user_code
from divlib.datasets import Reading, find_images, read_image
from divlib.datasets.decoding import decode
from divlib.datasets.errors import errors_naming
from divlib.datasets.images import fit_picture, read_picture, survey
from divlib.datasets.ranges import check_reading, settle, warn_of_black
from divlib.datasets.shapes import Shape, check_shape
from divlib.evaluation.calibration import Evidence, gather_evidence, is_calibrated
from divlib.models import ENSEMBLES, Ensemble, container, load, storage
from divlib.models.checks import count_classes
from divlib.project.folder import MODEL, RUN, Project
from divlib.project.run_file import Origin
from divlib.spec import Spec, import_user_code
from divlib.spec.building import own_network
from divlib.text import check_name


@dataclass(frozen=True, eq=False)
class Trained:
    """`project` is None for a model that was saved from Python, or taken out of its folder."""

    path: Path
    model: Ensemble
    shape: Shape
    classes: tuple[str, ...]
    reading: Reading | None
    project: Project | None

    @classmethod
    def open(cls, path: Path, settings: dict[str, str]) -> "Trained":
        """`settings` come from the user, never from a file: a `backbone` to import, and a model file's `size`."""
        if not path.exists():
            raise ValueError(f"there is no file or folder {path}")
        for name in settings:
            check_name("field", name, ("backbone", "size") if path.is_file() else ("backbone",))
        if "backbone" in settings and not user_code.is_own(settings["backbone"]):
            raise ValueError(f"here backbone names your own network, as MODULE:FUNCTION, not {settings['backbone']}")
        given = import_user_code(settings)
        if path.is_file():
            return cls._of_file(path, given.get("backbone"), given.get("size"))
        return cls.of_run(Project.open(path), given.get("backbone"))

    @classmethod
    def of_run(cls, project: Project, backbone: str | None) -> "Trained":
        if not project.has_model:
            raise ValueError(
                f"{project.folder} holds no finished model: repeat its `divlib train` command to finish it"
            )
        trained_on = project.spec.backbone
        if not user_code.is_own(trained_on):
            backbone = None  # it is meant for another of the runs that are being compared
        elif backbone:
            project.loading.warn_if_edited(project.folder, backbone, trained_on)
        model = _load(project.folder / MODEL, backbone)
        _check_belongs(model, project)
        return cls(project.folder, model, project.shape, project.seen.classes, project.loading.reading, project)

    @classmethod
    def _of_file(cls, path: Path, backbone: str | None, size: int | None) -> "Trained":
        model = _load(path, backbone, size)
        if model.shape is None and size is None:
            raise ValueError(f"{path} does not say how large its images are: add --set size=SIDE")
        own = model.shape or (3,)
        shape = check_shape((own[0], size, size) if size else own)
        origin = Origin.of(model, path)
        if is_calibrated(model) and shape != own:
            raise ValueError(f"{path} was calibrated on images of shape {own}, so it cannot take another size")
        count = count_classes(model, torch.zeros(2, *shape))
        classes = tuple(map(str, model.classes or range(count)))
        if len(classes) != count:
            raise ValueError(f"{path} has {len(classes)} class names for {count} outputs")
        with errors_naming(path):
            check_reading(model.reading)
        return cls(path, model, shape, classes, model.reading or (origin.reading if origin else None), None)

    def reader(self, sources: list[Path]) -> Callable[[Path], Tensor]:
        """Reads the files in `sources`. If the model knows no range, they settle one together, as for scoring."""
        if self.reading:
            return partial(read_image, shape=self.shape, reading=self.reading)

        @cache
        def settled() -> Reading:
            peaks = {}
            for path in find_images(sources):
                with suppress(ValueError):  # the file is named when it is read
                    found = survey(path, decode).peaks
                    settle([found])
                    peaks[path] = found
            reading = settle(peaks.values())
            warn_of_black(peaks, reading)
            return reading

        def read(path: Path) -> Tensor:
            decoded = decode(path)
            is_deep = decoded.values.dtype != "uint8" and survey(path, decode).peaks
            return fit_picture(read_picture(path, settled() if is_deep else None, lambda _: decoded), self.shape)

        return read

    def evidence(self, source: str | None = None) -> Evidence:
        """A run whose model holds none gets it from its validation images, at `source` if they have moved."""
        if self.project and not is_calibrated(self.model):
            validation = self.project.data(source).validation
            assert validation is not None  # a run holds one out if its data has none
            gather_evidence(self.model, validation)
        return Evidence.of(self.model, str(self.path))


def _load(path: Path, backbone: str | None, size: int | None = None) -> Ensemble:
    header = container.read_header(path, storage.Header, "model", storage.FORMAT)
    network: nn.Module | None = None
    if backbone:
        if not header.classes:
            raise ValueError(f"{path} does not say how many classes to build for: set model.classes, and save it again")
        shape = header.shape or (3, size or 32, size or 32)
        network = own_network(Spec(backbone=backbone), len(header.classes), shape)
    elif header.backbone is None:
        raise ValueError(f"{path} was built on your own network: name it, with --set backbone=MODULE:FUNCTION")
    return load(path, network)


def _check_belongs(model: Ensemble, project: Project) -> None:
    spec = project.spec
    path = project.folder / MODEL
    blueprint = None if user_code.is_own(spec.backbone) else model.blueprints[0]
    agrees = {
        "classes": tuple(map(str, model.classes or project.seen.classes)) == project.seen.classes,
        "image size": model.shape in (None, project.shape),
        "ensemble": (type(model), model.members) == (ENSEMBLES[spec.architecture].cls, spec.members),
        "backbone": not blueprint or (blueprint.name, blueprint.classes) == (spec.backbone, len(project.seen.classes)),
        "training": Origin.of(model, path) in project.loading.notes_for(project.origin),
    }
    if differing := [name for name, same in agrees.items() if not same]:
        raise ValueError(f"{path} is not the model that {RUN} beside it describes: they differ in {differing[0]}")
