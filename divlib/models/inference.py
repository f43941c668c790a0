"""The one way from images to the members' logits, which `predict_proba`, scoring and the command line all take."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from divlib.models.internals import every_layer
from divlib.models.running import run_looped
from divlib.text import first_line

if TYPE_CHECKING:
    from divlib.models.ensemble import Ensemble

PIXELS_AT_ONCE = 2**17
PIXELS_AT_ONCE_ON_A_GPU = 2**21
LARGEST_LEARNED = 2**25 - 2**16  # bytes; glibc learns from no larger block


class Inference:
    """An ensemble made ready to predict. Make one for each job: it does not follow later changes to the weights."""

    def __init__(self, model: "Ensemble", fold: bool = True) -> None:
        self.model = model
        self.network = model.folded() if fold else model
        self.ours = self.network is not model or model.is_as_built()

    def batches(self, images: Tensor, white: int = 255) -> Iterator[Tensor]:
        """The logits (members, batch, classes), on the CPU, for one batch after another of images in 0..`white`."""
        device = self.model.device
        # Once glibc has seen a block freed, it keeps twice as much for reuse. Without this, a batch's memory goes back
        # to the system after every few layers, and faulting it in again adds up to a third to the time.
        torch.empty(LARGEST_LEARNED, dtype=torch.uint8)
        pixels = PIXELS_AT_ONCE_ON_A_GPU if device.type == "cuda" else PIXELS_AT_ONCE
        fewest = 4 if self.ours else 8  # PyTorch's kernels rearrange the weights for every batch
        for batch in images.split(max(pixels // math.prod(images.shape[2:]), fewest)):
            yield self._logits(batch.to(device).float() / white)

    @torch.no_grad()
    def probabilities(self, images: Tensor, white: int = 255) -> Tensor:
        """The ensemble's probabilities (images, classes) at its temperature, on the CPU."""
        with explaining_failure(images):
            logits = torch.cat(list(self.batches(images, white)), dim=1)
        return self.model.calibrated(self.model.combine(logits.double())).float()

    def _logits(self, images: Tensor) -> Tensor:
        """Inference mode is for divlib's own networks: another may keep a tensor, which could not be trained on."""
        no_gradients = torch.inference_mode() if self.ours else torch.no_grad()
        with no_gradients, evaluating(self.model) if self.network is self.model else nullcontext():
            return self.network(images).cpu()


class Folded(nn.Module):
    """An ensemble's members as folded networks, on a trunk that runs once."""

    ours = True  # as an `Ensemble` has it

    def __init__(
        self, prepare: Callable[[Tensor], Tensor], trunk: nn.Module | None, branches: Iterable[nn.Module]
    ) -> None:
        super().__init__()
        self.prepare = prepare
        self.trunk = trunk
        self.branches = nn.ModuleList(branches)

    def forward(self, images: Tensor) -> Tensor:
        inputs = self.prepare(images)
        shared = (inputs,) if self.trunk is None else self.trunk(inputs)
        return as_logits(run_looped(list(self.branches), *shared), images.size(0))


def as_logits(outputs: Tensor, images: int) -> Tensor:
    """The members' outputs as (members, images, classes). An axis that a network has squeezed out is put back, and
    one logit z becomes (0, z), whose softmax is (1 − sigmoid(z), sigmoid(z))."""
    if outputs.ndim < 3:
        outputs = outputs.reshape(len(outputs), images, -1)
    return nn.functional.pad(outputs, (1, 0)) if outputs.shape[-1] == 1 else outputs


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Call `eval()` if a layer is training, and afterwards give each its own mode back through its `train()`."""
    modes = [(layer, layer.training) for layer in every_layer(model)]
    if any(mode for _, mode in modes):
        model.eval()
    try:
        yield
    finally:
        for layer, mode in modes:  # parents come first, and set their children's modes too
            if layer.training != mode:
                layer.train(mode)


@contextmanager
def explaining_failure(images: Tensor) -> Iterator[None]:
    """Say in one line how a network fails on these images."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, AssertionError, TypeError, AttributeError) as error:
        raise ValueError(
            f"the network did not return one tensor of logits for images of shape {tuple(images.shape[1:])}: "
            f"{type(error).__name__}: {first_line(error)}"
        ) from error
