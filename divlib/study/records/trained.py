"""The ensembles that records were made from."""

from pathlib import Path

from torch import nn

from divlib.models import Ensemble, load
from divlib.study.papers.profiles import PROFILES
from divlib.study.records.store import Store, records_folder


def load_trained(id: str, records: str | Path = "runs", model: nn.Module | None = None) -> Ensemble:
    """The trained ensemble of a record, shipped or in your folder `records`, on the CPU and in eval mode.

    `load_records` gives the ids, and `has_weights` there says which can be loaded. Shipped weights are stored in half
    precision. If the run had your own network, pass one as `model`.
    """
    root = records_folder(records)
    for profile in PROFILES:
        if weights := Store(profile, root).weights(id):
            return load(weights, model)
    raise ValueError(f"no run {id!r} has weights, shipped or in {root}: see has_weights in divlib.load_records")
