"""What the kernels ask of their tensors, and what they leave to PyTorch."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from divlib.models.internals import intercepted


def suits_kernels(images: Tensor, *others: Tensor | None) -> bool:
    """Channels-last images, everything float32 on the CPU, and nothing that intercepts the operation."""
    tensors = [images, *(tensor for tensor in others if tensor is not None)]
    return (
        not intercepted(tensors)
        and all(tensor.is_cpu and tensor.dtype == torch.float32 and tensor.numel() for tensor in tensors)
        and images.ndim == 4
        and images.is_contiguous(memory_format=torch.channels_last)
    )


def predicting() -> bool:
    """Only inference mode counts. Training also runs without gradients at times, and then changes every weight."""
    return not torch.compiler.is_compiling() and torch.is_inference_mode_enabled()


def needs_plain_gradients(dy: Tensor) -> bool:
    """In a backward pass: whether a second derivative will be taken, or something intercepts this one."""
    return torch.is_grad_enabled() or intercepted([dy])


def channels_last(images: Tensor) -> Tensor:
    return images.contiguous(memory_format=torch.channels_last)


def add_and_activate(y: Tensor, shortcut: Tensor | None, relu: bool) -> Tensor:
    """Add the shortcut to y if there is one, and take the ReLU if asked, in place."""
    y = y if shortcut is None else y.add_(shortcut)
    return y.relu_() if relu else y


def plain_gradients(plain: Callable[..., Tensor], inputs: Sequence[Tensor], dy: Tensor) -> tuple[Tensor | None, ...]:
    """PyTorch's own gradients of `plain`."""
    with torch.enable_grad():
        inputs = [tensor.view_as(tensor) for tensor in inputs]  # one input may have been computed from another
        y = plain(*inputs)
    wanted = [tensor for tensor in inputs if tensor.requires_grad]
    found = iter(torch.autograd.grad(y, wanted, dy, create_graph=torch.is_grad_enabled()) if wanted else ())
    return tuple(next(found) if tensor.requires_grad else None for tensor in inputs)
