"""Running out of memory: refusing a batch that cannot fit before the first step, and knowing the error later."""

import math
import os
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor, nn

from divlib.models import Ensemble
from divlib.models.copying import copied
from divlib.training.recipe import Recipe


def check_memory(model: Ensemble, recipe: Recipe, images: Tensor, bf16: bool) -> None:
    """The estimate is a lower bound, so nothing that would have fitted is refused."""
    count = len(images)
    if recipe.uses_noise:
        count += recipe.noise_batch or len(images)
    each: float = _kept_for_backward(model, images.shape[1:])
    if bf16:
        each /= 2
    if recipe.split_batch:
        each /= model.members
    needed = count * each + sum(p.nbytes for p in model.parameters())
    present = _capacity(images.device)
    if needed > present:
        raise ValueError(
            f"a step on {len(images)} images of {images.shape[2]}×{images.shape[3]} needs at least "
            f"{needed / 2**30:,.1f} GiB, and {images.device} has {present / 2**30:,.1f}: "
            "use a smaller batch_size or size, or fewer members"
        )


def check_copies(network: nn.Module, count: int) -> None:
    """Refuse members whose weights alone would not fit, before they are built."""
    needed = count * sum(p.nbytes for p in network.parameters() if not nn.parameter.is_lazy(p))
    present = _capacity(torch.device("cpu"))
    if needed > present:
        raise ValueError(
            f"the weights of {count:,} members need {needed / 2**30:,.1f} GiB, and there are {present / 2**30:,.1f}: "
            "use fewer members"
        )


def out_of_memory(error: Exception) -> bool:
    """On a CPU, PyTorch raises a plain RuntimeError."""
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error)


def _kept_for_backward(model: Ensemble, shape: torch.Size) -> int:
    """The bytes that one more image adds. It is counted on the meta device, which computes and stores nothing."""

    def kept(count: int) -> int:
        storages: dict[int, torch.UntypedStorage] = {}

        def keep(tensor: Tensor) -> None:
            storages[id(tensor.untyped_storage())] = tensor.untyped_storage()

        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(keep, lambda x: x):
            twin(torch.empty(count, *shape, device="meta"))
        return sum(storage.nbytes() for storage in storages.values())

    try:
        twin = copied(model).eval().to("meta")
        return kept(2) - kept(1)
    except Exception:  # the user's network may need real values, and then goes unchecked
        return 0


def _capacity(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[1]
    limits = [math.inf]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))  # a container's limit
    return min(limits)
