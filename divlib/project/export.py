"""A model as one file that runs without divlib."""

import json
import logging
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.export import Dim, ExportedProgram

from divlib.files import atomic
from divlib.models import Ensemble
from divlib.models.copying import copied
from divlib.project.outputs import check_replaceable
from divlib.project.trained import Trained
from divlib.randomness import stream

USAGE = "divlib export: float32 images (batch, channels, height, width) in 0..1 to probabilities (batch, classes)"


class _Probabilities(nn.Module):
    def __init__(self, model: Ensemble) -> None:
        super().__init__()
        model = copied(model).cpu().eval().requires_grad_(False)
        model.memory_format = torch.contiguous_format  # a choice of layout would tie the graph to one batch size
        self.network = model.folded().requires_grad_(False)
        self.combine = model.combine
        self.calibrated = model.calibrated

    def forward(self, images: Tensor) -> Tensor:
        return self.calibrated(self.combine(self.network(images)))


def export(trained: Trained, file: Path) -> None:
    suffix = file.suffix.lower()
    if suffix not in _WRITERS:
        raise ValueError(f"{file} must end in {' or '.join(_WRITERS)}")
    if suffix == ".onnx" and not find_spec("onnxscript"):
        raise ValueError("ONNX needs two more packages: pip install onnx onnxscript")
    check_replaceable(file, lambda path: USAGE.encode() in path.read_bytes(), "an exported model")
    described = {"classes": trained.classes, "shape": trained.shape, "preprocessing": _preprocessing(trained)}
    facts = {name: json.dumps(value) for name, value in described.items()} | {"usage": USAGE}
    images = torch.rand(3, *trained.shape, generator=stream("export"))
    with atomic(file) as scratch, warnings.catch_warnings(action="ignore"):
        try:
            program = torch.export.export(
                _Probabilities(trained.model), (images[:2],), dynamic_shapes=[{0: Dim("batch")}]
            )
            for batch in (images[:1], images):
                torch.testing.assert_close(
                    program.module()(batch), trained.model.predict_proba(batch), atol=1e-3, rtol=0
                )
            _forget_sources(program)
            _WRITERS[suffix](program, facts, scratch)
        except OSError:
            raise
        except Exception as error:  # tracing runs the user's code, which may fail in any way
            reason = str(error).strip().partition("\n")[0]
            if reason.startswith("Constraints violated"):
                reason = "it fixes the batch size, as `len(x)` does where `x.size(0)` would not"
            raise ValueError(f"PyTorch cannot export the network of {trained.path}: {reason}") from error


def _preprocessing(trained: Trained) -> dict[str, Any]:
    """The steps of `read_image`, in their order and in Pillow's terms. `white` is for files of more than 8 bits."""
    channels, height, width = trained.shape
    return {
        "exif_transpose": True,
        "white": {"integers": 65535, "floats": 1} | (trained.reading if isinstance(trained.reading, dict) else {}),
        "background": "white",
        "mode": "L" if channels == 1 else "RGB",
        "size": [width, height],
        "resample": "BILINEAR",
        "divisor": 255,
    }


def _forget_sources(program: ExportedProgram) -> None:
    """PyTorch notes the file and the lines that each step came from."""
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)


def _onnx(program: ExportedProgram, facts: dict[str, str], path: Path) -> None:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    names = {"input_names": ["images"], "output_names": ["probabilities"]}
    converted = torch.onnx.export(program, dynamic_shapes=[{0: "batch"}], verbose=False, **names)  # type: ignore[arg-type]
    assert converted is not None
    converted.model.metadata_props.update(facts)
    path.write_bytes(converted.model_proto.SerializeToString())


def _pt2(program: ExportedProgram, facts: dict[str, str], path: Path) -> None:
    with path.open("wb") as stream:
        torch.export.save(program, stream, extra_files=facts)


_WRITERS: dict[str, Callable[[ExportedProgram, dict[str, str], Path], None]] = {".onnx": _onnx, ".pt2": _pt2}
