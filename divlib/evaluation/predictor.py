"""The probabilities and the features that scoring and decisions are made from."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from divlib.models.checks import Diverged
from divlib.models.features import collecting_features
from divlib.models.frozen import collecting_shared, frozen_trunk_of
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

        Where those layers are not known, as in a `CustomEnsemble`, the logits stand in. A frozen trunk gives its own
        features, since the heads keep only what tells the classes apart.
        """
        collecting = collecting_shared if frozen_trunk_of(self.model) else collecting_features
        with collecting(self.network) as calls:
            logits = list(self.batches(images))
        features = [torch.cat(given or list(batch), 1).cpu() for given, batch in zip(calls, logits, strict=True)]
        return *self._probabilities(torch.cat(logits, 1)), nn.functional.normalize(torch.cat(features).float())

    @torch.no_grad()
    def _probabilities(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        if not logits.isfinite().all():
            raise Diverged("the model's outputs are not finite: its training diverged")
        logits = logits.double()
        return logits.softmax(-1), self.model.combine(logits)
