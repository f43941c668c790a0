"""The ways to run an ensemble's members."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn


def run_looped(members: Sequence[nn.Module], *inputs: Any) -> Tensor:
    return torch.stack([member(*inputs) for member in members])


def run_batched(members: Sequence[nn.Module], *inputs: Any) -> Tensor:
    """The same as `run_looped`, with one grouped kernel for each layer in place of one for each member."""
    parameters = _stack([dict(member.named_parameters()) for member in members])
    own_buffers = [dict(member.named_buffers()) for member in members]
    buffers = _stack(own_buffers)

    def run(*state: dict[str, Tensor]) -> Tensor:
        return torch.func.functional_call(members[0], state, inputs)

    logits = torch.vmap(run, randomness="different")(parameters, buffers)
    if members[0].training and buffers:
        with torch.no_grad():
            targets = [own[name] for name in buffers for own in own_buffers]
            torch._foreach_copy_(targets, [row for stacked in buffers.values() for row in stacked.unbind()])
    return logits


def _stack(states: Sequence[dict[str, Any]]) -> dict[str, Tensor]:
    return {name: torch.stack([state[name] for state in states]) for name in states[0]}
