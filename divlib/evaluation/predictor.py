"""Fast inference."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from divlib.models import Ensemble, kernels
from divlib.models.checks import Diverged

VALUES_AT_ONCE = 2**19  # of the members' probabilities


class Predictor:
    """An ensemble made ready for inference: batch norms folded, and batches sized to the device."""

    def __init__(self, model: Ensemble) -> None:
        self.model, self.network = model, model.folded()

    def __call__(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The members' probabilities and the ensemble's, with no temperature: float64, on the CPU."""
        member_probs, probs = zip(*self.pieces(images), strict=True)
        return torch.cat(member_probs, 1), torch.cat(probs)

    @torch.no_grad()
    def pieces(self, images: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """The same for a few images at a time, however many classes there are."""
        for batch in self._batches(images):
            logits = self._logits(batch)
            yield from map(self._probabilities, logits.split(max(VALUES_AT_ONCE // logits[:, 0].numel(), 1), 1))

    @torch.no_grad()
    def with_features(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Also what the members' last layers are given, side by side: (images, features), of length 1."""
        latest: dict[nn.Module, Tensor] = {}

        def keep(member: nn.Module, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            latest[member] = inputs[0].movedim(1, -1) if isinstance(layer, nn.Conv2d) else inputs[0]

        logits, features = [], []
        with ExitStack() as hooks:
            for member in self.network.get_submodule("branches").children():
                for layer in member.modules():
                    if isinstance(layer, nn.Linear | nn.Conv2d):
                        hooks.enter_context(layer.register_forward_pre_hook(partial(keep, member)))
            for batch in self._batches(images):
                logits.append(self._logits(batch))
                given = latest.values() or logits[-1]
                features.append(torch.cat([x.reshape(len(batch), -1, x.shape[-1]).mean(1).cpu() for x in given], 1))
        return *self._probabilities(torch.cat(logits, 1)), nn.functional.normalize(torch.cat(features).float())

    def _batches(self, images: Tensor) -> tuple[Tensor, ...]:
        return images.split(
            max((2**21 if self.model.device.type == "cuda" else 2**17) // math.prod(images.shape[2:]), 4)
        )

    def _logits(self, images: Tensor) -> Tensor:
        with kernels.substituted(self.model):
            logits = self.network(images.to(self.model.device) / 255).cpu()
        if not logits.isfinite().all():
            raise Diverged("the model's outputs are not finite: its training diverged")
        return logits

    def _probabilities(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        logits = logits.double()
        return logits.softmax(-1), self.model.combine(logits)
