"""What a record says of a model: its tables once it is trained, and the test scores of its curve."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import pandas as pd
from torch import Tensor

from divlib import metrics
from divlib.datasets import BUILTIN, Dataset, content_order, load_official_corruption
from divlib.evaluation.predictor import Predictor
from divlib.evaluation.scores import score
from divlib.evaluation.shifted import Shifted
from divlib.models import Ensemble
from divlib.models.checks import Diverged
from divlib.spec import Spec
from divlib.study.running.probes import BAND_IMAGES, CHANNEL_IMAGES, by_band, by_channel, remeasured
from divlib.study.running.readings import misprepared, predicted, stopped_early

EPOCHS_BETWEEN_TESTS = 5
TESTED = {"accuracy": metrics.accuracy, "ece": metrics.ece, "nll": metrics.nll}


def tables(
    spec: Spec, model: Ensemble, data: Dataset, ood: dict[str, Tensor], progress: Callable[[int, int], object]
) -> dict[str, Any]:
    """Each of a record's tables, as columns. One that does not apply to the run is empty."""
    shift = spec.shift != "none"
    shifted = _shifted(spec, data, sliced=spec.shift == "sliced")
    severities = _severities(spec)
    builtin = spec.dataset in BUILTIN
    if "tinyimagenet" in ood and spec.takes_any_size and data.shape[0] == 3:
        ood = ood | {f"tinyimagenet_{slip}": images for slip, images in misprepared(ood["tinyimagenet"]).items()}

    found = vars(score(model, shifted, shift, ood, progress))
    found["stopped_early"] = stopped_early(model, shifted, severities if builtin else [])
    found["bands"] = by_band(model, data.test[shifted.order[:BAND_IMAGES]]) if shift else pd.DataFrame()
    again = partial(remeasured, model, data.train.images, shifted, severities)
    found["remeasured"] = again()
    found["remeasured_augmented"] = again(spec.recipe.padding(data.shape), spec.recipe.flip)
    probed = (spec.architecture, spec.members, spec.norm) == ("deep", 1, "batch") and spec.takes_any_size and builtin
    found["channels"] = by_channel(model, data.test[shifted.order[:CHANNEL_IMAGES]]) if probed else pd.DataFrame()
    return {name: table.to_dict("list") for name, table in found.items()}


def curve_scores(spec: Spec, model: Ensemble, data: Dataset, epoch: int) -> dict[str, float]:
    """Every fifth epoch on a built-in set: raw test scores, clean and at severity 5. Nothing is chosen by them."""
    scores: dict[str, float] = {}
    if epoch % EPOCHS_BETWEEN_TESTS == 0 and spec.dataset in BUILTIN:
        predict = Predictor(model)
        shifted = _shifted(spec, data, sliced=True)
        for severity in _severities(spec):
            with suppress(Diverged):  # the loop says so itself, with the curve
                probs, labels = predicted(predict, shifted.at(severity))
                scores |= {f"test_{name}_{severity}": metric(probs, labels) for name, metric in TESTED.items()}
    return scores


def _severities(spec: Spec) -> list[int]:
    return [0] if spec.shift == "none" else [0, 5]


def _shifted(spec: Spec, data: Dataset, sliced: bool) -> Shifted:
    official = partial(load_official_corruption, spec.dataset) if spec.corruptions == "official" else None
    return Shifted(data.test, content_order(data.test.images), sliced, official)
