"""From predictions to the rows of a `Scores`."""

import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import torch
from torch import Tensor

from divlib import metrics
from divlib.metrics._inputs import safe_log
from divlib.metrics.diversity import image_disagreement, image_entropy, image_jsd

HISTOGRAM_BINS = 100
PerImage: TypeAlias = dict[str, Tensor]


def per_image(member_probs: Tensor, probs: Tensor, labels: Tensor | None = None) -> PerImage:
    """What the scores need to know of each image, so that the members' probabilities can be let go."""
    known = {"probs": probs, "jsd": image_jsd(member_probs), "disagreement": image_disagreement(member_probs)}
    if labels is None:
        return known
    labels = labels.cpu()
    oracle = -safe_log(member_probs.amax(0).gather(1, labels[:, None])[:, 0])
    return known | {"labels": labels, "oracle_nll": oracle, "member_correct": (member_probs.argmax(-1) == labels).T}


def join(parts: Iterable[PerImage]) -> PerImage:
    parts = list(parts)
    return {key: torch.cat([part[key] for part in parts]) for key in parts[0]}


def brief(images: PerImage) -> dict[str, Any]:
    probs, labels = images["probs"], images["labels"]
    return {"count": len(labels), "accuracy": metrics.accuracy(probs, labels), "nll": metrics.nll(probs, labels)}


def summary(images: PerImage, clean_temperature: float | None) -> dict[str, Any]:
    """Without a `clean_temperature`, the images are the clean ones, and cross-validation stands in for it."""
    probs, labels = images["probs"], images["labels"]
    scaled = metrics.cross_validated_scaling(probs, labels, folds=min(5, len(labels)))
    by_clean = scaled if clean_temperature is None else metrics.apply_temperature(probs, clean_temperature)
    row = brief(images)
    for suffix, p in {"": probs, "_scaled": scaled, "_clean_t": by_clean}.items():
        row[f"nll{suffix}"], row[f"brier{suffix}"] = metrics.nll(p, labels), metrics.brier(p, labels)
        row[f"ece{suffix}"], row[f"ece15{suffix}"] = metrics.ece(p, labels), metrics.ece(p, labels, bins=15)
        for name, values in zip(("count", "confidence", "accuracy"), metrics.reliability(p, labels), strict=True):
            row[f"bin_{name}{suffix}"] = values.tolist()
    return row | {
        "temperature": metrics.fit_temperature(probs, labels),
        "entropy": metrics.entropy(probs),
        **{key: images[key].mean().item() for key in ("jsd", "oracle_nll", "disagreement")},
        "member_accuracy": images["member_correct"].double().mean(0).tolist(),
    }


def detection(inside: PerImage, outside: PerImage) -> list[dict[str, Any]]:
    """A row for each score. The histograms have equal bins on 0..1; the entropy and the mutual information are
    divided by log(classes), and are low on familiar images."""
    rows = []
    for score, sign in (("confidence", 1), ("entropy", -1), ("mutual_information", -1)):
        known, unknown = _score(score, inside), _score(score, outside)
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


def _score(name: str, images: PerImage) -> Tensor:
    probs = images["probs"]
    if name == "mutual_information":
        return images["jsd"] / math.log(probs.shape[-1])
    return probs.amax(-1) if name == "confidence" else image_entropy(probs)
