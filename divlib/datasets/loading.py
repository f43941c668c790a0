"""One way in for every data set."""

from pathlib import Path

from divlib._names import check_name
from divlib.datasets.builtin import DATASETS, SUBSETS, load_builtin
from divlib.datasets.files.dataset import load_path
from divlib.datasets.images import reshape_images
from divlib.datasets.shapes import DEFAULT_MAX_SIDE, Size, check_channels, check_size
from divlib.datasets.splits import Dataset, Split


def load_dataset(
    name_or_path: str | Path,
    *,
    subset: str = "full",
    size: Size | None = None,
    channels: int | None = None,
    max_side: int = DEFAULT_MAX_SIDE,
) -> Dataset:
    """A built-in data set, downloaded on first use, or your own.

    Args:
        name_or_path: A built-in name, a folder with one subfolder per class, a CSV of paths and labels, or an .npz.
            If your data has no test split, a fifth of each class is held out as one.
        subset: "reduced" takes fixed parts of CIFAR-100, SVHN and Tiny ImageNet, and leaves other data whole.
        size: A side or (height, width) to resize to. By default the images' median size.
        channels: 1 for grey or 3 for colour. By default 3 if any image has colour.
        max_side: Without a `size`, your own images are shrunk in proportion until neither side exceeds this.
    """
    check_name("subset", subset, SUBSETS)
    sides = None if size is None else check_size(size)
    channels = None if channels is None else check_channels(channels)
    name, path = str(name_or_path), Path(name_or_path).expanduser()
    if name and path.exists() and name_or_path not in DATASETS:
        return load_path(path, sides, channels, check_size(max_side)[0])
    if path.suffix or len(path.parts) > 1:
        raise ValueError(f"there is no file or folder {path}")
    check_name("data set or folder", name, DATASETS)
    data = load_builtin(name, subset)
    _, own_channels, height, width = data.train.images.shape
    shape = (channels or own_channels, *(sides or (height, width)))
    train, test = (Split(reshape_images(split.images, shape), split.labels) for split in (data.train, data.test))
    return Dataset(train, test, data.classes)
