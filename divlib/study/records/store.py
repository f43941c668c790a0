"""Where records are kept."""

import warnings
from dataclasses import dataclass
from pathlib import Path

from divlib.spec import Spec
from divlib.study.papers.published import BOOK_ROOT
from divlib.study.records.record import Record

SHIPPED = BOOK_ROOT / "data" / "records"
LIGHT_CHECKPOINTS = BOOK_ROOT / "data" / "checkpoints"  # of the shipped runs that are under way


@dataclass(frozen=True)
class Store:
    """The records of one profile: the shipped ones, which are read-only, and the user's own in `root`/`profile`."""

    profile: str
    root: Path
    fresh: bool = False  # ignore the shipped records

    @property
    def folder(self) -> Path:
        return self.root / self.profile

    def own(self, spec: Spec, suffix: str = ".json") -> Path:
        return self.folder / f"{spec.id}{suffix}"

    def shipped(self, spec: Spec) -> Path:
        return SHIPPED / self.profile / f"{spec.id}.json"

    def light_checkpoints(self, spec: Spec) -> list[Path]:
        folders = [self.folder] if self.fresh else [self.folder, LIGHT_CHECKPOINTS]
        return [path for folder in folders if (path := folder / f"{spec.id}.light").is_file()]

    def get(self, spec: Spec) -> Record | None:
        paths = [self.own(spec)] if self.fresh else [self.shipped(spec), self.own(spec)]
        return next((readable(path) for path in paths if path.is_file()), None)

    def all(self) -> list[Record]:
        folders = [self.folder] if self.fresh else [self.folder, SHIPPED / self.profile]
        paths = {path.name: path for folder in folders for path in sorted(folder.glob("[!.]*.json"))}
        return list(filter(None, map(readable, paths.values())))

    def check_writable(self) -> None:
        if self.folder.resolve().is_relative_to(SHIPPED):
            raise ValueError(f"the shipped records in {SHIPPED} are read-only: choose another records folder")


def readable(path: Path) -> Record | None:
    """One bad file should not stop a sweep or the book, so it is named and left out."""
    try:
        if (record := Record.read(path)).id != path.stem:
            raise ValueError(f"{path} holds the run {record.id}: a record's name must be its id")
    except (ValueError, OSError) as error:
        warnings.warn(f"{error}; going on without it", stacklevel=1)
        return None
    return record
