"""Diverse, calibrated ensembles of image classifiers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from divlib import metrics, regularizers
    from divlib.datasets import load_dataset
    from divlib.datasets.corruptions import CORRUPTIONS, corrupt
    from divlib.evaluation import calibrate, evaluate
    from divlib.models import (
        BatchEnsemble,
        CustomEnsemble,
        DeepEnsemble,
        FDLEnsemble,
        TreeNet,
        backbone,
        forward_with_noise,
        load,
        save,
    )
    from divlib.study.records.tidy import load_records
    from divlib.study.records.trained import load_trained
    from divlib.training import Recipe, Speed, fit

__version__ = "0.2.0"
# Each module is imported when one of its names is first used, so that the command line can answer without PyTorch.
_EXPORTS = {
    "datasets": ("load_dataset",),
    "datasets.corruptions": ("CORRUPTIONS", "corrupt"),
    "evaluation": ("calibrate", "evaluate"),
    "metrics": (),
    "models": (
        "BatchEnsemble",
        "CustomEnsemble",
        "DeepEnsemble",
        "FDLEnsemble",
        "TreeNet",
        "backbone",
        "forward_with_noise",
        "load",
        "save",
    ),
    "regularizers": (),
    "study.records.tidy": ("load_records",),
    "study.records.trained": ("load_trained",),
    "training": ("Recipe", "Speed", "fit"),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = ["metrics", "regularizers", *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"divlib.{_HOMES[name]}"), name)
    if name in _EXPORTS:
        return import_module(f"divlib.{name}")
    raise AttributeError(f"module 'divlib' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
