"""The peers in PyTorch: TorchEnsemble and an expert's loop, on a torchvision DataLoader and a ResNet-20."""

import contextlib
import io
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from benchmarks.plain import ResNet
from benchmarks.timing import now
from divlib.datasets import Split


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


class Loop(nn.ModuleList):
    """What someone who knows PyTorch would write: channels-last members, under `torch.compile` if `compiled`."""

    def __init__(self, members: int, device: str, compiled: bool, bf16: bool = False) -> None:
        networks = [ResNet().to(device, memory_format=torch.channels_last) for _ in range(members)]
        super().__init__(torch.compile(network, dynamic=False) if compiled else network for network in networks)
        self.device = torch.device(device)
        self.autocast = partial(torch.autocast, self.device.type, torch.bfloat16, enabled=bf16)

    def forward(self, images: Tensor) -> Tensor:
        images = images.contiguous(memory_format=torch.channels_last)
        with self.autocast():
            return torch.stack([member(images).softmax(-1) for member in self]).mean(0)

    def fit(self, loader: DataLoader) -> None:
        optimizer = torch.optim.Adam(self.parameters(), 1e-3, weight_decay=2e-4, fused=True)
        for images, labels in loader:
            images = images.to(self.device, memory_format=torch.channels_last)
            labels = labels.to(self.device)
            optimizer.zero_grad()
            for member in self:
                with self.autocast():
                    loss = F.cross_entropy(member(images), labels)
                loss.backward()
            optimizer.step()


def timed_loader(train: Split, batch: int, warm_up: int, device: str) -> TimedLoader:
    # Workers would inherit "spawn" from this process, and each import PyTorch anew for every member's pass.
    workers = {"num_workers": 8, "multiprocessing_context": "fork", "pin_memory": True} if device != "cpu" else {}
    loader = TimedLoader(Augmented(train), batch, shuffle=True, **workers)
    loader.warm_up = warm_up
    loader.passes = []
    return loader


def fit_torch_ensemble(members: int, device: str, loader: DataLoader) -> None:
    ensemble = torch_ensemble(members, cuda=device != "cpu")
    ensemble.set_optimizer("Adam", lr=1e-3, weight_decay=2e-4)
    with contextlib.redirect_stdout(io.StringIO()):
        ensemble.fit(loader, epochs=1, save_model=False)


def torch_ensemble(members: int, cuda: bool) -> Any:
    from torchensemble import VotingClassifier

    return VotingClassifier(estimator=ResNet, n_estimators=members, cuda=cuda)
