"""The ensemble of Das and Dutta Roy: identical networks under a learned head."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, Unpack, final

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from divlib.models.branched import Branched
from divlib.models.inference import as_logits
from divlib.models.members import Backbone, Options, draw_members
from divlib.models.surgery import output_layer
from divlib.text import check_name


@final
class FDLEnsemble(Branched):
    """Members that `fit` trains with the Feature Difference Loss, combined by an affine head on their logits.

    `layers` names the layers whose outputs are pushed apart: by default every convolution. The head starts as the
    mean of the logits. See `Ensemble` for the other arguments.
    """

    def __init__(
        self, backbone: Backbone, members: int = 2, layers: Sequence[str] | None = None, **options: Unpack[Options]
    ) -> None:
        layers = None if layers is None else list(layers)
        super().__init__(draw_members(backbone, members, options), options, layers=layers)
        modules = dict(self.branches[0].named_modules())
        self.layers = layers or [name for name, m in modules.items() if isinstance(m, nn.Conv2d)]
        if not self.layers:
            raise ValueError("the backbone has no convolution: name the layers to compare, with layers=[...]")
        for name in self.layers:
            check_name("layer", name, modules)
        last: Any = modules[output_layer(self.branches[0])]
        classes = max(last.out_features if isinstance(last, nn.Linear) else last.out_channels, 2)
        mean = torch.eye(classes).repeat(1, self.members) / self.members
        self.head = nn.ParameterDict({"weight": mean, "bias": torch.zeros(classes)})

    def logits_of(self, member: int, images: Tensor) -> Tensor:
        """One member's logits: (1, batch, classes)."""
        return as_logits(self.branches[member](self.prepare(images))[None], len(images))

    def head_logits(self, logits: Tensor) -> Tensor:
        return F.linear(logits.transpose(0, 1).flatten(1), self.head["weight"].to(logits), self.head["bias"].to(logits))

    def combine(self, logits: Tensor) -> Tensor:
        return self.head_logits(logits).softmax(-1)

    def features(self, images: Tensor) -> list[Tensor]:
        """One (members, batch, ...) tensor for each of `layers`."""
        outputs: list[Tensor] = []

        def keep(layer: nn.Module, inputs: Any, output: Tensor) -> None:
            outputs.append(output.clone())  # the next layer may work in place

        inputs = self.prepare(images)
        with ExitStack() as hooks:
            for branch in self.branches:
                for name in self.layers:
                    hooks.enter_context(branch.get_submodule(name).register_forward_hook(keep))
                branch(inputs if self.ours else inputs.clone())
        each = len(outputs) // self.members
        # A mean over elements ignores their order, so keep the one they have in memory.
        flat = [x.movedim(1, -1) if x.ndim == 4 and not x.is_contiguous() else x for x in outputs]
        return [torch.stack(flat[index::each]) for index in range(each)]
