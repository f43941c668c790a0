"""Fast inference."""

import math

import torch
from torch import Tensor

from divlib.models import Ensemble, kernels
from divlib.models.checks import Diverged


class Predictor:
    """An ensemble made ready for inference: batch norms folded, and batches sized to the device."""

    def __init__(self, model: Ensemble) -> None:
        self.model, self.network = model, model.folded()

    def batch_size(self, images: Tensor) -> int:
        return max((2**21 if self.model.device.type == "cuda" else 2**17) // math.prod(images.shape[2:]), 4)

    @torch.no_grad()
    def __call__(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The members' probabilities and the ensemble's, with no temperature: float64, on the CPU."""
        device, size = self.model.device, self.batch_size(images)
        with kernels.substituted(self.model):
            logits = torch.cat([self.network(batch.to(device) / 255) for batch in images.split(size)], 1).cpu().double()
        if not logits.isfinite().all():
            raise Diverged("the model's outputs are not finite: its training diverged")
        return logits.softmax(-1), self.model.combine(logits)
