"""SVHN's cropped digits. torchvision's reader is not used, since it refuses a file with fewer images."""

import numpy as np
import torch

from divlib.datasets.builtin.downloads import Source, fetch
from divlib.datasets.errors import errors_naming
from divlib.datasets.splits import Split

# Both parts come from the train file. The cut falls between two house numbers, so they share no photograph.
REDUCED = {"train": slice(0, 15_999), "test": slice(15_999, 20_000)}


def read_svhn(split: str, reduced: bool) -> Split:
    from scipy.io import loadmat
    from torchvision.datasets import SVHN

    part = REDUCED[split] if reduced else slice(None)
    url, name, md5 = SVHN.split_list["train" if reduced else split]
    path = fetch(Source(url, md5, name))
    with errors_naming(path):
        arrays = loadmat(str(path), variable_names=("X", "y"))
        images = arrays["X"].transpose(3, 2, 0, 1)
        labels = arrays["y"].ravel()
        if reduced and len(labels) < part.stop:
            raise ValueError(f"it holds {len(labels):,} images, and the reduced subset needs {part.stop:,}")
    digits = labels[part].astype(np.int64) % 10  # the files store the digit 0 as 10
    return Split(torch.from_numpy(images[part].copy()), torch.from_numpy(digits))
