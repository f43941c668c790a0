"""The peers: TorchEnsemble and a compiled loop, on a torchvision DataLoader and a ResNet-20 as usually written."""

import contextlib
import io
import time
from collections.abc import Iterator
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from divlib.datasets import Split


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.added = outputs - inputs
        self.first = nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, outputs // inputs, 1, bias=False), nn.BatchNorm2d(outputs)
        )
        self.second = nn.Sequential(nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        y = self.second(F.relu(self.first(x), inplace=True))
        y += F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.added // 2, self.added // 2)) if self.added else x
        return F.relu(y, inplace=True)


class ResNet20(nn.Sequential):
    def __init__(self) -> None:
        widths = [16] * 4 + [32] * 3 + [64] * 3
        stem = nn.Conv2d(3, 16, 3, 1, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU(inplace=True)
        super().__init__(
            *stem, *map(Block, widths, widths[1:]), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)
        )


class Augmented(Dataset):
    """What torchvision's CIFAR10 does with the usual transforms."""

    def __init__(self, split: Split) -> None:
        self.images = split.images.permute(0, 2, 3, 1).contiguous().numpy()
        self.labels = split.labels.tolist()
        flip = transforms.RandomHorizontalFlip()
        normalize = transforms.Normalize([0.45] * 3, [0.225] * 3)
        self.transform = transforms.Compose([transforms.RandomCrop(32, 4), flip, transforms.ToTensor(), normalize])

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.images[index])), self.labels[index]


class TimedLoader(DataLoader):
    """Keeps the seconds of each whole pass, without its first `warm_up` steps."""

    warm_up: int
    passes: list[float]

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        for step, batch in enumerate(super().__iter__()):
            if step == self.warm_up:
                start = now()
            yield batch
        self.passes.append(now() - start)


def now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


class Compiled(nn.ModuleList):
    """What someone who knows PyTorch would write: channels-last members under `torch.compile`."""

    def __init__(self, members: int, device: str) -> None:
        networks = [ResNet20().to(device, memory_format=torch.channels_last) for _ in range(members)]
        super().__init__(torch.compile(network, dynamic=False) for network in networks)

    def forward(self, images: Tensor) -> Tensor:
        images = images.contiguous(memory_format=torch.channels_last)
        return torch.stack([member(images).softmax(-1) for member in self]).mean(0)

    def fit(self, loader: DataLoader, device: str) -> None:
        optimizer = torch.optim.Adam(self.parameters(), 1e-3, weight_decay=2e-4, fused=True)
        for images, labels in loader:
            images = images.to(device, memory_format=torch.channels_last)
            labels = labels.to(device)
            optimizer.zero_grad()
            for member in self:
                F.cross_entropy(member(images), labels).backward()
            optimizer.step()


def training_seconds(kind: str, train: Split, members: int, batch: int, warm_up: int, device: str) -> float:
    """The time for all members to take the steps after `warm_up`."""
    cuda = device != "cpu"
    # Workers would inherit "spawn" from this process, and each import PyTorch anew for every member's pass.
    workers = {"num_workers": 8, "multiprocessing_context": "fork", "pin_memory": True} if cuda else {}
    loader = TimedLoader(Augmented(train), batch, shuffle=True, **workers)
    loader.warm_up = warm_up
    loader.passes = []
    if kind == "compiled":
        Compiled(members, device).fit(loader, device)
        return loader.passes[0]
    import torchensemble

    ensemble = getattr(torchensemble, kind)(estimator=ResNet20, n_estimators=members, cuda=cuda)
    ensemble.set_optimizer("Adam", lr=1e-3, weight_decay=2e-4)
    with contextlib.redirect_stdout(io.StringIO()):
        ensemble.fit(loader, epochs=1, save_model=False)
    return sum(loader.passes[-members if kind == "VotingClassifier" else -1 :])


def predictor(kind: str, members: int, device: str) -> nn.Module:
    if kind == "compiled":
        return Compiled(members, device).eval()
    import torchensemble

    ensemble = getattr(torchensemble, kind)(estimator=ResNet20, n_estimators=members, cuda=False)
    ensemble.estimators_.extend(ResNet20() for _ in range(members))
    return ensemble.to(device).eval()
