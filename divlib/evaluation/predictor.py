"""The probabilities and the features that scoring and decisions are made from."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from divlib.models import BatchEnsemble, CustomEnsemble
from divlib.models.batch import RankOne
from divlib.models.checks import Diverged
from divlib.models.inference import Inference

VALUES_AT_ONCE = 2**19  # of the members' probabilities


class Predictor(Inference):
    """Gives the members' probabilities too, and refuses a model whose outputs are not finite."""

    def __call__(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The members' probabilities and the ensemble's, with no temperature: float64, on the CPU."""
        member_probs, probs = zip(*self.pieces(images), strict=True)
        return torch.cat(member_probs, 1), torch.cat(probs)

    def pieces(self, images: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """The same for a few images at a time, however many classes there are."""
        for logits in self.batches(images):
            at_once = max(VALUES_AT_ONCE // logits[:, 0].numel(), 1)
            yield from map(self._probabilities, logits.split(at_once, dim=1))

    def with_features(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Also what the members' last layers are given, side by side: (images, features), of length 1.

        Where those layers are not known, as in a `CustomEnsemble`, the logits stand in.
        """
        latest: dict[nn.Module, Tensor] = {}

        def keep(network: nn.Module, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            latest[network] = inputs[0].movedim(1, -1) if hasattr(layer, "in_channels") else inputs[0]

        in_one_batch = isinstance(self.network, BatchEnsemble)  # which holds each member's images in turn
        networks = []
        if in_one_batch:
            networks = [self.network]
        elif not isinstance(self.network, CustomEnsemble):
            networks = list(self.network.get_submodule("branches").children())
        logits = []
        features = []
        with ExitStack() as hooks:
            for network in networks:
                for layer in _weighted_layers(network):
                    hooks.enter_context(layer.register_forward_pre_hook(partial(keep, network)))
            for batch in self.batches(images):
                logits.append(batch)
                members, count = batch.shape[:2]
                given = [part for x in latest.values() for part in x.chunk(members if in_one_batch else 1)]
                pooled = [x.reshape(count, -1, x.shape[-1]).mean(1).cpu() for x in given or batch]
                features.append(torch.cat(pooled, 1))
        return *self._probabilities(torch.cat(logits, 1)), nn.functional.normalize(torch.cat(features).float())

    @torch.no_grad()
    def _probabilities(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        if not logits.isfinite().all():
            raise Diverged("the model's outputs are not finite: its training diverged")
        logits = logits.double()
        return logits.softmax(-1), self.model.combine(logits)


def _weighted_layers(network: nn.Module) -> list[nn.Module]:
    wrapped = {layer.layer for layer in network.modules() if isinstance(layer, RankOne)}
    return [x for x in network.modules() if isinstance(x, nn.Linear | nn.Conv2d | RankOne) and x not in wrapped]
