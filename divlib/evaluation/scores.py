"""Scoring an ensemble on clean, corrupted and unfamiliar images."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor, nn

from divlib.datasets import Split, content_order
from divlib.datasets.corruptions import CORRUPTIONS
from divlib.datasets.sources import as_one_split, check_labels
from divlib.evaluation.ood import ood_sets
from divlib.evaluation.pool import Pool
from divlib.evaluation.predictor import Predictor
from divlib.evaluation.rows import PerImage, corruption_row, join, ood_rows, per_image, severity_row
from divlib.evaluation.shifted import SEVERITIES, Shifted
from divlib.models import DeepEnsemble, Ensemble
from divlib.models.checks import check_ensemble, count_classes
from divlib.text import check_name

if TYPE_CHECKING:  # the functions import it, since `divlib predict` starts a tenth sooner without
    import pandas as pd

SMALL_TEST_SET = 1900


@dataclass(frozen=True, eq=False)
class Scores:
    """Three DataFrames: `severity` (0 is clean), `corruptions` and `ood`.

    NLL, Brier and ECE come three ways: raw; `_scaled`, by a temperature cross-validated at that severity; and
    `_clean_t`, by the model's own temperature, or else by the one that fits the clean test images.
    """

    severity: "pd.DataFrame"
    corruptions: "pd.DataFrame"
    ood: "pd.DataFrame"

    def to_frame(self) -> "pd.DataFrame":
        """Every single-number metric, with a row for each severity."""
        return self.severity.set_index("severity").select_dtypes("number")

    def __repr__(self) -> str:
        return repr(self.to_frame())

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(float_format="{:.3f}".format)


def evaluate(
    model: nn.Module,
    test: Any,
    *,
    shift: bool | Literal["sliced", "full"] = True,
    ood: Any = None,
    corrupted: Callable[[str, int], Split] | None = None,
    progress: Callable[[int, int], object] | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> Scores:
    """Score an ensemble, on the device where it is. The result does not depend on the order of the images.

    Args:
        model: any of the ensembles, or a trained network, which is scored as `DeepEnsemble.from_members([model])`.
        test: a data set's `.test`, a pair (images, labels) of arrays, or a torch Dataset or DataLoader.
        shift: "sliced" gives each of the 19 corruptions its own slice of the images; "full" runs each on all of them.
            True is "sliced" from 1,900 images up and "full" below. False scores the clean images only.
        ood: unfamiliar images to tell from the test images, or a dict of such sets by name. They may be an array,
            a split, or a Dataset or DataLoader whose labels, if it has any, are ignored.
        corrupted: returns ready-made images for (corruption, severity), in place of generated ones.
        progress: called with (sets done, sets).
        mean, std: for a bare network, the normalisation that it was trained with; see `DeepEnsemble.from_members`.
    """
    if isinstance(model, nn.Module) and not isinstance(model, Ensemble):
        device = next(model.parameters(), torch.empty(0)).device
        model = DeepEnsemble.from_members([model], mean=mean, std=std).to(device)
    elif mean is not None or std is not None:
        raise ValueError("mean and std are for a bare network: an ensemble has been given its own")
    check_ensemble(model)
    test = as_one_split(test, model.classes)
    if shift is True:
        shift = "sliced" if len(test) >= SMALL_TEST_SET else "full"
    if shift:
        check_name("shift", shift, ("sliced", "full"))
    check_labels(test.labels, count_classes(model, test.images[:2].to(model.device)))
    shifted = Shifted(test, content_order(test.images), shift == "sliced", corrupted, scaled=True)
    return score(model, shifted, bool(shift), ood_sets(ood, test), progress)


def score(
    model: Ensemble,
    shifted: Shifted,
    shift: bool,
    unfamiliar: Mapping[str, Tensor],
    progress: Callable[[int, int], object] | None,
) -> Scores:
    """`evaluate`, on checked arguments. Here the unfamiliar images may have any size that the network takes."""
    import pandas as pd

    needed = len(CORRUPTIONS) if shifted.sliced else 2
    if len(shifted.test) < needed:
        raise ValueError(f"scoring needs at least {needed} test images, not {len(shifted.test)}")
    predict = Predictor(model)

    with Pool() as pool:
        clean = _predict_parts(predict, shifted.at(0), pool)
        rows = [{"severity": 0, **severity_row(clean, pool, model.temperature)}]
    per_corruption = []
    temperature = model.temperature or rows[0]["temperature"]
    for severity in SEVERITIES if shift else ():
        with Pool() as pool:
            each = []
            for name in CORRUPTIONS:
                each.append(_predict_parts(predict, shifted.parts(name, severity), pool))
                per_corruption.append({"corruption": name, "severity": severity, **corruption_row(each[-1])})
                if progress:
                    progress(len(per_corruption), len(SEVERITIES) * len(CORRUPTIONS))
            rows.append({"severity": severity, **severity_row(join(each), pool, temperature)})

    separation = []
    for name, images in unfamiliar.items():
        outside = join(per_image(*piece) for piece in predict.pieces(images))
        separation += [{"set": name, **row} for row in ood_rows(clean, outside)]
    return Scores(pd.DataFrame(rows), pd.DataFrame(per_corruption), pd.DataFrame(separation))


def _predict_parts(predict: Predictor, parts: Iterable[Split], pool: Pool) -> PerImage:
    """Predict a batch at a time, and leave the probabilities to the `pool`."""
    batches = []
    for part in parts:
        rest = part.labels.cpu()
        for member_probs, probs in predict.pieces(part.images):
            labels, rest = rest.tensor_split([len(probs)])
            pool.add(probs)
            batches.append(per_image(member_probs, probs, labels))
    return join(batches)
