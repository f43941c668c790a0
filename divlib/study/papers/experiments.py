"""Each table and figure of the papers as a list of rows, the most important first. Experiments share runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from divlib.study.papers.claims import CLAIMED_ROWS, CLAIMS
from divlib.study.papers.predictions import PREDICTIONS
from divlib.study.papers.rows import COMPARED, Row
from divlib.text import check_name


@dataclass(frozen=True)
class Experiment:
    """`table` is the paper's table that its published values come from.

    The comparisons in `first` are run before the rest: in turn, each up to its number of seeds.
    """

    title: str
    rows: tuple[Row, ...]
    table: int | None = None
    first: tuple[tuple[tuple[Row, ...], int], ...] = ()


def grid(
    methods: Sequence[str],
    architectures: Sequence[str] = ("tree",),
    datasets: Sequence[str] = ("cifar10",),
    members: Sequence[int] = (5,),
    **fields: Any,
) -> tuple[Row, ...]:
    """A row for each combination. The method changes fastest, so that rows that are compared lie together."""
    cells = product(datasets, architectures, members, methods)
    return tuple(Row(method, kind, dataset, size, **fields) for dataset, kind, size, method in cells)


def _fdl(networks: Sequence[str], dataset: str, sizes: Sequence[int], **fields: Any) -> tuple[Row, ...]:
    """One network, then each size with FDL and with its control."""
    rows: list[Row] = []
    for network in networks:
        rows += grid(["single"], ["fdl"], [dataset], [1], network=network, **fields)
        rows += grid(["fdl", "fdl_control"], ["fdl"], [dataset], sizes, network=network, **fields)
    return tuple(rows)


# Methods.
_THREE = ("none", "adp", "sd")
_CONTROLLED = ("none", "sd", "noise_only")
_TABLE_1 = ("none", "adp", "nc", "chi2", "sd", "noise_only")
_TABLE_6 = ("none", "adp", "nc", "chi2", "sd", "weight_cos", "noise_only")
_TABLE_3 = ("adp", "sd", "ortho_ood", "ortho_id_ood", "sd_512", "sd+adp", "sd_adversarial", "sd_imagenet")
_WHY = ("none", "none_2x", "noise_only", "sd", "sd_separate", "sd_untracked", "sd_frozen")
_SD_WEIGHTS = ("sd_0.05", "sd_0.1", "sd_0.15", "sd")
_WEIGHTS = ("none", "noise_only", *_SD_WEIGHTS, "adp", "adp_averaged", "adp_swapped", "nc", "nc_0.1")
_ADP = ("none", "adp", "adp_averaged")

_SIZES = (2, 3, 4, 5)
_CIFARS = ("cifar10", "cifar100")
_FDL_NETWORKS = ("resnet20", "resnet32", "vgg16")

# Rows.
PAIRS = grid(_CONTROLLED, members=[2])
DEEP_PAIRS = grid(_CONTROLLED, ["deep"], members=[2])
RATES = tuple(Row("none", members=2, lr=rate) for rate in (1e-4, 1e-3))  # the printed one, and Adam's default
_TREES = grid([*_CONTROLLED, "adp"])
_ELEVEN = grid(["none", "adp_chi2", "sd_chi2"], ["deep"], members=[11])
_SPLITS = tuple(row for level in range(5) for row in grid(_THREE, split=level))
_MODES = grid(["none", "sd", "noise_only", "sd_untracked", "sd_weak", "sd_separate", "sd_frozen"])
_CHOSEN = grid(["none", "noise_32", "gaussian"], ["deep"], members=[1])  # `recipe` chose the 32 images
_TWO_RESNETS = _fdl(["resnet20"], "cifar10", [2])
_MNIST = _fdl(["convnet"], "mnist", [], filters=1)  # one filter cannot be halved
_MNIST += tuple(row for power in range(1, 9) for row in _fdl(["convnet"], "mnist", [2], filters=2**power))
_COMPARISONS = (
    grid(_CONTROLLED),
    _TREES,
    grid(_CONTROLLED, ["deep"]),
    grid(_CONTROLLED, ["batch"]),
    *(claim.rows for claim in CLAIMS),
)

EXPERIMENTS = {
    "claims": Experiment("every run that a claim needs", CLAIMED_ROWS, first=tuple((rows, 3) for rows in _COMPARISONS)),
    "headline": Experiment(
        "the main comparisons", _TREES + _TWO_RESNETS + _CHOSEN, first=((_TREES, 5), (_TWO_RESNETS, 3))
    ),
    "readings": Experiment("readings of the published calibration and OOD figures", _TREES),
    "table1": Experiment("regularizers under shift on CIFAR-10", grid(_TABLE_1, COMPARED), 1),
    "table6": Experiment("Table 1 with NLL and WeightCos", grid(_TABLE_6, COMPARED), 6),
    "fig5": Experiment("entropy, JSD and oracle NLL", grid(_TABLE_6)),
    "fig6": Experiment("disagreement", grid(_TABLE_6)),
    "cost": Experiment("parameters and time for a step", grid(["none", "sd"], COMPARED)),
    "fdl_shift": Experiment("FDL under shift", _TWO_RESNETS),
    "why": Experiment("how the noise meets batch norm", grid(_WHY, COMPARED)),
    "fdl1": Experiment("FDL on MNIST", _MNIST, 1),
    "fdl2": Experiment("FDL on CIFAR-10", _fdl(_FDL_NETWORKS, "cifar10", (2, 3, 4)), 2),
    "table3": Experiment("variants of SD and ADP", grid(["none", *_TABLE_3, "sd_chi2", "adp_chi2"]) + _ELEVEN, 3),
    "weights": Experiment("the regularizers' weights", grid(_WEIGHTS)),
    "adp_scale": Experiment(
        "ADP against a summed and an averaged loss",
        grid(_ADP, datasets=(*_CIFARS, "svhn")) + grid(_ADP, datasets=["cifar100"], members=[20]),
    ),
    "fdl_rate": Experiment(
        "FDL at higher rates", grid(["fdl_control", "fdl", "fdl_10x", "fdl_100x"], ["fdl"], members=[2])
    ),
    "fdl_head": Experiment(
        "the rate of FDL's head", grid(["fdl", "fdl_slow_head"], ["fdl"], ["cifar100"], (2, 3), network="vgg16")
    ),
    "table10": Experiment("TreeNets of 2 to 5", grid(_THREE, members=_SIZES), 10),
    "table11": Experiment("other ensembles of 2 to 11", grid(_THREE, ["batch", "deep"], members=_SIZES) + _ELEVEN, 11),
    "fig3": Experiment("ensemble sizes", grid(["none", "sd"], COMPARED, members=_SIZES)),
    "table5": Experiment("split levels", _SPLITS, 5),
    "table4": Experiment("a deeper network", grid(_THREE, network="resnet44"), 4),
    "fig7": Experiment("BatchEnsemble on a split batch", grid(["none", "split_batch", "adp", "sd"], ["batch"])),
    "table2": Experiment("OOD detection", grid(_TABLE_1, COMPARED, _CIFARS), 2),
    "fig4": Experiment("confidence and ROC curves", grid(_TABLE_1, datasets=_CIFARS)),
    "fig2": Experiment("three data sets", grid(_THREE, datasets=(*_CIFARS, "svhn"))),
    "table7": Experiment("SVHN", grid(_TABLE_1, datasets=["svhn"]) + grid(_TABLE_6, ["batch"], ["svhn"]), 7),
    "table8": Experiment("CIFAR-100", grid(_TABLE_6, COMPARED, ["cifar100"]), 8),
    "table9": Experiment("20 members on CIFAR-100", grid(_THREE, datasets=["cifar100"], members=[20]), 9),
    "fdl3": Experiment("FDL on CIFAR-100", _fdl(_FDL_NETWORKS, "cifar100", (2, 3, 4)), 3),
}

_AMOUNTS = ("noise_8", "noise_16", "noise_32", "noise_512")
_SOURCES = ("noise_low_pass", "noise_high_pass", "noise_grey", "noise_training")
_REACHES = ("noise_detached", "noise_first_layer", "noise_first_stage")
_RIVALS = ("none_2x", "gaussian", "augmix", "augmix_noise")
_ARMS = ("none", "noise_only", *_AMOUNTS, *_SOURCES, *_REACHES, *_RIVALS)
_LONGER = tuple(row for times in (2, 4, 8) for row in grid(["none", "noise_only"], ["deep"], members=[1], length=times))
_BATCH_NORM = grid(["none", "noise_only", "sd_untracked"])
_MECHANISM = grid(_ARMS, ["deep"], members=[1]) + grid(["none", "sd"], norm="group") + _BATCH_NORM + _LONGER
_CHEAP = ("noise_8", "noise_16", "noise_32", "noise_first_layer", "noise_first_stage")
_RECIPES = grid(["none", "noise_only", *_CHEAP, "gaussian"], ["deep"], ["cifar10_held_out"], [1])
# These run only when named, or by the profile that lists them.
PRESETS = {
    "mechanism": Experiment("why noise in the batch helps", _MECHANISM),
    "recipe": Experiment("the cheapest noise that keeps the gain, on held-out training images", _RECIPES),
    "pairs": Experiment("Table 10's TreeNets of two, with their control", PAIRS, 10),
    "rates": Experiment("the independent TreeNet of two, at the printed rate and at Adam's default", RATES, 10),
    "deep_pairs": Experiment("Table 11's Deep Ensembles of two, with their control", DEEP_PAIRS, 11),
    "batch_pairs": Experiment("Table 11's BatchEnsembles of two", grid(["none", "sd"], ["batch"], members=[2]), 11),
    "noise_modes": Experiment(
        "the ways in which the authors may have fed their noise", _MODES, first=((_MODES[:5], 3),)
    ),
    "noise_kinds": Experiment(
        "SD's warm-up alone, and photographs as noise", grid(["sd", "ortho_ood", "sd_imagenet"]), 3
    ),
    "other_sets": Experiment("SD on CIFAR-100 and SVHN", grid(["none", "sd"], datasets=["cifar100", "svhn"])),
    "fdl4": Experiment("FDL's ImageNet presets", _fdl(["resnet18", "resnet50"], "imagenet", [2])),
}


# Each claim and prediction is an experiment too, whose name stands beside it in the book.
CLAIM_NAMES = {claim: f"claim{number}" for number, claim in enumerate((*CLAIMS, *PREDICTIONS), start=1)}
_ALL = EXPERIMENTS | PRESETS | {name: Experiment(claim.text, claim.rows) for claim, name in CLAIM_NAMES.items()}


def get_experiment(name: str) -> Experiment:
    if name not in _ALL:
        check_name("experiment", name, EXPERIMENTS | PRESETS)
    return _ALL[name]
