"""Frozen trunks for `divlib train`, compared on validation images: `python -m benchmarks.photos FOLDER`.

The second set is 40 classes of CIFAR-100's training images: 20 of each to train on, and 10 to validate on.
With `--test`, the default alone is scored, on the folder's test images, and so is its flag for unfamiliar images.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import typer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor

import divlib
from divlib import metrics
from divlib.datasets import Dataset, Split
from divlib.datasets.holdout import rank_in_class
from divlib.evaluation.calibration import Evidence
from divlib.evaluation.decisions import Rules
from divlib.evaluation.prediction import predictions
from divlib.evaluation.predictor import Predictor
from divlib.models import Ensemble
from divlib.project import training
from divlib.project.defaults import TRUNK, TRUNK_SIDE
from divlib.project.features import remember_features
from divlib.spec.building import build_ensemble
from divlib.training.speed import one_thread, tune_process

CANDIDATES = [(TRUNK, TRUNK_SIDE), (TRUNK, 112), ("timm/resnet18.a1_in1k", 224), ("timm/resnet50.a1_in1k", 160)]
PENALTIES = (0.003, 0.01, 0.03, 0.1, 0.3, 1)  # scikit-learn's C


def write_cifar(file: Path) -> Path:
    every = divlib.load_dataset("cifar100", subset="reduced").train
    kept = every[every.labels < 40]
    rank = rank_in_class(kept.labels)
    arrays = {}
    for name, (first, end) in {"train": (0, 20), "val": (20, 30), "test": (30, 31)}.items():
        part = kept[(first <= rank) & (rank < end)]
        arrays |= {f"x_{name}": part.images, f"y_{name}": part.labels}
    np.savez(file, **arrays)
    return file


@torch.no_grad()
def features_of(model: Ensemble, images: Tensor) -> Tensor:
    trunk = model.get_submodule("trunk.frozen")
    return torch.cat([trunk(model.prepare(batch / 255)) for batch in images.split(16)])


def regression(model: Ensemble, data: Dataset, validation: Split, scored: Split) -> Tensor:
    """Its probabilities, on the same features. The validation images choose its penalty and its temperature."""
    train, held, new = (features_of(model, split.images) for split in (data.train, validation, scored))
    candidates = []
    for penalty in PENALTIES:
        fitted = make_pipeline(StandardScaler(), LogisticRegression(C=penalty, max_iter=1000))
        fitted.fit(train, data.train.labels)
        known, wanted = (torch.tensor(fitted.predict_log_proba(features)) for features in (held, new))
        temperature = metrics.fit_temperature(known.exp(), validation.labels)
        nll = metrics.nll((known / temperature).softmax(-1), validation.labels)
        candidates.append((nll, (wanted / temperature).softmax(-1)))
    return min(candidates, key=lambda candidate: candidate[0])[1]


def row(source: Path, backbone: str, size: int, test: bool) -> str:
    speed = divlib.Speed(device="cpu")
    with tempfile.TemporaryDirectory() as scratch:
        project, data = training.plan(str(source), Path(scratch), {"backbone": backbone, "size": size})
        model = training.train(project, training.build(project, data, speed), data, speed)
    assert data.validation is not None
    start = time.process_time()
    features_of(model, data.train.images[:64].flip(-1))  # which it has not seen
    milliseconds = (time.process_time() - start) / 64 * 1000
    scored = data.test if test else data.validation
    remember_features(model, [data.train.images, data.validation.images, scored.images])
    both = model.predict_proba(scored.images), regression(model, data, data.validation, scored)
    cells = [f"{metrics.accuracy(probs, scored.labels):.3f}, {metrics.nll(probs, scored.labels):.3f}" for probs in both]
    return f"| {source.stem} | {backbone} | {size} | {milliseconds:.0f} | {' | '.join(cells)} |"


def flag(source: Path) -> str:
    """Train on every second class, and take the test images of the others for unfamiliar."""
    speed = divlib.Speed(device="cpu")
    with tempfile.TemporaryDirectory() as scratch:
        project, data = training.plan(str(source), Path(scratch), {})
    assert data.validation is not None
    known = data.classes[::2]
    model = build_ensemble(project.spec, len(known), data.shape)
    remember_features(model, [data.train.images, data.validation.images, data.test.images])
    train, validation = (split[split.labels % 2 == 0] for split in (data.train, data.validation))
    divlib.fit(model, (train.images, train.labels // 2), project.spec.recipe, speed=speed)
    divlib.calibrate(model, (validation.images, validation.labels // 2))
    found = predictions(Predictor(model), data.test.images, Rules(Evidence.of(model), known, false_alarms=0.05))
    other = data.test.labels % 2 == 1
    auroc = metrics.auroc(-found["strangeness"][~other], -found["strangeness"][other])
    caught, alarms = (found["unfamiliar"][chosen].double().mean() for chosen in (other, ~other))
    return f"knowing {', '.join(known)}: AUROC {auroc:.3f}, {caught:.3f} flagged, {alarms:.3f} false alarms"


def main(folder: Path, test: bool = False) -> None:
    tune_process()
    print("| data | backbone | size | ms an image | heads: accuracy, NLL | regression |")
    with one_thread(), tempfile.TemporaryDirectory() as scratch:
        for source in [folder] if test else [folder, write_cifar(Path(scratch, "cifar100.npz"))]:
            for backbone, size in CANDIDATES[:1] if test else CANDIDATES:
                print(row(source, backbone, size, test), flush=True)
        if test:
            print(flag(folder))


if __name__ == "__main__":
    typer.run(main)
