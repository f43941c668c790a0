"""What the kernels ask of their tensors, and what they leave to PyTorch."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.overrides import has_torch_function


def suited(images: Tensor, *others: Tensor | None) -> bool:
    """Channels-last images, everything float32 on the CPU, and nothing that `intercepts` the operation."""
    tensors = [images, *(tensor for tensor in others if tensor is not None)]
    return (
        not intercepts(*tensors)
        and all(tensor.is_cpu and tensor.dtype == torch.float32 and tensor.numel() for tensor in tensors)
        and images.ndim == 4
        and images.is_contiguous(memory_format=torch.channels_last)
    )


def intercepts(*tensors: Tensor) -> bool:
    """Whether anything traces, transforms or overrides operations on these tensors. It would not see C code."""
    return (
        torch.compiler.is_compiling()
        or not all(type(tensor) in (Tensor, nn.Parameter) and torch._C._has_storage(tensor) for tensor in tensors)
        or has_torch_function(tensors)
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch.jit.is_tracing()
        or torch.is_autocast_enabled("cpu")
    )


def needs_plain_gradients(dy: Tensor) -> bool:
    """In a backward pass: whether a second derivative will be taken, or something `intercepts` this one."""
    return torch.is_grad_enabled() or intercepts(dy)


def channels_last(images: Tensor) -> Tensor:
    return images.contiguous(memory_format=torch.channels_last)


def finished(y: Tensor, shortcut: Tensor | None, relu: bool) -> Tensor:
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
