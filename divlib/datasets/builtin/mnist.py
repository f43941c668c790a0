"""MNIST, from where torchvision downloads it and keeps it."""

from pathlib import Path

from divlib.datasets.builtin.downloads import Source, fetch
from divlib.datasets.errors import errors_naming
from divlib.datasets.splits import Split


def read_mnist(split: str, reduced: bool) -> Split:
    from torchvision.datasets.mnist import read_image_file, read_label_file

    stem = "train" if split == "train" else "t10k"
    path = _fetch(f"{stem}-images-idx3-ubyte")
    with errors_naming(path):
        images = read_image_file(str(path))
    path = _fetch(f"{stem}-labels-idx1-ubyte")
    with errors_naming(path):
        labels = read_label_file(str(path))
        if len(labels) != len(images) or (labels > 9).any():
            raise ValueError(f"it does not hold one digit for each of {len(images):,} images")
    return Split(images.unsqueeze(1), labels)


def _fetch(name: str) -> Path:
    from torchvision.datasets import MNIST

    archive = f"{name}.gz"
    url = f"https://ossci-datasets.s3.amazonaws.com/mnist/{archive}"
    return fetch(Source(url, dict(MNIST.resources)[archive], f"MNIST/raw/{name}"))
