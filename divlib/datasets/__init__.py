"""Readers, downloads, augmentation and corruptions."""

from divlib.datasets.arrays import as_images, as_split
from divlib.datasets.builtin import BUILTIN, DATASETS, load_official_corruption, load_unlabelled
from divlib.datasets.copies import warn_of_overlap
from divlib.datasets.files.search import find_images
from divlib.datasets.loading import hold_out, load_dataset, load_split, read_image
from divlib.datasets.ranges import RELEASED, Reading
from divlib.datasets.splits import Dataset, Split, content_order, fingerprint

__all__ = [
    "BUILTIN",
    "DATASETS",
    "RELEASED",
    "Dataset",
    "Reading",
    "Split",
    "as_images",
    "as_split",
    "content_order",
    "find_images",
    "fingerprint",
    "hold_out",
    "load_dataset",
    "load_official_corruption",
    "load_split",
    "load_unlabelled",
    "read_image",
    "warn_of_overlap",
]
