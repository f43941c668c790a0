"""The folder that `divlib train` writes: what was asked for, a checkpoint, and in the end a calibrated model."""

from dataclasses import dataclass
from pathlib import Path

from divlib.datasets import DATASETS, Dataset, fingerprint
from divlib.project.run_file import Loading, Origin, Seen, read_run
from divlib.spec import Spec

RUN = "run.json"
CHECKPOINT = "checkpoint.safetensors"
MODEL = "model.safetensors"
CURVE = "curve.csv"


@dataclass(frozen=True)
class Project:
    folder: Path
    spec: Spec
    seen: Seen
    loading: Loading

    @classmethod
    def open(cls, folder: Path) -> "Project":
        path = folder / RUN
        if not path.is_file():
            raise ValueError(f"{folder} holds no {RUN}: give a folder that `divlib train` wrote")
        return cls(folder, *read_run(path))

    @property
    def has_model(self) -> bool:
        return (self.folder / MODEL).exists()

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.seen.shape

    @property
    def origin(self) -> Origin:
        recipe = self.spec.recipe
        reading = self.loading.reading or {}
        return Origin(self.seen.train, recipe.seed, str(recipe.regularizer), reading, placeless(self.spec).id)

    def data(self, source: str | None = None) -> Dataset:
        """The data that it was trained on, from `source` if that has moved."""
        source = source or self.spec.dataset
        if source not in DATASETS and not Path(source).expanduser().exists():
            raise ValueError(f"there is no file or folder {source}: say where {self.folder}'s data is, with --data")
        channels, height, width = self.shape
        data = self.loading.data(
            source, backbone=self.spec.backbone, subset=self.spec.subset, size=(height, width), channels=channels
        )
        if seen_in(data) != self.seen:
            raise ValueError(
                f"{source} does not hold the images that {self.folder} was trained on, "
                "so its test images may have been seen in training: restore the data, or train again"
            )
        return data


def placeless(spec: Spec) -> Spec:
    """Without the data's path and size, for which `Seen` stands."""
    return spec.replace(dataset="anywhere", size=None)


def seen_in(data: Dataset) -> Seen:
    splits = (split for split in (data.train, data.validation) if split is not None)
    return Seen(data.shape, data.classes, *(fingerprint(split.images, split.labels) for split in splits))
