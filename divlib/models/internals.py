"""PyTorch's private names, where it has no public way."""

from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.nn.modules import module as every_module
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase
from torch.overrides import has_torch_function
from torch.utils._pytree import tree_leaves, tree_map_only

__all__ = ["tree_leaves", "tree_map_only"]

AnyBatchNorm = _BatchNorm
BatchOrInstanceNorm = _NormBase
copy_each = torch._foreach_copy_


def every_layer(model: nn.Module) -> list[nn.Module]:
    """Each place that holds a layer, parents first. `modules()` would take a tenth of one image's prediction."""
    layers = [model]
    for layer in layers:
        layers += [child for child in layer._modules.values() if child is not None]
    return layers


def hooked(layer: nn.Module) -> bool:
    """Whether calling the layer runs anything besides its class's `forward`."""
    return bool(layer._forward_pre_hooks or every_module._global_forward_pre_hooks) or output_is_hooked(layer)


def output_is_hooked(layer: nn.Module) -> bool:
    """The same, but for hooks that see only the layer's input."""
    return bool(
        layer._forward_hooks
        or layer._backward_hooks
        or layer._backward_pre_hooks
        or every_module._global_forward_hooks
        or every_module._global_backward_hooks
        or every_module._global_backward_pre_hooks
        or "forward" in layer.__dict__
    )


def has_own_forward_hook(layer: nn.Module) -> bool:
    """Whether a hook of this layer alone, or a `forward` that was put on it, may change what it computes."""
    return bool(layer._forward_pre_hooks or layer._forward_hooks or "forward" in layer.__dict__)


def move_forward_hooks(source: nn.Module, target: nn.Module) -> None:
    for key, hook in source._forward_hooks.items():
        target.register_forward_hook(hook, with_kwargs=key in source._forward_hooks_with_kwargs)
    source._forward_hooks.clear()


def stop_allocating_to_pool(device: int, pool: tuple[int, int]) -> None:
    with suppress(RuntimeError):  # it has stopped already
        torch._C._cuda_endAllocateToPool(device, pool)


def intercepted(tensors: Sequence[Tensor]) -> bool:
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
