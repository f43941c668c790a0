"""The state of a run between two steps. Randomness depends only on the seed and the step, so none is stored."""

import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from divlib.models import storage
from divlib.training.recipe import Recipe
from divlib.training.routine import Routine

SECONDS_BETWEEN_SAVES = 20.0


@dataclass
class Position:
    """How far a run has come. `totals` sums the current epoch's statistics, `spent` its wall and CPU seconds."""

    step: int = 0
    curve: list[dict[str, float]] = field(default_factory=list)
    totals: list[float] = field(default_factory=lambda: [0.0] * 4)
    spent: list[float] = field(default_factory=lambda: [0.0] * 2)


class Checkpoint:
    def __init__(self, path: Path, routine: Routine, recipe: Recipe, data: str | int) -> None:
        self.path, self.routine, self.recipe = path, routine, recipe
        self.identity = {"data": data, "ensemble": type(routine.model).__name__}
        self.saved_at = time.monotonic()

    def due(self) -> bool:
        return time.monotonic() - self.saved_at >= SECONDS_BETWEEN_SAVES

    def save(self, position: Position) -> None:
        tensors = {f"model/{key}": value for key, value in self.routine.model.state_dict().items()}
        for number, optimizer in enumerate(self.routine.optimizers):
            for index, state in optimizer.state_dict()["state"].items():
                tensors |= {f"{number}/{index}/{key}": value for key, value in state.items() if value is not None}
        header = {"recipe": asdict(self.recipe), "position": asdict(position), **self.identity}
        storage.write(self.path, "checkpoint", tensors, header)
        self.saved_at = time.monotonic()

    def restore(self) -> Position:
        if not self.path.exists():
            return Position()
        tensors, header = storage.read(self.path, "checkpoint")
        self._check_same_run(header)
        weights = {key[6:]: tensors.pop(key) for key in list(tensors) if key.startswith("model/")}
        storage.fill(self.routine.model, weights, self.path)
        parameters = [[p for group in o.param_groups for p in group["params"]] for o in self.routine.optimizers]
        for name, value in tensors.items():
            number, index, key = name.split("/")
            parameter = parameters[int(number)][int(index)]
            # Fused optimisers assume that a state has its parameter's memory layout.
            state = value.to(parameter.device) if key == "step" else torch.empty_like(parameter).copy_(value)
            self.routine.optimizers[int(number)].state[parameter][key] = state
        return Position(**header["position"])

    def _check_same_run(self, header: dict[str, Any]) -> None:
        ours, theirs = asdict(self.recipe) | self.identity, asdict(Recipe(**header["recipe"])) | header
        if different := [key for key in ours if ours[key] != theirs[key]]:
            raise ValueError(f"{self.path} belongs to another run ({', '.join(different)} differs): use another path")
