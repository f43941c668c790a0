"""Each ensemble, regularizer and family of networks, in Python and on the command line, beside plain PyTorch."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor

import divlib
from benchmarks import plain
from benchmarks.cases import fit_seconds
from benchmarks.timing import Contender, Timer, timer
from divlib.models import ENSEMBLES, Ensemble
from divlib.regularizers import REGULARIZERS

OWN = "your own ResNet-20"  # plain.py's, which to divlib is a black box
DIVLIB = [sys.executable, "-m", "divlib"]
PLAIN = [sys.executable, plain.__file__]


class Model(NamedTuple):
    kind: str
    backbone: str
    side: int = 32
    regularizer: str = "none"

    def __str__(self) -> str:
        method = "" if self.regularizer == "none" else f" with {REGULARIZERS[self.regularizer].label}"
        return f"{ENSEMBLES[self.kind].label}{method}, {self.backbone}, {self.side} px"

    def ours(self) -> Ensemble:
        if self.backbone == OWN or self.backbone.startswith("timm/"):  # divlib would download timm's weights
            make = partial(plain.network, self.network)
        else:
            make = partial(divlib.backbone, self.backbone, plain.CLASSES, shape=(3, self.side, self.side))
        return ENSEMBLES[self.kind].build(make, plain.MEMBERS)

    def theirs(self) -> torch.nn.Module:
        return plain.ENSEMBLES[self.kind](self.network)

    @property
    def network(self) -> str:
        return "resnet20" if self.backbone == OWN else self.backbone

    def images(self, count: int) -> tuple[Tensor, Tensor]:
        """CIFAR-10's first test images and their labels, enlarged to this model's size."""
        test = divlib.load_dataset("cifar10").test[:count]
        return torch.nn.functional.interpolate(test.images, self.side).contiguous(), test.labels


SMALL = Model("deep", "resnet8")
LARGE = Model("deep", "torchvision/resnet18", 224)
MODELS = [
    *(Model(kind, "resnet20") for kind in ENSEMBLES),
    *(Model("deep", backbone) for backbone in ("vgg16", "convnet", OWN, "torchvision/resnet18")),
    Model("batch", "torchvision/resnet18"),
    Model("deep", "resnet8", 224),
    LARGE,
    *([Model("deep", "timm/mobilenetv3_small_100", 224)] if find_spec("timm") else []),
]
REGULARIZED = [Model("tree", "resnet8", 32, name) for name, term in REGULARIZERS.items() if term.function]
Row = tuple[str, Contender, Contender]  # the job, divlib and plain PyTorch


def predicting() -> Iterator[Row]:
    jobs = [(model, count) for model in MODELS for count in (1, 256 if model.side == 32 else 8)]
    for model, count in [*jobs, (Model("tree", "resnet8"), 10_000)]:
        yield f"{model}, {_counted(count)}", *(Contender.of(_predict, model, count, ours) for ours in (True, False))


def training() -> Iterator[Row]:
    for model in [*MODELS, *REGULARIZED]:
        batch = 64 if model.side == 32 else 4
        yield f"{model}, batch {batch}", Contender.of(_fit, model, batch), Contender.of(_plain_steps, model, batch)


def commands(scratch: Path) -> Iterator[Row]:
    for number, (model, count) in enumerate([(SMALL, 1), (SMALL, 10_000), (LARGE, 1), (LARGE, 32)]):
        folder = scratch / str(number)
        _write_images(folder / "images", model, count)
        divlib.save(model.ours(), folder / "model")
        torch.save(model.theirs().state_dict(), folder / "weights")
        ours = Contender.of(_command, folder, DIVLIB, "predict model images --csv out/ours.csv --device cpu")
        theirs = Contender.of(_command, folder, PLAIN, f"predict {model.backbone} weights images theirs.csv")
        yield f"predict: {model}, {_counted(count)}", ours, theirs

    folder = scratch / "train"
    _write_images(folder / "images", SMALL, 2000)
    options = f"--architecture deep --members {plain.MEMBERS} --regularizer none --set batch_size={plain.BATCH}"
    ours = Contender.of(_command, folder, DIVLIB, f"train images --out out --epochs 1 --device cpu {options}")
    theirs = Contender.of(_command, folder, PLAIN, f"train {SMALL.backbone} images weights")
    yield f"train: {SMALL}, one epoch of 2,000 images", ours, theirs


def _counted(count: int) -> str:
    return "one image" if count == 1 else f"{count:,} images"


def _predict(model: Model, count: int, ours: bool) -> Timer:
    images, _ = model.images(count)
    predict = model.ours().eval().predict_proba if ours else partial(plain.predict, model.theirs().eval())
    predict(images[: plain.BATCH])
    quick = model.backbone == "convnet" or (count == 1 and model.side == 32)
    slow_repeats = 3 if count == 1 else 1
    return timer(partial(predict, images), repeats=10 if quick else slow_repeats)


def _steps(model: Model) -> int:
    return 20 if model.backbone == "convnet" else 1


def _fit(model: Model, batch: int) -> Timer:
    method = {"pretrain_epochs": 0} if model.kind == "fdl" else {"regularizer": model.regularizer}
    recipe = divlib.Recipe(epochs=1, batch_size=batch, crop=0, flip=False, **method)
    data = model.images(batch * (1 + _steps(model)))
    return partial(fit_seconds, model.ours(), data, recipe, divlib.Speed(device="cpu"), warm_up=1)


def _plain_steps(model: Model, batch: int) -> Timer:
    """A regularizer's few lines are divlib's own function in both."""
    if model.kind == "fdl":
        step = plain.fdl_stepper(model.theirs())
    elif term := REGULARIZERS.get(model.regularizer):
        step = plain.stepper(model.theirs(), term.on, partial(term, recipe=divlib.Recipe()))
    else:
        step = plain.stepper(model.theirs())
    job = partial(step, *model.images(batch))
    job()
    return timer(job, repeats=_steps(model))


def _write_images(folder: Path, model: Model, count: int) -> None:
    for number, (image, label) in enumerate(zip(*model.images(count), strict=True)):
        (folder / str(label.item())).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(folder / str(label.item()) / f"{number}.png")


def _command(folder: Path, program: list[str], arguments: str) -> Timer:
    def run() -> None:
        shutil.rmtree(folder / "out", ignore_errors=True)
        done = subprocess.run([*program, *arguments.split()], cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr.strip().rpartition("\n")[2])

    return timer(run)
