"""Tensors in one safetensors file, whose metadata holds a JSON header. Nothing is pickled."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialise
from torch import Tensor

from divlib._files import atomic
from divlib._stored import checked
from divlib.models.ensemble import Ensemble

T = TypeVar("T")


def write(path: Path, tensors: Mapping[str, Tensor], header: dict[str, Any]) -> None:
    if path.is_dir():
        raise ValueError(f"{path} is a folder: give a file name, such as {path / 'model.safetensors'}")
    plain = {key: value.detach().cpu().contiguous().clone() for key, value in tensors.items()}
    with atomic(path) as scratch:
        scratch.write_bytes(serialise(plain, {"divlib": json.dumps(header)}))


def read(path: Path, schema: type[T], kind: str, newest: int) -> tuple[dict[str, Tensor], T]:
    """The tensors, and the header as `checked` gives it."""
    if not path.is_file():
        raise ValueError(f"there is no {kind} at {path}")
    try:
        with safe_open(path, "pt") as file:
            header = checked((file.metadata() or {}).get("divlib", "{}"), schema, path, kind, newest)
            return {key: file.get_tensor(key).clone() for key in file.keys()}, header  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(f"{path} is truncated or damaged, or is not a divlib {kind} ({error})") from error


def halved(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Filters and matrices in half precision. Vectors stay: they are few, and a variance may not fit."""
    return {key: x.half() if x.is_floating_point() and x.ndim > 1 else x for key, x in tensors.items()}


def fill(model: Ensemble, tensors: Mapping[str, Tensor], path: Path) -> None:
    """Load every weight, or none."""
    ours, theirs = ({key: value.shape for key, value in state.items()} for state in (model.weights(), tensors))
    if different := sorted(key for key in ours | theirs if ours.get(key) != theirs.get(key)):
        raise ValueError(f"{path} holds another network: {len(different)} tensors differ, such as {different[0]}")
    model.load_state_dict(tensors)
