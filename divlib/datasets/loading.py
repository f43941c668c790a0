"""One way in for every data set."""

from collections.abc import Sequence
from pathlib import Path

from divlib.datasets.builtin import DATASETS, SUBSETS, load_builtin
from divlib.datasets.files.dataset import load_path, load_whole
from divlib.datasets.files.listing import Request
from divlib.datasets.images import reshape_images
from divlib.datasets.ranges import RELEASED, Reading, check_reading
from divlib.datasets.shapes import DEFAULT_MAX_SIDE, Shape, Size, check_channels, check_shape, check_size
from divlib.datasets.splits import Dataset, Split
from divlib.text import check_name


def load_dataset(
    name_or_path: str | Path,
    *,
    subset: str = "full",
    size: Size | None = None,
    channels: int | None = None,
    max_side: int = DEFAULT_MAX_SIDE,
    group: str | None = None,
    reading: Reading | None = None,
    legacy: bool = False,
) -> Dataset:
    """A built-in data set, downloaded on first use, or your own.

    Args:
        name_or_path: A built-in name, a folder with one subfolder per class, a CSV of paths and labels, or an .npz.
            If your data has no test split, a fifth of each class is held out as one.
        subset: "reduced" takes fixed parts of CIFAR-100, SVHN and Tiny ImageNet, and leaves other data whole.
        size: A side or (height, width) to resize to. By default the images' median size.
        channels: 1 for grey or 3 for colour. By default 3 if any image has colour.
        max_side: Without a `size`, your own images are shrunk in proportion until neither side exceeds this.
        group: What says that images show one patient or object, and so must stay in one split: a CSV's column, an
            .npz's key, or "folder" for the subfolders of a class. The splits carry it on, for `hold_out`.
        reading: An earlier result's `reading`, to give 16-bit and float pixels the same range; by default all the
            images settle it together. "released" gives the very pixels, files and splits that divlib 0.1.0 gave.
        legacy: Take the rows and make the splits as the releases before 0.2.0 did, for a model that one trained.
    """
    check_reading(reading)
    if group is not None and reading == RELEASED:
        raise ValueError("the released reading has no groups: leave out one of the two")
    check_name("subset", subset, SUBSETS)
    sides = None if size is None else check_size(size)
    channels = None if channels is None else check_channels(channels)
    name, path = str(name_or_path), Path(name_or_path).expanduser()
    if name and path.exists() and name_or_path not in DATASETS:
        legacy = legacy or reading == RELEASED
        return load_path(path, Request(sides, channels, check_size(max_side)[0], group, reading, legacy))
    if path.suffix or len(path.parts) > 1:
        raise ValueError(f"there is no file or folder {path}")
    check_name("data set or folder", name, DATASETS)
    if group is not None:
        raise ValueError(f"the built-in set {name} has no groups")
    data = load_builtin(name, subset)
    _, own_channels, height, width = data.train.images.shape
    shape = (channels or own_channels, *(sides or (height, width)))
    train, test = (Split(reshape_images(split.images, shape), split.labels) for split in (data.train, data.test))
    return Dataset(train, test, data.classes, reading=reading or {})


def load_split(
    path: str | Path, classes: Sequence[str], shape: Shape, reading: Reading | None = None, *, group: str | None = None
) -> Split:
    """All the images of a folder, a CSV or an .npz as one Split, whatever splits it names: new data for a model.

    `classes`, `shape` and `reading` are those of the data that the model was trained on. A class may be missing, and
    one that is not in `classes` is refused by name.
    """
    check_reading(reading)
    channels, height, width = check_shape(shape)
    if not (path := Path(path).expanduser()).exists():
        raise ValueError(f"there is no file or folder {path}")
    return load_whole(path, Request((height, width), channels, group=group, reading=reading, classes=classes))
