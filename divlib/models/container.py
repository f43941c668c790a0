"""Tensors in one safetensors file, whose metadata holds a JSON header with their checksum. Nothing is pickled."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialise
from torch import Tensor

from divlib.files import atomic, parse_stored
from divlib.models.ensemble import Ensemble


def write(path: Path, tensors: Mapping[str, Tensor], header: dict[str, Any]) -> None:
    if path.is_dir():
        raise ValueError(f"{path} is a folder: give a file name, such as {path / 'model.safetensors'}")
    plain = {key: value.detach().cpu().contiguous().clone() for key, value in tensors.items()}
    with atomic(path) as scratch:
        scratch.write_bytes(serialise(plain, {"divlib": json.dumps(header | {"checksum": _checksum(plain)})}))


def read[T](path: Path, schema: type[T], kind: str, newest: int) -> tuple[dict[str, Tensor], T]:
    """The tensors, and the header as `parse_stored` gives it. The files of divlib 0.1.0 have no checksum."""
    with _opened(path, kind) as (file, text):
        header = parse_stored(text, schema, path, kind, newest)
        tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
    expected = json.loads(text).get("checksum")
    if expected is not None and expected != _checksum(tensors):
        raise ValueError(f"{path} is damaged: its tensors do not match their checksum")
    return tensors, header


def read_header[T](path: Path, schema: type[T], kind: str, newest: int) -> T:
    with _opened(path, kind) as (_, text):
        return parse_stored(text, schema, path, kind, newest)


@contextmanager
def _opened(path: Path, kind: str) -> Iterator[tuple[Any, str]]:
    """The open file, and the text of its header."""
    if not path.is_file():
        raise ValueError(f"there is no {kind} at {path}")
    try:
        with safe_open(path, "pt") as file:
            yield file, (file.metadata() or {}).get("divlib", "{}")
    except SafetensorError as error:
        raise ValueError(f"{path} is truncated or damaged, or is not a divlib {kind} ({error})") from error


def _checksum(tensors: Mapping[str, Tensor]) -> str:
    """The SHA-256 of each tensor's name and bytes, in the order of the names."""
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(name.encode())
        if tensors[name].numel():
            digest.update(tensors[name].flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def halved(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Filters and matrices in half precision. Vectors stay: they are few, and a variance may not fit."""
    return {key: x.half() if x.is_floating_point() and x.ndim > 1 else x for key, x in tensors.items()}


def fill(model: Ensemble, tensors: Mapping[str, Tensor], path: Path) -> None:
    """Load every weight, or none."""
    before = model.weights()
    model.arrange_for(tensors)
    ours = {key: value.shape for key, value in model.weights().items()}
    theirs = {key: value.shape for key, value in tensors.items()}
    different = sorted(key for key in ours | theirs if ours.get(key) != theirs.get(key))
    if different:
        model.arrange_for(before)
        raise ValueError(f"{path} holds another network: {len(different)} tensors differ, such as {different[0]}")
    model.load_state_dict(tensors)
