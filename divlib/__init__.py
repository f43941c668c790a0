"""Diverse, calibrated ensembles of image classifiers."""

from divlib import metrics, regularizers
from divlib.datasets import load_dataset
from divlib.datasets.corruptions import CORRUPTIONS, corrupt
from divlib.evaluation import evaluate
from divlib.models import BatchEnsemble, DeepEnsemble, FDLEnsemble, TreeNet, backbone, forward_with_noise, load, save
from divlib.training import Recipe, Speed, fit

__version__ = "0.1.0"
__all__ = [
    "CORRUPTIONS",
    "BatchEnsemble",
    "DeepEnsemble",
    "FDLEnsemble",
    "Recipe",
    "Speed",
    "TreeNet",
    "backbone",
    "corrupt",
    "evaluate",
    "fit",
    "forward_with_noise",
    "load",
    "load_dataset",
    "metrics",
    "regularizers",
    "save",
]
