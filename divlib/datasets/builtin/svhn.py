"""SVHN's cropped digits."""

import numpy as np
import torch

from divlib.datasets.builtin.downloads import Source, fetch
from divlib.datasets.errors import errors_naming
from divlib.datasets.splits import Split

_HOME = "http://ufldl.stanford.edu/housenumbers"
SOURCES = {
    "train": Source(f"{_HOME}/train_32x32.mat", "e26dedcc434d2e4c54c9b2d4a06d8373", "train_32x32.mat"),
    "test": Source(f"{_HOME}/test_32x32.mat", "eb5a983be6a315427106f1b164d9cef3", "test_32x32.mat"),
}
# Both parts come from the train file. The cut falls between two house numbers, so they share no photograph.
REDUCED = {"train": slice(0, 15_999), "test": slice(15_999, 20_000)}


def read_svhn(split: str, reduced: bool) -> Split:
    from scipy.io import loadmat

    part = REDUCED[split] if reduced else slice(None)
    with errors_naming(path := fetch(SOURCES["train" if reduced else split])):
        arrays = loadmat(str(path), variable_names=("X", "y"))
        images, labels = arrays["X"].transpose(3, 2, 0, 1), arrays["y"].ravel()
        if images.shape != (len(labels), 3, 32, 32) or images.dtype != np.uint8:
            raise ValueError("it does not hold one 32x32 colour image for each label")
        if reduced and len(labels) < part.stop:
            raise ValueError(f"it holds {len(labels):,} images, and the reduced subset needs {part.stop:,}")
    digits = labels[part].astype(np.int64) % 10  # the files store the digit 0 as 10
    return Split(torch.from_numpy(images[part].copy()), torch.from_numpy(digits))
