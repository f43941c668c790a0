"""The state of a run between two steps. Randomness depends only on the seed and the step, so none is stored."""

import ast
import math
import time
import warnings
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import torch
from torch import Tensor, nn
from torch.optim import SGD, Adadelta, Adam, Optimizer

from divlib.datasets import fingerprint
from divlib.models import Ensemble, FDLEnsemble, container, probe
from divlib.models.ensemble import pop_all
from divlib.models.normalization import Statistics
from divlib.training.batches import Batches
from divlib.training.recipe import FROZEN_RECIPE, Recipe, going_on
from divlib.training.trainer import Trainer

FORMAT = 2
NORMALISATION = "the normalisation"  # the name of that fingerprint
SECONDS_BETWEEN_SAVES = 20.0
DROPOUTS = nn.Dropout | nn.Dropout1d | nn.Dropout2d | nn.Dropout3d | nn.AlphaDropout | nn.FeatureAlphaDropout
STATES: dict[type[Optimizer], set[str]] = {
    Adam: {"step", "exp_avg", "exp_avg_sq"},
    Adadelta: {"step", "square_avg", "acc_delta"},
    SGD: {"momentum_buffer"},
}


@dataclass
class Position:
    """How far a run has come. `totals` sums the current epoch's statistics, `spent` its wall and CPU seconds.

    `restarts` lists the steps at which the run went on from a light checkpoint.
    """

    step: Annotated[int, msgspec.Meta(ge=0)]
    curve: list[dict[str, int | float]]
    totals: Annotated[list[float], msgspec.Meta(min_length=4, max_length=4)]
    spent: Annotated[list[float], msgspec.Meta(min_length=2, max_length=2)]
    restarts: list[int] = field(default_factory=list)

    @classmethod
    def start(cls) -> "Position":
        return cls(0, [], [0.0] * 4, [0.0] * 2)


class Header(msgspec.Struct):
    """`fingerprints` tell runs apart further. Only those that both runs have are compared; older files have none."""

    kind: Literal["checkpoint"]
    recipe: dict[str, Any]
    position: Position
    data: str | int
    ensemble: str
    fingerprints: dict[str, str] = msgspec.field(default_factory=dict, name="marks")

    def write(self, path: Path, tensors: dict[str, Tensor]) -> None:
        fields = {one.encode_name: getattr(self, one.name) for one in msgspec.structs.fields(self)}
        container.write(path, tensors, {"format": FORMAT, **fields, "position": asdict(self.position)})


class Checkpoint:
    """The file of a run on `batches` of images of `shape`, whose noise is drawn from `pool` if there is one."""

    def __init__(self, path: Path, trainer: Trainer, batches: Batches, shape: torch.Size, pool: Tensor | None) -> None:
        self.path = path
        self.trainer = trainer
        self.recipe = trainer.recipe
        self.data = batches.identity()
        self.fingerprints = batches.fingerprints() | _fingerprints(trainer.model, pool)
        self.ensemble = type(trainer.model).__name__
        self.shape = shape
        self.saved_at = time.monotonic()

    def due(self) -> bool:
        return time.monotonic() - self.saved_at >= SECONDS_BETWEEN_SAVES

    def save(self, position: Position) -> None:
        tensors = {f"model/{key}": value for key, value in self.trainer.model.weights().items()}
        for number, optimizer in enumerate(self.trainer.optimizers):
            for index, state in optimizer.state_dict()["state"].items():
                tensors |= {f"{number}/{index}/{key}": value for key, value in state.items() if value is not None}
        tensors |= probe.outputs_of(self.trainer.model, self.shape)
        header = Header("checkpoint", asdict(self.recipe), position, self.data, self.ensemble, self.fingerprints)
        header.write(self.path, tensors)
        self.saved_at = time.monotonic()

    def restore(self) -> Position:
        """The model stays as it was unless the whole file belongs to this run."""
        if not self.path.exists():
            return Position.start()
        tensors, header = container.read(self.path, Header, "checkpoint", FORMAT)
        self._check_same_run(header)
        weights = pop_all(tensors, "model/")
        outputs = pop_all(tensors, probe.PREFIX)
        at = header.position
        steps = self.trainer.steps
        per_epoch = self.trainer.per_epoch
        epochs = math.ceil(steps / per_epoch) if at.step == steps else at.step // per_epoch
        if at.step > steps or [row.get("epoch") for row in at.curve] != [*range(1, epochs + 1)]:
            raise ValueError(f"{self.path} is damaged: its step, {at.step}, does not fit its learning curve")
        if not self._fill_optimizers(tensors):
            raise ValueError(f"{self.path} is damaged, or holds another network: its optimiser's state does not fit")
        model = self.trainer.model
        before = {key: value.to("cpu", copy=True) for key, value in model.weights().items()}
        container.fill(model, weights, self.path)
        if not probe.computes(model, self.shape, outputs):
            container.fill(model, before, self.path)
            raise ValueError(f"{self.path} holds another network, which computes other outputs: use another path")
        return at

    def _fill_optimizers(self, tensors: dict[str, Tensor]) -> bool:
        """False unless each parameter has its whole state or none, and no tensor is left over."""
        for number, optimizer in enumerate(self.trainer.optimizers):
            for index, parameter in enumerate(p for group in optimizer.param_groups for p in group["params"]):
                state = pop_all(tensors, f"{number}/{index}/")
                shapes = {key: () if key == "step" else parameter.shape for key in STATES[type(optimizer)]}
                if state and {key: value.shape for key, value in state.items()} != shapes:
                    return False
                for key, value in state.items():
                    # Fused optimisers assume that a state has its parameter's memory layout.
                    own = value.to(parameter.device) if key == "step" else torch.empty_like(parameter).copy_(value)
                    optimizer.state[parameter][key] = own
        return not tensors

    def _check_same_run(self, header: Header) -> None:
        ours = asdict(self.recipe) | {"data": self.data, "ensemble": self.ensemble} | self.fingerprints
        theirs = FROZEN_RECIPE | header.recipe | {"data": header.data, "ensemble": header.ensemble}
        theirs |= header.fingerprints
        compared = [key for key in ours if key in theirs and key not in self.recipe.unread()]
        different = [key for key in compared if ours[key] != theirs[key]]
        different += [key for key in header.recipe if key not in FROZEN_RECIPE]
        if different:
            raise ValueError(f"{self.path} belongs to another run ({', '.join(different)} differs): use another path")


def recipe_for(model: Ensemble, recipe: Recipe, path: Path | None) -> Recipe:
    """The recipe to train by. If `path` holds a checkpoint, that gives the fields which the recipe leaves unsaid."""
    asked = recipe.for_members(model.members)
    if path is None or not path.exists():
        return asked
    stored = FROZEN_RECIPE | header_of(path).recipe
    fields = going_on(recipe.given_fields(), stored, path)
    try:
        resumed = Recipe(**fields).for_members(model.members)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path} is damaged, or is from a later divlib ({error})") from error
    kept = [name for name in fields if getattr(resumed, name) != getattr(asked, name)]
    kept = [name for name in kept if name not in resumed.unread() and name not in recipe.given_fields()]
    if kept:
        values = ", ".join(f"{name}={fields[name]}" for name in kept)
        warnings.warn(f"{path} goes on with its own {values}: for a new run, use another path", stacklevel=3)
    return resumed


def header_of(path: Path) -> Header:
    return container.read_header(path, Header, "checkpoint", FORMAT)


def data_of(path: Path) -> str | int | None:
    """What identifies the data that a checkpoint was trained on, if there is a checkpoint."""
    return header_of(path).data if path.exists() else None


def normalisation_of(path: Path) -> Statistics | None:
    """The mean and deviation that a run began with, if there is a checkpoint that says."""
    text = header_of(path).fingerprints.get(NORMALISATION) if path.exists() else None
    try:
        return None if text is None else msgspec.convert(ast.literal_eval(text), tuple[list[float], list[float]])
    except (ValueError, SyntaxError) as error:
        raise ValueError(f"{path} is damaged: its normalisation is {text!r}") from error


def lighten(full: Path, light: Path) -> None:
    """Write a checkpoint a sixth of the size: the weights in half precision, and no other tensor.

    A run that goes on from it starts their moments afresh, and has that step among its `restarts`.
    """
    tensors, header = container.read(full, Header, "checkpoint", FORMAT)
    weights = {key: value for key, value in tensors.items() if key.startswith("model/")}
    position = header.position
    position.restarts = sorted({*position.restarts, position.step})
    header.write(light, container.halved(weights))


def _fingerprints(model: Ensemble, pool: Tensor | None) -> dict[str, str]:
    """What else a checkpoint depends on, that the shapes of its tensors do not show."""
    backbones = sorted({(blueprint.name, blueprint.stride) for blueprint in model.blueprints if blueprint})
    return {
        "the backbone": str(backbones),
        NORMALISATION: str(model.normalize.statistics),
        "the choice of layers": str(model.layers if isinstance(model, FDLEnsemble) else None),
        "the dropout": str(sorted({layer.p for layer in model.modules() if isinstance(layer, DROPOUTS)})),
        "the noise": "" if pool is None else fingerprint(pool),
    }
