"""Backbones, and the ensembles built on them."""

from divlib.models.backbones import backbone
from divlib.models.batch import BatchEnsemble
from divlib.models.branched import DeepEnsemble, TreeNet
from divlib.models.custom import CustomEnsemble
from divlib.models.ensemble import Ensemble
from divlib.models.fdl import FDLEnsemble
from divlib.models.kinds import ENSEMBLES
from divlib.models.noise import forward_with_noise
from divlib.models.storage import load, save

__all__ = [
    "ENSEMBLES",
    "BatchEnsemble",
    "CustomEnsemble",
    "DeepEnsemble",
    "Ensemble",
    "FDLEnsemble",
    "TreeNet",
    "backbone",
    "forward_with_noise",
    "load",
    "save",
]
