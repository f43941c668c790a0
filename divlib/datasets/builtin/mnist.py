"""MNIST, from where torchvision downloads it and keeps it."""

from collections.abc import Callable

from torch import Tensor

from divlib.datasets.builtin.downloads import Source, fetch
from divlib.datasets.errors import errors_naming
from divlib.datasets.splits import Split


def read_mnist(split: str, reduced: bool) -> Split:
    from torchvision.datasets.mnist import read_image_file, read_label_file

    stem = "train" if split == "train" else "t10k"
    images = _read(f"{stem}-images-idx3-ubyte", read_image_file)
    return Split(images.unsqueeze(1), _read(f"{stem}-labels-idx1-ubyte", read_label_file))


def _read(name: str, reader: Callable[[str], Tensor]) -> Tensor:
    from torchvision.datasets import MNIST

    archive = f"{name}.gz"
    url = f"https://ossci-datasets.s3.amazonaws.com/mnist/{archive}"
    path = fetch(Source(url, dict(MNIST.resources)[archive], f"MNIST/raw/{name}"))
    with errors_naming(path):
        return reader(str(path))
