"""Copying a network, whatever it holds."""

import copy
from contextlib import suppress
from types import CellType, FunctionType
from typing import Any

from torch import Tensor, nn

from divlib.models.internals import tree_leaves


def copied[Network: nn.Module](network: Network) -> Network:
    """`copy.deepcopy`, mended in two ways.

    It takes computed tensors, which pruning and `weight_norm` leave in a layer. And a hook or a lambda that refers to
    a part of the network refers, in the copy, to the copy's part.
    """
    held = tree_leaves([vars(layer) for layer in network.modules()])
    closures = {x: _with_new_cells(x) for x in held if isinstance(x, FunctionType) and x.__closure__}
    copies: dict[int, Any] = {id(x): x.detach().clone() for x in held if isinstance(x, Tensor) and not x.is_leaf}
    copies |= {id(old): new for old, new in closures.items()}
    twin = copy.deepcopy(network, copies)
    for old, new in closures.items():
        for source, target in zip(old.__closure__ or (), new.__closure__ or (), strict=True):
            with suppress(ValueError):  # the cell is empty
                target.cell_contents = copies.get(id(source.cell_contents), source.cell_contents)
    return twin


def _with_new_cells(function: FunctionType) -> FunctionType:
    cells = tuple(CellType() for _ in function.__closure__ or ())
    twin = FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__, cells)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin
