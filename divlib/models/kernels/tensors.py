"""What the kernels ask of their tensors, and what they leave to PyTorch."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def suited(images: Tensor, *others: Tensor | None) -> bool:
    """Channels-last images, and everything float32 on the CPU."""
    tensors = [images, *(tensor for tensor in others if tensor is not None)]
    return (
        all(tensor.is_cpu and tensor.dtype == torch.float32 and tensor.numel() for tensor in tensors)
        and images.ndim == 4
        and images.is_contiguous(memory_format=torch.channels_last)
        and not torch.is_autocast_enabled("cpu")
    )


def channels_last(images: Tensor) -> Tensor:
    return images.contiguous(memory_format=torch.channels_last)


def finished(y: Tensor, shortcut: Tensor | None, relu: bool) -> Tensor:
    y = y if shortcut is None else y.add_(shortcut)
    return y.relu_() if relu else y


def differentiable_gradients(
    plain: Callable[..., Tensor], inputs: Sequence[Tensor], dy: Tensor
) -> tuple[Tensor | None, ...]:
    """PyTorch's own gradients of `plain`, for a caller who will take a second derivative."""
    inputs = [tensor.view_as(tensor) for tensor in inputs]  # one input may have been computed from another
    found = iter(torch.autograd.grad(plain(*inputs), [x for x in inputs if x.requires_grad], dy, create_graph=True))
    return tuple(next(found) if tensor.requires_grad else None for tensor in inputs)
