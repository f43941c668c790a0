"""Where records and their weights are kept."""

import warnings
from dataclasses import dataclass, field
from pathlib import Path

from torch import nn

from divlib.files import BOOK_ROOT
from divlib.models import Ensemble, load
from divlib.spec import Spec
from divlib.study.images import FOLDER, data_alone, identity_of_paths, source_of
from divlib.study.papers.profiles import PROFILES
from divlib.study.records.record import Record

SHIPPED = BOOK_ROOT / "data" / "records"
MODELS = BOOK_ROOT / "data" / "models"  # the weights of a few shipped records, in half precision
LIGHT_CHECKPOINTS = BOOK_ROOT / "data" / "checkpoints"  # of the shipped runs that are under way


@dataclass(frozen=True)
class Store:
    """The records of one profile: the shipped ones, which are read-only, and the user's own in `root`/`profile`."""

    profile: str
    root: Path
    fresh: bool = False  # ignore the shipped records
    _images: dict[object, dict[str, object]] = field(default_factory=dict, init=False, compare=False, repr=False)

    @property
    def folder(self) -> Path:
        return self.root / self.profile

    def own(self, spec: Spec, suffix: str = ".json") -> Path:
        return self.folder / f"{spec.id}{suffix}"

    def shipped(self, spec: Spec) -> Path:
        return SHIPPED / self.profile / f"{spec.id}.json"

    def weights(self, id: str) -> Path | None:
        """The trained model of a record. Like records, a shipped one comes before the user's."""
        folders = [self.folder] if self.fresh else [MODELS / self.profile, self.folder]
        paths = [folder / f"{id}.safetensors" for folder in folders]
        return next(filter(Path.is_file, paths), None)

    def scorable(self, spec: Spec) -> tuple[Path, Path] | None:
        """A record and the weights that it was made from: the user's own, or else shipped ones.

        Shipped weights never stand in for a run that the user has trained.
        """
        own = self.own(spec)
        weights = self.own(spec, ".safetensors")
        if own.exists() and weights.exists():
            return own, weights
        shipped = self.shipped(spec)
        weights = MODELS / self.profile / weights.name
        if self.fresh or not weights.exists():
            return None
        trained_anew = own.exists() and Record.read(own).content["cost"] != Record.read(shipped).content["cost"]
        return None if trained_anew else (shipped, weights)

    def light_checkpoints(self, spec: Spec) -> list[Path]:
        folders = [self.folder] if self.fresh else [self.folder, LIGHT_CHECKPOINTS]
        paths = [folder / f"{spec.id}.light" for folder in folders]
        return [path for path in paths if path.is_file()]

    def get(self, spec: Spec) -> Record | None:
        """The run's record, unless it was made from other images than the user's paths hold now."""
        paths = [self.own(spec)] if self.fresh else [self.shipped(spec), self.own(spec)]
        record = next((read_or_warn(path) for path in paths if path.is_file()), None)
        return None if record and self._outdated(spec, record) else record

    def missing(self, specs: list[Spec]) -> list[Spec]:
        return [spec for spec in specs if self.get(spec) is None]

    def set_aside(self, spec: Spec) -> None:
        """Make room for a new run. A record that `get` does not give is kept under another name, with its weights."""
        path = self.own(spec)
        if not path.exists():
            return
        record = read_or_warn(path)
        if record is None:
            path.replace(path.with_suffix(".unreadable"))
            return
        images = record.content["data"]
        hashes = [images[name]["fingerprint"][:6] for name in ("train", "test", FOLDER, "noise") if name in images]
        aside = self.root / f"before-{''.join(hashes)}"
        (aside / self.profile).mkdir(parents=True, exist_ok=True)
        for file in filter(Path.exists, [self.own(spec, ".safetensors"), path]):
            file.replace(aside / self.profile / file.name)

    def _outdated(self, spec: Spec, record: Record) -> bool:
        if source_of(spec) is None and not (spec.ood or spec.noise_images):
            return False
        then = record.content["data"]
        trained_on = then["train"]["fingerprint"]
        key = (data_alone(spec), spec.ood, spec.noise_images, trained_on)
        if key not in self._images:
            self._images[key] = identity_of_paths(spec, trained_on)
        return any(then.get(name, now) != now for name, now in self._images[key].items())

    def all(self) -> list[Record]:
        folders = [self.folder] if self.fresh else [self.folder, SHIPPED / self.profile]
        paths = {path.name: path for folder in folders for path in sorted(folder.glob("[!.]*.json"))}
        return list(filter(None, map(read_or_warn, paths.values())))

    def check_writable(self) -> None:
        if self.folder.resolve().is_relative_to(SHIPPED):
            raise ValueError(f"the shipped records in {SHIPPED} are read-only: choose another records folder")


def load_trained(id: str, records: str | Path = "runs", model: nn.Module | None = None) -> Ensemble:
    """The trained ensemble of a record, shipped or in your folder `records`, on the CPU and in eval mode.

    `load_records` gives the ids, and `has_weights` there says which can be loaded. Shipped weights are stored in half
    precision. If the run had your own network, pass one as `model`.
    """
    root = records_folder(records)
    for profile in PROFILES:
        if weights := Store(profile, root).weights(id):
            return load(weights, model)
    raise ValueError(f"no run {id!r} has weights, shipped or in {root}: see has_weights in divlib.load_records")


def records_folder(given: str | Path) -> Path:
    """The user's folder, to read from. Only the default may be absent, since a misspelt name would hide their runs."""
    folder = Path(given).expanduser()
    if not folder.is_dir() and folder != Path("runs"):
        raise ValueError(f"there is no records folder {folder}")
    return folder


def read_or_warn(path: Path) -> Record | None:
    """One bad file should not stop a sweep or the book, so it is named and left out."""
    try:
        record = Record.read(path)
        if record.id != path.stem:
            raise ValueError(f"{path} holds the run {record.id}: a record's name must be its id")
    except (ValueError, OSError) as error:
        warnings.warn(f"{error}; going on without it", stacklevel=1)
        return None
    return record
