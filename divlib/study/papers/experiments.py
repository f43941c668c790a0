"""Each table and figure of the papers as a list of rows, the most important first. Experiments share runs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

from divlib._names import check_name
from divlib.study.papers.claims import CLAIMED_ROWS
from divlib.study.papers.rows import ARCHITECTURES, Row


@dataclass(frozen=True)
class Experiment:
    """`table` is the paper's table that its published values come from."""

    title: str
    rows: tuple[Row, ...]
    table: int | None = None


def grid(
    methods: Sequence[str],
    architectures: Iterable[str] = ("tree",),
    datasets: Sequence[str] = ("cifar10",),
    members: Sequence[int] = (5,),
    variants: Sequence[str] = ("",),
) -> tuple[Row, ...]:
    cells = product(datasets, architectures, variants, members, methods)
    return tuple(Row(method, kind, dataset, size, variant) for dataset, kind, variant, size, method in cells)


def _fdl(networks: Sequence[str], dataset: str, sizes: Sequence[int], variant: str = "") -> tuple[Row, ...]:
    """One network, then each size with FDL and with its control."""
    return tuple(
        row
        for network in networks
        for methods, members in ((["single"], [1]), (["fdl", "fdl_control"], sizes))
        for row in grid(methods, [network], [dataset], members, [variant])
    )


_THREE = ("none", "adp", "sd")
_TABLE_1 = ("none", "adp", "nc", "chi2", "sd", "noise_only")
_TABLE_6 = ("none", "adp", "nc", "chi2", "sd", "weight_cos", "noise_only")
_TABLE_3 = ("adp", "sd", "ortho_ood", "ortho_id_ood", "sd_512", "sd+adp", "sd_adversarial", "sd_imagenet")
_WHY = ("none", "none_2x", "noise_only", "sd", "sd_separate", "sd_untracked", "sd_frozen")
_ELEVEN = grid(["none", "adp_chi2", "sd_chi2"], ["deep"], members=[11])
_SIZES, _CIFARS, _FDL_NETWORKS = (2, 3, 4, 5), ("cifar10", "cifar100"), ("resnet20", "resnet32", "vgg16")
_MNIST = tuple(row for k in range(9) for row in _fdl(["convnet"], "mnist", [2] if k else [], f"filters{2**k}"))

EXPERIMENTS = {
    "claims": Experiment("every run that a claim needs", CLAIMED_ROWS),
    "table1": Experiment("regularizers under shift on CIFAR-10", grid(_TABLE_1, ARCHITECTURES), 1),
    "table6": Experiment("Table 1 with NLL and WeightCos", grid(_TABLE_6, ARCHITECTURES), 6),
    "fig5": Experiment("entropy, JSD and oracle NLL", grid(_TABLE_6)),
    "fig6": Experiment("disagreement", grid(_TABLE_6)),
    "cost": Experiment("parameters and time for a step", grid(["none", "sd"], ARCHITECTURES)),
    "fdl_shift": Experiment("FDL under shift", _fdl(["resnet20"], "cifar10", [2])),
    "why": Experiment("how the noise meets batch norm", grid(_WHY, ARCHITECTURES)),
    "fdl1": Experiment("FDL on MNIST", _MNIST, 1),
    "fdl2": Experiment("FDL on CIFAR-10", _fdl(_FDL_NETWORKS, "cifar10", (2, 3, 4)), 2),
    "table3": Experiment("variants of SD and ADP", grid(["none", *_TABLE_3, "sd_chi2", "adp_chi2"]) + _ELEVEN, 3),
    "weights": Experiment(
        "the regularizers' weights",
        grid(["none", "noise_only", "sd_0.05", "sd_0.15", "sd", "adp", "adp_swapped", "nc", "nc_0.1"]),
    ),
    "table10": Experiment("TreeNets of 2 to 5", grid(_THREE, members=_SIZES), 10),
    "table11": Experiment("other ensembles of 2 to 11", grid(_THREE, ["batch", "deep"], members=_SIZES) + _ELEVEN, 11),
    "fig3": Experiment("ensemble sizes", grid(["none", "sd"], ARCHITECTURES, members=_SIZES)),
    "table5": Experiment("split levels", grid(_THREE, variants=[f"split{level}" for level in range(5)]), 5),
    "table4": Experiment("a deeper network", grid(_THREE, variants=["resnet44"]), 4),
    "fig7": Experiment("BatchEnsemble on a split batch", grid(["none", "split_batch", "adp", "sd"], ["batch"])),
    "table2": Experiment("OOD detection", grid(_TABLE_1, ARCHITECTURES, _CIFARS), 2),
    "fig4": Experiment("confidence and ROC curves", grid(_TABLE_1, datasets=_CIFARS)),
    "fig2": Experiment("three data sets", grid(_THREE, datasets=(*_CIFARS, "svhn"))),
    "table7": Experiment("SVHN", grid(_TABLE_1, datasets=["svhn"]) + grid(_TABLE_6, ["batch"], ["svhn"]), 7),
    "table8": Experiment("CIFAR-100", grid(_TABLE_6, ARCHITECTURES, ["cifar100"]), 8),
    "table9": Experiment("20 members on CIFAR-100", grid(_THREE, datasets=["cifar100"], members=[20]), 9),
    "fdl3": Experiment("FDL on CIFAR-100", _fdl(_FDL_NETWORKS, "cifar100", (2, 3, 4)), 3),
}
# Run only when named: the supplement gives settings for these, but no results.
PRESETS = {"fdl4": Experiment("FDL's ImageNet presets", _fdl(["resnet18", "resnet50"], "imagenet", [2]))}


def get_experiment(name: str) -> Experiment:
    check_name("experiment", name, EXPERIMENTS | PRESETS)
    return (EXPERIMENTS | PRESETS)[name]
