"""The claims that the book judges, the papers' and ours. Each is a comparison between rows."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from divlib.study.papers.rows import Row

_NAMES = {"deep": "Deep Ensemble", "tree": "TreeNet", "batch": "BatchEnsemble"}


@dataclass(frozen=True)
class Claim:
    """The effect is the sum of `metric` over the `first` rows minus that over the `second`, divided by `count`.

    Attributes:
        experiment: the one whose table holds these rows.
        published_as: the printed metric, where we measure another that may be what it means. Such a claim is ours.
        seen: how many `cpu` seeds had been looked at before their number was fixed.
        predicted: whether it follows from a hypothesis of ours, and so holds or fails.
    """

    chapter: str
    experiment: str
    text: str
    first: tuple[Row, ...]
    second: tuple[Row, ...]
    metric: str = "accuracy"
    severity: int = 5
    expect: Literal["higher", "lower", "equal"] = "higher"
    count: int = 1
    published_as: str | None = None
    seen: int = 5
    ours: bool = False
    predicted: bool = False

    @property
    def rows(self) -> tuple[Row, ...]:
        return self.first + self.second


def _each(chapter: str, text: str, first: str, second: str, **options: Any) -> list[Claim]:
    """One claim for each of the first paper's ensembles."""
    experiment = "why" if chapter == "why" else "table1"
    claims = {
        k: Claim(chapter, experiment, f"{text} ({name})", (Row(first, k),), (Row(second, k),), **options)
        for k, name in _NAMES.items()
    }
    return [claim if kind == "tree" else replace(claim, seen=3) for kind, claim in claims.items()]


def _of_two(kind: str, experiment: str) -> Claim:
    sd, independent = Row("sd", kind, members=2), Row("none", kind, members=2)
    return Claim("architectures", experiment, f"{_SD} ({_NAMES[kind]} of 2)", (sd,), (independent,), seen=0)


def _tree(
    chapter: str,
    experiment: str,
    text: str,
    first: str = "sd",
    second: str = "none",
    dataset: str = "cifar10",
    **options: Any,
) -> Claim:
    rows = (Row(first, dataset=dataset),), (Row(second, dataset=dataset),)
    return Claim(chapter, experiment, f"{text} (TreeNet)", *rows, **options)


def _mnist(*widths: int) -> tuple[tuple[Row, ...], tuple[Row, ...]]:
    pairs = tuple(Row("fdl", "fdl", "mnist", 2, "convnet", filters=filters) for filters in widths)
    return pairs, tuple(replace(row, method="single", members=1) for row in pairs)


_SD, _ADP = "SD beats independent training", "ADP beats independent training"
_NLL: dict[str, Any] = {"metric": "nll_scaled", "expect": "lower"}
_ECE: dict[str, Any] = {"metric": "ece_scaled", "expect": "lower"}
_CLEAN_T: dict[str, Any] = {"metric": "ece_clean_t", "expect": "lower", "published_as": "ece_scaled", "ours": True}
_OWN_SIZE: dict[str, Any] = {"metric": "auroc/confidence/tinyimagenet64", "published_as": "auroc", "ours": True}
_FDL: dict[str, Any] = {"severity": 0, "seen": 3}
_TWO_RESNETS, _ONE_RESNET, _CONTROL = (
    (Row(m, "fdl", members=n),) for m, n in (("fdl", 2), ("single", 1), ("fdl_control", 2))
)

OF_TWO = (_of_two("deep", "table11"), _of_two("tree", "table10"), _of_two("batch", "table11"))

# fmt: off
CLAIMS = (
    *_each("shift", _SD, "sd", "none"),
    _tree("shift", "table1", "SD matches independent training on clean data", severity=0, expect="equal"),
    _tree("shift", "table6", f"{_SD} on NLL", **_NLL),
    _tree("shift", "table1", f"{_SD} on ECE", **_ECE),
    _tree("shift", "readings", f"{_SD} on ECE at the clean temperature", **_CLEAN_T),
    _tree("shift", "readings", f"{_ADP} on ECE at the clean temperature", "adp", **_CLEAN_T),
    _tree("shift", "table8", f"{_SD} on CIFAR-100", dataset="cifar100", seen=1),
    _tree("shift", "table7", "SD matches independent training on SVHN", dataset="svhn", expect="equal", seen=1),
    _tree("ood", "table2", f"{_SD} on OOD AUROC", metric="auroc", severity=0),
    _tree("ood", "readings", f"{_SD} on OOD AUROC at 64 pixels", severity=0, **_OWN_SIZE),
    _tree("regularizers", "fig5", f"{_ADP} on ECE", "adp", **_ECE),
    _tree("regularizers", "fig5", "SD beats ADP", "sd", "adp"),
    _tree("regularizers", "fig6", "SD's members disagree more than independent ones", metric="disagreement"),
    *OF_TWO,
    Claim("architectures", "table11", "SD gains more NLL on the BatchEnsemble than on the Deep Ensemble",
          (Row("sd", "batch"), Row("none", "deep")), (Row("none", "batch"), Row("sd", "deep")), seen=3, **_NLL),
    Claim("architectures", "cost", "A TreeNet with SD beats an independent Deep Ensemble",
          (Row("sd"),), (Row("none", "deep"),), seen=3),
    Claim("architectures", "table10", "A TreeNet of 2 with SD beats an independent TreeNet of 5",
          (Row("sd", members=2),), (Row("none"),)),
    _tree("ablations", "table3", "SD+ADP beats SD", "sd+adp", "sd"),
    _tree("ablations", "table3", "SD-χ² matches SD", "sd_chi2", "sd", expect="equal"),
    _tree("ablations", "table3", "SD beats its warm-up alone", "sd", "ortho_ood"),
    _tree("ablations", "table3", "Uniform noise beats Tiny ImageNet as noise", "sd", "sd_imagenet"),
    Claim("fdl", "fdl2", "Two FDL ResNets beat one, on clean data", _TWO_RESNETS, _ONE_RESNET, **_FDL),
    Claim("fdl", "fdl1", "Two FDL nets of 16 filters beat one of 32, on clean MNIST", *_mnist(32), **_FDL),
    Claim("fdl", "fdl1", "Two half-sized FDL nets beat one on clean MNIST, over the eight widths",
          *_mnist(2, 4, 8, 16, 32, 64, 128, 256), count=8, severity=0, seen=1),
    *_each("why", "The noise-only control beats independent training", "noise_only", "none", ours=True),
    *_each("why", "SD beats the noise-only control", "sd", "noise_only", ours=True),
    Claim("fdl", "fdl2", "Two FDL ResNets beat their control, on clean data", _TWO_RESNETS, _CONTROL,
          ours=True, **_FDL),
)
# fmt: on
CLAIMED_ROWS = tuple(dict.fromkeys(row for claim in CLAIMS for row in claim.rows))
