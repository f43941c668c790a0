"""One training step of a regularized ensemble, from its batch to the update of its weights."""

from typing import Any, Literal, final

import torch
from torch import Tensor
from torch.optim import Adam

from divlib.models import BatchEnsemble, Ensemble, forward_with_noise
from divlib.models.features import collecting_features
from divlib.models.noise import forward_beside_noise, untracked
from divlib.training.inputs import augmented, noise_like
from divlib.training.recipe import Recipe
from divlib.training.speed import Speed
from divlib.training.trainer import Trainer, cross_entropy, set_rate, statistics, trainable

FGSM_STEP = 8 / 255
ADAM_EPSILON = 1e-8
Phase = Literal["both", "regularizer", "task"]  # which losses a step descends on


@final
class RegularizedTrainer(Trainer):
    """Adam on the cross-entropy minus the weighted regularizers. `pool` holds the images that noise is drawn from."""

    def __init__(self, model: Ensemble, recipe: Recipe, per_epoch: int, speed: Speed, pool: Tensor | None) -> None:
        super().__init__(model, recipe, per_epoch, speed)
        self.pool = pool
        if recipe.uses_features:
            model.batched = False  # no hook can see into a batched call
        on_gpu = model.device.type == "cuda"
        self.adam = Adam(parameter_groups(model, recipe), self.rate(recipe.lr), fused=True, capturable=on_gpu)
        self.optimizers = [self.adam]

    def step(self, number: int, images: Tensor, labels: Tensor) -> Tensor:
        recipe = self.recipe
        set_rate(self.adam, recipe.rate(recipe.lr, number, self.steps, epoch=number // self.per_epoch))
        phase: Phase = "both"
        if recipe.ortho_init:
            phase = "regularizer" if number < recipe.ortho_init * self.steps else "task"
        images = augmented(images, recipe, number)
        if phase == "task" or not recipe.uses_noise:
            return self.fast.run(self.update, phase, images, labels)
        noise = noise_like(images, recipe, number, self.pool, self.model)
        return self.fast.run(self.update, phase, images, labels, noise)

    def update(self, phase: Phase, images: Tensor, labels: Tensor, noise: Tensor | None = None) -> Tensor:
        """The rest of the step. It never waits for the device, so it can be replayed as a CUDA graph."""
        self.adam.zero_grad()
        with self.fast.autocast():
            if noise is not None and self.recipe.noise_source == "adversarial":
                noise = adversarial(self.model, self.recipe, images, noise)
            loss, statistics = self.fast.compiled(objective)(self.model, self.recipe, phase, images, labels, noise)
        loss.backward()
        self.adam.step()
        return statistics


def objective(
    model: Ensemble, recipe: Recipe, phase: Phase, images: Tensor, labels: Tensor, noise: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The loss, and the statistics of the learning curve."""
    outputs: dict[str, Any] = {}
    if recipe.split_batch:
        usable = len(images) - len(images) % model.members
        outputs["images"] = model.forward_split(images[:usable])  # type: ignore[operator]
        labels = labels[:usable].view(model.members, -1)
    elif recipe.uses_features:
        with collecting_features(model) as calls:
            outputs = _logits(model, recipe, images, noise)
        outputs["features"] = _stacked(calls[0])[:, : len(images)]  # the images pass before any noise
    else:
        outputs = _logits(model, recipe, images, noise)

    logits = outputs["images"]
    task = cross_entropy(logits, labels, recipe.loss)
    diversity = torch.zeros_like(task)
    with torch.autocast("cuda", enabled=False), torch.autocast("cpu", enabled=False):
        for term in recipe.declarations:
            if term.function and phase != "task":
                values = model.member_weights() if term.on == "weights" else outputs[term.on]
                diversity = diversity + recipe.weight(term) * term(values, labels, recipe)
    loss = -diversity if phase == "regularizer" else task - diversity
    return loss, statistics(loss, task, diversity, logits, labels)


def _logits(model: Ensemble, recipe: Recipe, images: Tensor, noise: Tensor | None) -> dict[str, Tensor]:
    if noise is None:
        return {"images": model(images)}
    if recipe.noise_until is not None or not recipe.noise_gradient:
        return {"images": forward_beside_noise(model, images, noise, recipe.noise_until, recipe.noise_gradient)}
    on_images, on_noise = forward_with_noise(model, images, recipe.noise_mode, noise=noise)
    return {"images": on_images, "noise": on_noise}


def _stacked(features: list[Tensor]) -> Tensor:
    if not features:
        raise ValueError(
            "the members' features are not known: they are what a last Linear or Conv2d is given, or in an ensemble "
            "of your own, the (members, batch, features) that its layer `member_features` returns"
        )
    if len({one.shape for one in features}) > 1:
        raise ValueError("a regularizer on features needs members whose last layers take equally many")
    return torch.stack(features)


def adversarial(model: Ensemble, recipe: Recipe, images: Tensor, noise: Tensor) -> Tensor:
    """One FGSM step that lowers the members' diversity on the noise, leaving the model as it was."""
    noise = noise.detach().requires_grad_()
    with untracked(model):
        _, logits = forward_with_noise(model, images, recipe.noise_mode, noise=noise)
    term = next(term for term in recipe.declarations if term.on == "noise" and term.function)
    diversity = term(logits, None, recipe)
    (gradient,) = torch.autograd.grad(diversity, noise)
    return (noise - FGSM_STEP * gradient.sign()).clamp(0, 1).detach()


def parameter_groups(model: Ensemble, recipe: Recipe) -> list[dict[str, Any]]:
    """The mean over members divides an own parameter's gradient by M. Dividing its weight decay and Adam's ε
    likewise makes an independent Deep Ensemble equal M single runs. A BatchEnsemble's factors have no decay."""
    share = 1 if recipe.loss == "sum" else 1 / model.members
    decay = recipe.weight_decay
    eps = ADAM_EPSILON * share
    factors = set(model.factors()) if isinstance(model, BatchEnsemble) else set()
    own = set(model.own_parameters())
    parameters = trainable(model.parameters())
    groups: list[dict[str, Any]] = [
        {"params": [p for p in parameters if p not in own], "weight_decay": decay},
        {"params": [p for p in parameters if p in own and p not in factors], "weight_decay": decay * share, "eps": eps},
        {"params": [p for p in parameters if p in factors], "weight_decay": 0, "eps": eps},
    ]
    return [group for group in groups if group["params"]]
