"""From predictions to the rows of a `Scores`."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from divlib import metrics
from divlib.evaluation.pool import Pool
from divlib.metrics.calibration import (
    ECE_BINS,
    FOLDS,
    RELIABILITY_BINS,
    binned,
    binned_error,
    image_brier,
    image_correct,
    image_nll,
)
from divlib.metrics.diversity import image_disagreement, image_entropy, image_jsd, image_oracle_nll

HISTOGRAM_BINS = 100
type PerImage = dict[str, Tensor]


def per_image(member_probs: Tensor, probs: Tensor, labels: Tensor | None = None) -> PerImage:
    """What the scores need to know of each image, so that the probabilities can be let go."""
    jsd = image_jsd(member_probs)
    known = {"confidence": probs.amax(-1), "entropy": image_entropy(probs), "jsd": jsd}
    known["mutual_information"] = jsd / math.log(probs.shape[-1])
    if labels is None:
        return known
    of_members = {
        "disagreement": image_disagreement(member_probs),
        "oracle_nll": image_oracle_nll(member_probs, labels),
        "member_correct": image_correct(member_probs, labels).T,
    }
    return known | {"labels": labels} | _graded(probs, labels) | of_members


def join(parts: Iterable[PerImage]) -> PerImage:
    parts = list(parts)
    return {key: torch.cat([part[key] for part in parts]) for key in parts[0]}


def corruption_row(images: PerImage) -> dict[str, Any]:
    accuracy = images["correct"].mean().item()
    nll = images["nll"].mean().item()
    return {"count": len(images["labels"]), "accuracy": accuracy, "nll": nll}


def severity_row(images: PerImage, pool: Pool, clean_temperature: float | None) -> dict[str, Any]:
    """Without a `clean_temperature`, the images are the clean ones, and cross-validation stands in for it."""
    labels = images["labels"]
    fold = torch.arange(len(labels)) % FOLDS
    fitted = torch.tensor([pool.temperature(labels, fold != held) for held in fold.unique()], dtype=torch.float64)
    scaled = _graded_at(fitted[fold], pool, labels)
    by_clean = _graded_at(fitted.new_full(fold.shape, clean_temperature), pool, labels) if clean_temperature else scaled
    row = corruption_row(images)
    for suffix, graded in {"": images, "_scaled": scaled, "_clean_t": by_clean}.items():
        fine = binned(graded["confidence"], graded["correct"], ECE_BINS)
        coarse = binned(graded["confidence"], graded["correct"], RELIABILITY_BINS)
        row |= {f"{key}{suffix}": graded[key].mean().item() for key in ("nll", "brier")}
        row[f"ece{suffix}"] = binned_error(*fine)
        row[f"ece15{suffix}"] = binned_error(*coarse)
        for name, values in zip(("count", "confidence", "accuracy"), coarse, strict=True):
            row[f"bin_{name}{suffix}"] = values.tolist()
    return row | {
        "temperature": pool.temperature(labels, torch.ones_like(fold, dtype=torch.bool)),
        **{key: images[key].mean().item() for key in ("entropy", "jsd", "oracle_nll", "disagreement")},
        "member_accuracy": images["member_correct"].mean(0).tolist(),
    }


def _graded(probs: Tensor, labels: Tensor) -> PerImage:
    return {
        "confidence": probs.amax(-1),
        "correct": image_correct(probs, labels),
        "nll": image_nll(probs, labels),
        "brier": image_brier(probs, labels),
    }


def _graded_at(temperatures: Tensor, pool: Pool, labels: Tensor) -> PerImage:
    """Each image, graded at its own temperature."""
    blocks = pool.blocks(temperatures[:, None], labels)
    return join(_graded((log_probs / temperature).softmax(-1), truth) for log_probs, temperature, truth in blocks)


def ood_rows(inside: PerImage, outside: PerImage) -> list[dict[str, Any]]:
    """A row for each score. The histograms have equal bins on 0..1; the entropy and the mutual information are
    divided by log(classes), and are low on familiar images."""
    rows = []
    for score, sign in (("confidence", 1), ("entropy", -1), ("mutual_information", -1)):
        known = inside[score]
        unknown = outside[score]
        rows.append(
            {
                "score": score,
                "auroc": metrics.auroc(sign * known, sign * unknown),
                "fpr95": metrics.fpr_at_95_tpr(sign * known, sign * unknown),
                "in_histogram": known.clamp(0, 1).histc(HISTOGRAM_BINS, 0, 1).long().tolist(),
                "out_histogram": unknown.clamp(0, 1).histc(HISTOGRAM_BINS, 0, 1).long().tolist(),
            }
        )
    return rows
