"""The claims that the book judges, the papers' and ours. Each is a comparison between rows."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from divlib.study.papers.rows import Row

_NAMES = {"deep": "Deep Ensemble", "tree": "TreeNet", "batch": "BatchEnsemble"}


@dataclass(frozen=True)
class Claim:
    """The effect is the sum of `metric` over the `first` rows minus that over the `second`, divided by `count`.

    Attributes:
        section: the heading, in its chapter, of the figure that shows it.
        experiment: the one whose table holds these rows.
        published_as: the printed metric, where we measure another that may be what it means. Such a claim is ours.
        seen: how many `cpu` seeds had been looked at before their number was fixed.
        predicted: whether it follows from a hypothesis of ours, and so holds or fails.
    """

    chapter: str
    section: str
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


_Place = tuple[str, str, str]  # a claim's chapter, section and experiment


def _between(place: _Place, text: str, first: Row, second: Row, **options: Any) -> Claim:
    return Claim(*place, text, (first,), (second,), **options)


def _on_treenet(
    place: _Place, text: str, first: str = "sd", second: str = "none", dataset: str = "cifar10", **options: Any
) -> Claim:
    return _between(place, f"{text} (TreeNet)", Row(first, dataset=dataset), Row(second, dataset=dataset), **options)


def _on_each_ensemble(place: _Place, text: str, first: str, second: str, **options: Any) -> list[Claim]:
    claims = []
    for kind, name in _NAMES.items():
        seen = 5 if kind == "tree" else 3
        claims.append(_between(place, f"{text} ({name})", Row(first, kind), Row(second, kind), seen=seen, **options))
    return claims


def _on_two_members(kind: str, table: str) -> Claim:
    row = partial(Row, architecture=kind, members=2)
    return _between((*_SIZES, table), f"{_SD} ({_NAMES[kind]} of 2)", row("sd"), row("none"), seen=0)


def _on_mnist(text: str, widths: list[int]) -> Claim:
    pairs = tuple(Row("fdl", "fdl", "mnist", 2, "convnet", filters=filters) for filters in widths)
    singles = tuple(replace(row, method="single", members=1) for row in pairs)
    return Claim(*_MNIST, text, pairs, singles, count=len(widths), severity=0, seen=0)


_SD = "SD beats independent training"
_ADP = "ADP beats independent training"
_NLL: dict[str, Any] = {"metric": "nll_scaled", "expect": "lower"}
_ECE: dict[str, Any] = {"metric": "ece_scaled", "expect": "lower"}
_CLEAN_T: dict[str, Any] = {"metric": "ece_clean_t", "expect": "lower", "published_as": "ece_scaled", "ours": True}
_OWN_SIZE: dict[str, Any] = {"metric": "auroc/confidence/tinyimagenet64", "published_as": "auroc", "ours": True}
_FDL: dict[str, Any] = {"severity": 0, "seen": 3}
_TWO_RESNETS = Row("fdl", "fdl", members=2)

_TABLE_1 = ("shift", "Table 1, reproduced", "table1")
_SEVERITIES = ("shift", "The gain at each severity", "table1")
_CALIBRATION = ("shift", "Table 6: NLL and calibration")
_OTHER_SETS = ("shift", "Fig. 2: CIFAR-100 and SVHN")
_OOD = ("ood", "Table 2: Tiny ImageNet")
_DISAGREEMENT = ("regularizers", "Fig. 6: disagreement, and what it buys")
_SIZES = ("architectures", "Fig. 3: the number of members")
_SHARING = ("architectures", "Does the regularizer help most where most is shared?")
_TABLE_3 = ("ablations", "Table 3: the variants", "table3")
_CIFAR = ("fdl", "Table 2: CIFAR-10", "fdl2")
_MNIST = ("fdl", "Table 1: MNIST", "fdl1")
_CONTROL = ("why", "Is it diversity?", "why")

OF_TWO = (_on_two_members("deep", "table11"), _on_two_members("tree", "table10"), _on_two_members("batch", "table11"))

# fmt: off
CLAIMS = (
    *_on_each_ensemble(_TABLE_1, _SD, "sd", "none"),
    _on_treenet(_SEVERITIES, "SD matches independent training on clean data", severity=0, expect="equal"),
    _on_treenet((*_CALIBRATION, "table6"), f"{_SD} on NLL", **_NLL),
    _on_treenet((*_CALIBRATION, "table1"), f"{_SD} on ECE", **_ECE),
    _on_treenet((*_CALIBRATION, "readings"), f"{_SD} on ECE at the clean temperature", **_CLEAN_T),
    _on_treenet((*_CALIBRATION, "readings"), f"{_ADP} on ECE at the clean temperature", "adp", **_CLEAN_T),
    _on_treenet((*_OTHER_SETS, "table8"), f"{_SD} on CIFAR-100", dataset="cifar100", seen=1),
    _on_treenet((*_OTHER_SETS, "table7"), "SD matches independent training on SVHN",
                dataset="svhn", seen=1, expect="equal"),
    _on_treenet((*_OOD, "table2"), f"{_SD} on OOD AUROC", metric="auroc", severity=0),
    _on_treenet((*_OOD, "readings"), f"{_SD} on OOD AUROC at 64 pixels", severity=0, **_OWN_SIZE),
    _on_treenet((*_DISAGREEMENT, "table6"), f"{_ADP} on ECE", "adp", **_ECE),
    _on_treenet((*_DISAGREEMENT, "table6"), "SD beats ADP", "sd", "adp"),
    _on_treenet((*_DISAGREEMENT, "fig6"), "SD's members disagree more than independent ones", metric="disagreement"),
    *OF_TWO,
    Claim(*_SHARING, "table11", "SD gains more NLL on the BatchEnsemble than on the Deep Ensemble",
          (Row("sd", "batch"), Row("none", "deep")), (Row("none", "batch"), Row("sd", "deep")), seen=3, **_NLL),
    _between((*_SHARING, "cost"), "A TreeNet with SD beats an independent Deep Ensemble",
             Row("sd"), Row("none", "deep"), seen=3),
    _between((*_SIZES, "table10"), "A TreeNet of 2 with SD beats an independent TreeNet of 5",
             Row("sd", members=2), Row("none")),
    _on_treenet(_TABLE_3, "SD+ADP beats SD", "sd+adp", "sd"),
    _on_treenet(_TABLE_3, "SD-χ² matches SD", "sd_chi2", "sd", expect="equal"),
    _on_treenet(_TABLE_3, "SD beats its warm-up alone", "sd", "ortho_ood"),
    _on_treenet(_TABLE_3, "Uniform noise beats Tiny ImageNet as noise", "sd", "sd_imagenet"),
    _between(_CIFAR, "Two FDL ResNets beat one, on clean data",
             _TWO_RESNETS, Row("single", "fdl", members=1), **_FDL),
    _on_mnist("Two FDL nets of 16 filters beat one of 32, on clean MNIST", [32]),
    _on_mnist("Two half-sized FDL nets beat one on clean MNIST, over the eight widths", [2**k for k in range(1, 9)]),
    *_on_each_ensemble(_CONTROL, "The noise-only control beats independent training", "noise_only", "none", ours=True),
    *_on_each_ensemble(_CONTROL, "SD beats the noise-only control", "sd", "noise_only", ours=True),
    _between(_CIFAR, "Two FDL ResNets beat their control, on clean data",
             _TWO_RESNETS, Row("fdl_control", "fdl", members=2), ours=True, **_FDL),
)
# fmt: on
CLAIMED_ROWS = tuple(dict.fromkeys(row for claim in CLAIMS for row in claim.rows))
