"""Random crops and flips, for a whole batch at once, on the batch's device."""

import torch
from torch import Tensor
from torch.nn import functional as F


def augment(images: Tensor, crop: int, flip: bool, random: torch.Generator) -> Tensor:
    """Pad each image with `crop` black pixels, cut a random window of its size, and mirror half of them."""
    if not crop and not flip:
        return images
    count, _, height, width = images.shape
    device = images.device
    top, left = torch.randint(2 * crop + 1, (2, count), generator=random, device=device)
    windows = F.pad(images, (crop,) * 4).unfold(2, height, 1).unfold(3, width, 1)
    images = windows[torch.arange(count, device=device), :, top, left]
    if flip:
        mirrored = torch.rand(count, 1, 1, 1, generator=random, device=device) < 0.5
        images = torch.where(mirrored, images.flip(-1), images)
    return images
