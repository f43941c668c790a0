"""Two runs compared image by image, which tells far smaller differences than their two intervals do."""

from typing import Any

import pandas as pd
from scipy.stats import binomtest, ttest_1samp

from divlib.datasets.splits import content_digests
from divlib.project.assessment import Assessment


def paired(run: Assessment, first: Assessment) -> dict[str, Any] | None:
    """`run` minus `first` on the clean test images that both have, if there are any, with two-sided p-values.

    A group, or the copies of an image, count once. Accuracy has the exact sign test, which on single images is
    McNemar's. NLL has the t test, if both models have a temperature.
    """
    by_file = run.trained.shape != first.trained.shape
    ours, theirs = (_rows(one, by_file) for one in (run, first))
    shared = theirs.index.intersection(ours.index)
    if shared.empty:
        return None
    gains = ours.loc[shared, ["right", "nll"]] - theirs.loc[shared, ["right", "nll"]]
    totals = gains.groupby(theirs.unit.loc[shared]).sum()
    better = int((totals.right > 0).sum())
    worse = int((totals.right < 0).sum())
    found = {
        "images": len(shared),
        "better": better,
        "worse": worse,
        "accuracy": gains.right.mean(),
        "accuracy_p": float(binomtest(better, better + worse).pvalue) if better + worse else 1.0,
    }
    if run.trained.model.temperature and first.trained.model.temperature:
        varies = totals.nll.nunique() > 1
        found |= {"nll": gains.nll.mean(), "nll_p": float(ttest_1samp(totals.nll, 0).pvalue) if varies else 1.0}
    return found


def _rows(run: Assessment, by_file: bool) -> pd.DataFrame:
    """The test images, indexed by their files or their pixels, and by a count that tells equal ones apart."""
    if by_file and run.files:
        keys = pd.Series([str(file.resolve()) for file in run.files])
    else:
        keys = pd.Series([digest.hex() for digest in content_digests(run.test.images)])
    rows = run.images[["right", "nll"]].astype(float).assign(unit=run.units.numpy())
    return rows.set_index([keys, keys.groupby(keys).cumcount()])
