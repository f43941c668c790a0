"""A stored model is one safetensors file whose header holds JSON that says how to rebuild it. Nothing is pickled."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialise
from torch import Tensor, nn

from divlib._files import atomic
from divlib._random import seeded
from divlib.models.backbones import Blueprint
from divlib.models.ensemble import Ensemble
from divlib.models.kinds import ENSEMBLES
from divlib.models.normalization import Normalize, normalizers

FORMAT = 2
KINDS: dict[str, Any] = {kind.cls.__name__: kind.cls for kind in ENSEMBLES.values()}


def save(model: Ensemble, path: str | Path) -> None:
    """Write an ensemble, with its temperature and class names, to one file. The file is whole or absent."""
    if type(model).__name__ not in KINDS:
        raise ValueError(f"save takes one of {', '.join(KINDS)}, not a {type(model).__name__}")
    (mean, std), replaced = model.normalize.statistics, any(layer.replaced for layer in normalizers(model))
    header = {
        "format": 2 if replaced else 1,  # a reader of format 1 would normalise twice
        "replaces_normalization": replaced,
        "ensemble": type(model).__name__,
        "arguments": {"members": model.members, "mean": mean, "std": std, **model.structure},
        "backbone": model.blueprint and asdict(model.blueprint),
        "temperature": model.temperature,
        "classes": model.classes,
    }
    write(Path(path), "model", model.state_dict(), header)


def load(path: str | Path, model: nn.Module | None = None) -> Ensemble:
    """Read an ensemble, on the CPU and in eval mode, from a file or from a folder that `divlib train` wrote.

    If it was built on your own network, pass `model`: such a network, or such an ensemble to fill.
    """
    path = Path(path) / "model.safetensors" if Path(path).is_dir() else Path(path)
    tensors, header = read(path, "model")
    if model is None:
        if header["backbone"] is None:
            raise ValueError(f"{path} was built on your own network: pass one, as in load(path, model=MyNetwork())")
        with seeded("load"):
            model = Blueprint(**header["backbone"]).build(download=False)
    ensemble = model if isinstance(model, Ensemble) else KINDS[header["ensemble"]](model, **header["arguments"])
    fill(ensemble, tensors, path)
    ensemble.temperature = header["temperature"]
    ensemble.classes = header["classes"] and tuple(header["classes"])
    for layer in normalizers(ensemble):
        layer.replaced = header.get("replaces_normalization", False)
    ensemble.normalize = Normalize(header["arguments"]["mean"], header["arguments"]["std"]).to(ensemble.device)
    return ensemble.eval()


def fill(model: nn.Module, tensors: Mapping[str, Tensor], path: Path) -> None:
    """Load every tensor, or none."""
    ours, theirs = ({key: value.shape for key, value in state.items()} for state in (model.state_dict(), tensors))
    if different := sorted(key for key in ours | theirs if ours.get(key) != theirs.get(key)):
        raise ValueError(f"{path} holds another network: {len(different)} tensors differ, such as {different[0]}")
    model.load_state_dict(tensors)


def write(path: Path, kind: str, tensors: Mapping[str, Tensor], header: dict[str, Any]) -> None:
    if path.is_dir():
        raise ValueError(f"{path} is a folder: give a file name, such as {path / 'model.safetensors'}")
    plain = {key: value.detach().cpu().contiguous().clone() for key, value in tensors.items()}
    with atomic(path) as scratch:
        scratch.write_bytes(serialise(plain, {"divlib": json.dumps({"format": 1, "kind": kind, **header})}))


def read(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    if not path.is_file():
        raise ValueError(f"there is no {kind} at {path}")
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {}).get("divlib", "{}"))
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
    except (SafetensorError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is truncated or damaged, or is not a divlib {kind} ({error})") from error
    if header.get("kind") != kind:
        raise ValueError(f"{path} is not a divlib {kind}")
    if header["format"] > FORMAT:
        raise ValueError(f"{path} has format {header['format']}, and this divlib reads up to {FORMAT}: upgrade divlib")
    return tensors, header
