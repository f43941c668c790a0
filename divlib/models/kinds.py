"""The kinds of ensemble."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from divlib.models.batch import BatchEnsemble
from divlib.models.branched import DeepEnsemble, TreeNet
from divlib.models.ensemble import Ensemble
from divlib.models.fdl import FDLEnsemble
from divlib.models.members import Backbone, Options


@dataclass(frozen=True)
class Kind:
    """`takes` names the arguments of `build`, of `split` and `layers`, that bear on this kind."""

    cls: type[DeepEnsemble | TreeNet | BatchEnsemble | FDLEnsemble]
    label: str
    takes: tuple[str, ...] = ()

    def build(
        self,
        backbone: Backbone,
        members: int,
        split: int | str = 3,
        layers: Sequence[str] | None = None,
        **options: Unpack[Options],
    ) -> Ensemble:
        structure: dict[str, Any] = {"split": split, "layers": layers}
        return self.cls(backbone, members, **{name: structure[name] for name in self.takes}, **options)


ENSEMBLES = {
    "deep": Kind(DeepEnsemble, "Deep Ensemble"),
    "tree": Kind(TreeNet, "TreeNet", takes=("split",)),
    "batch": Kind(BatchEnsemble, "BatchEnsemble"),
    "fdl": Kind(FDLEnsemble, "FDL", takes=("layers",)),
}
