"""The ways in: for a data set, for new labelled images, for one file, and to hold some images out."""

from collections.abc import Collection, Sequence
from pathlib import Path

from torch import Tensor

from divlib.datasets.builtin import BUILTIN, DATASETS, SUBSETS, read_builtin
from divlib.datasets.cache import files_key, stack_images
from divlib.datasets.copies import find_copies
from divlib.datasets.earlier import conventions_for
from divlib.datasets.files.contents import TODAY
from divlib.datasets.files.dataset import load_path, load_unsplit
from divlib.datasets.files.listing import Request
from divlib.datasets.files.search import find_images
from divlib.datasets.holdout import canonical_order, divide, take
from divlib.datasets.images import fit_picture, read_picture
from divlib.datasets.ranges import RELEASED, Reading, check_reading
from divlib.datasets.shapes import DEFAULT_MAX_SIDE, Shape, Size, check_channels, check_shape, check_size
from divlib.datasets.splits import Dataset, Split, content_ranks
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
    name = str(name_or_path)
    path = Path(name_or_path).expanduser()
    if name and path.exists() and name_or_path not in DATASETS:
        conventions = conventions_for(reading, legacy)
        return load_path(path, Request(conventions, sides, channels, check_size(max_side)[0], group, reading))
    if path.suffix or len(path.parts) > 1:
        raise ValueError(f"there is no file or folder {path}")
    check_name("data set or folder", name, DATASETS)
    if group is not None:
        raise ValueError(f"the built-in set {name} has no groups")
    own = BUILTIN[name].shape
    shape = (channels or own[0], *(sides or own[1:]))
    test = read_builtin(name, "test", subset, shape)  # the smaller one first, so that a missing file is reported sooner
    train = read_builtin(name, "train", subset, shape)
    return Dataset(train, test, BUILTIN[name].class_names(), reading=reading or {})


def load_split(
    path: str | Path,
    classes: Sequence[str],
    shape: Shape,
    reading: Reading | None = None,
    *,
    group: str | None = None,
    trained_groups: Collection[int] = (),
) -> Split:
    """All the images of a folder, a CSV or an .npz as one Split, whatever splits it names: new data for a model.

    `classes`, `shape` and `reading` are those of the data that the model was trained on. A class may be missing, and
    one that is not in `classes` is refused by name. `trained_groups` are the `groups` of that data: with
    `group="folder"`, a CSV's folders are matched to them under whichever root they lie.
    """
    check_reading(reading)
    channels, height, width = check_shape(shape)
    path = Path(path).expanduser()
    if not path.exists():
        raise ValueError(f"there is no file or folder {path}")
    conventions = TODAY._replace(decode=conventions_for(reading).decode)
    request = Request(conventions, (height, width), channels, group=group, reading=reading, classes=classes)
    return load_unsplit(path, request, trained_groups)


def read_image(path: str | Path, shape: Shape, reading: Reading | None = None) -> Tensor:
    """An image file as a uint8 tensor of `shape` (C, H, W), made exactly as `load_dataset` makes it.

    The image is turned upright, laid over white, turned grey or colour, and resized (bilinear, antialiased).
    Pass the data set's `reading`: without it, the range of a 16-bit or float file is guessed from that file alone.
    """
    shape = check_shape(shape)
    check_reading(reading)
    return fit_picture(read_picture(Path(path), reading, conventions_for(reading).decode), shape)


def read_images(source: str | Path, shape: Shape, reading: Reading | None = None) -> Tensor:
    """`read_image` of every image in a folder, at any depth."""
    paths = list(find_images(source))
    images = (read_image(path, shape, reading) for path in paths)
    return stack_images(images, (len(paths), *shape), lambda: f"{files_key(paths)} {reading}", keep=True)


def hold_out(
    split: Split, share: float, reading: Reading | None = None, *, legacy: bool = False
) -> tuple[Split, Split]:
    """Cut `share` of each class off a split, and return (rest, held), each in the order it had.

    Identical images and near copies stay on one side, and so does each group, so the share is then only near.
    Every class keeps at least one image in the rest. A part too large for memory is a memory-mapped copy.
    With `legacy`, the cut is that of the releases before 0.2.0, which part near copies; `reading="released"` parts
    identical images too.
    """
    if not 0 < share < 1:
        raise ValueError(f"the share to hold out must lie between 0 and 1, not {share!r}")
    check_reading(reading)
    labels = split.labels.cpu()
    ranks = content_ranks(split.images)
    together = conventions_for(reading, legacy).inseparable(labels, ranks, find_copies(ranks, split))
    rest, held = divide(split, canonical_order(ranks, labels), together, share)
    return take(split, rest.sort().values), take(split, held.sort().values)
