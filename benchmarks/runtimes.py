"""ONNX Runtime and OpenVINO, predicting with an exported ensemble. Neither may report its use to its makers."""

import io
import os
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.timing import timer

BATCHES = (4, 32, 128)  # each runtime gets the one that it is quickest with

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # OpenVINO then takes its own stub


def predictor(runtime: str, model: nn.Module, images: Tensor, bf16: bool) -> Callable[[Tensor], Any]:
    """Probabilities for such uint8 images, from a model that gives them for floats in 0..1."""
    exported = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        axes = {"images": {0: "batch"}}
        torch.onnx.export(model, (images[:1] / 255,), exported, input_names=["images"], dynamic_axes=axes, dynamo=False)
    candidates = []
    for batch in {min(batch, len(images)) for batch in BATCHES}:
        run = _RUNTIMES[runtime](exported.getvalue(), (batch, *images.shape[1:]), bf16)
        candidates.append(partial(_in_batches, run, batch))
        candidates[-1](images[:batch])
    return min(candidates, key=lambda predict: timer(partial(predict, images[: max(BATCHES)]))())


def _in_batches(run: Callable[[np.ndarray], np.ndarray], batch: int, images: Tensor) -> np.ndarray:
    return np.concatenate([run((part / 255).contiguous().numpy()) for part in images.split(batch)])


def _onnx_runtime(model: bytes, shape: tuple[int, ...], bf16: bool) -> Callable[[np.ndarray], np.ndarray]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_free_dimension_override_by_name("batch", shape[0])
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda images: session.run(None, {"images": images})[0]


def _openvino(model: bytes, shape: tuple[int, ...], bf16: bool) -> Callable[[np.ndarray], np.ndarray]:
    import openvino

    core = openvino.Core()
    network = core.read_model(model)
    network.reshape(list(shape))
    settings = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32"}
    compiled = core.compile_model(network, "CPU", settings | {"ENABLE_CPU_PINNING": False})
    return lambda images: compiled(images)[0]


_RUNTIMES = {"onnxruntime": _onnx_runtime, "openvino": _openvino}
RUNTIMES = {"ONNX Runtime": "onnxruntime", "OpenVINO": "openvino"}  # by their modules
