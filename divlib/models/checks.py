"""Refusing a model that cannot be trained or scored."""

from collections.abc import Sequence

import torch
from torch import Tensor

from divlib.models.copying import copied
from divlib.models.ensemble import Ensemble
from divlib.models.inference import as_logits, evaluating, explaining_failure
from divlib.randomness import seeded

REARRANGING = ("Stack", "View", "Reshape", "Squeeze", "Select")  # how the names of autograd's steps begin
NOT_LOGITS = "the network returns probabilities, where divlib needs logits: remove its final Softmax or Sigmoid"


class Diverged(ValueError):
    """The loss or the outputs stopped being finite. `curve` has a row for each epoch before that."""

    def __init__(self, message: str, curve: Sequence[dict[str, float]] = ()) -> None:
        super().__init__(message)
        self.curve = curve


def check_ensemble(model: object) -> None:
    if not isinstance(model, Ensemble):
        raise ValueError(
            f"expected an ensemble, not a {type(model).__name__}: "
            "DeepEnsemble.from_members([network]) makes one that keeps all of a network's weights"
        )


def count_classes(model: Ensemble, images: Tensor) -> int:
    """How many logits the model gives. One that gives anything else is refused."""
    model.to(images.device)
    with torch.no_grad(), evaluating(model), explaining_failure(images), seeded("lazy layers", device=images.device):
        logits = model(images[:2] / 255)
    if logits.ndim != 3:
        raise ValueError(f"the network must return logits (batch, classes), not {tuple(logits.shape[1:])}")
    single = logits.shape[-1] == 2 and not logits[..., 0].any()
    if _are_probabilities(logits) or (single and _ends_in_sigmoid(_rehearse(model, images[:2], training=False))):
        raise ValueError(NOT_LOGITS)
    return logits.shape[-1]


def check_trainable(model: Ensemble, images: Tensor) -> None:
    """Refuse a network that does not return logits in training mode."""
    with explaining_failure(images):
        outputs = _rehearse(model.to(images.device), images[[0, -1]], training=True)
    if _are_probabilities(outputs) or _ends_in_sigmoid(outputs):
        raise ValueError(NOT_LOGITS)


def trains_on_one_image(model: Ensemble, images: Tensor) -> bool:
    """False for a BatchNorm1d, or a BatchNorm2d on a single pixel."""
    try:
        return as_logits(_rehearse(model, images[:1], training=True), 1).ndim == 3
    except (ValueError, RuntimeError, IndexError):
        return False


def _rehearse(model: Ensemble, images: Tensor, training: bool) -> Tensor:
    """What the members of a copy return. The model and the global generator stay as they were."""
    twin = copied(model).train(training)
    with torch.enable_grad(), seeded("rehearsal", device=images.device):
        return twin.member_logits(twin.prepare((images / 255).requires_grad_()))


def _ends_in_sigmoid(outputs: Tensor) -> bool:
    steps = [outputs.grad_fn] if outputs.grad_fn else []
    for step in steps:
        if step.name().startswith(REARRANGING):
            steps += [earlier for earlier, _ in step.next_functions if earlier]
    return any(step.name().startswith("Sigmoid") for step in steps)


def _are_probabilities(logits: Tensor) -> bool:
    """Whether any member's outputs are, for every image."""
    rows = (logits >= 0).all(-1) & ((logits.sum(-1) - 1).abs() < 1e-5)
    return bool(rows.reshape(len(rows), -1).all(1).any())
