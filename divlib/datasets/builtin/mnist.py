"""MNIST's idx files, where torchvision keeps them."""

import math

import numpy as np
import torch

from divlib.datasets.builtin.downloads import Source, fetch
from divlib.datasets.errors import errors_naming
from divlib.datasets.splits import Split

SOURCES = {
    name: Source(f"https://ossci-datasets.s3.amazonaws.com/mnist/{name}.gz", md5, f"MNIST/raw/{name}")
    for name, md5 in {
        "train-images-idx3-ubyte": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "train-labels-idx1-ubyte": "d53e105ee54ea40749a09fcbcd1e9432",
        "t10k-images-idx3-ubyte": "9fb629c4189551a2d022fa330f9573f3",
        "t10k-labels-idx1-ubyte": "ec29112dd5afa0611ce80d1b7f02629c",
    }.items()
}


def read_mnist(split: str, reduced: bool) -> Split:
    stem = "train" if split == "train" else "t10k"
    images = _read_idx(SOURCES[f"{stem}-images-idx3-ubyte"], dimensions=3)
    labels = _read_idx(source := SOURCES[f"{stem}-labels-idx1-ubyte"], dimensions=1)
    if len(labels) != len(images) or (labels > 9).any():
        raise ValueError(f"cannot read {source.path}: it does not hold one digit for each of {len(images):,} images")
    return Split(torch.from_numpy(images).unsqueeze(1), torch.from_numpy(labels).long())


def _read_idx(source: Source, dimensions: int) -> np.ndarray:
    with errors_naming(path := fetch(source)), path.open("rb") as file:
        header = np.fromfile(file, ">u4", 1 + dimensions).tolist()
        values = np.fromfile(file, np.uint8)
        if len(header) <= dimensions or header[0] != 0x800 + dimensions or values.size != math.prod(header[1:]):
            raise ValueError("it is truncated or damaged")
    return values.reshape(header[1:])
