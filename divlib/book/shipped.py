"""The trained ResNet-20s that ship with the book, and a photograph to show them."""

from torch import Tensor

from divlib.book.style import colour, method_label
from divlib.datasets import read_image
from divlib.files import BOOK_ROOT
from divlib.models import Ensemble, load
from divlib.study.papers.experiments import PAIRS
from divlib.study.papers.selection import Selection
from divlib.study.records.store import MODELS

CAPTION = "The shipped TreeNets of two ResNet-20s: CIFAR-10, 16 epochs, seed 0."
COLOURS = {method_label(row.method): colour(row.method) for row in PAIRS}


def models() -> dict[str, Ensemble]:
    """The independent TreeNet of two, the one with Sample Diversity and its control, by their labels."""
    ids = {method_label(row.method): Selection("overnight").spec(row).id for row in PAIRS}
    return {label: load(MODELS / "overnight" / f"{id}.safetensors") for label, id in ids.items()}


def cat() -> Tensor:
    """One uint8 image, (1, 3, 32, 32), by Stefan van der Walt (CC0)."""
    return read_image(BOOK_ROOT / "data" / "photos" / "cat.png", (3, 32, 32))[None]
