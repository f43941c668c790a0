"""Copying a network, whatever it holds."""

import copy
from contextlib import suppress
from types import CellType, FunctionType
from typing import Any

from torch import Tensor, nn

from divlib.models.internals import tree_leaves, tree_map_only


def copied[Network: nn.Module](network: Network) -> Network:
    """`copy.deepcopy`, mended in two ways.

    It takes computed tensors, which pruning and `weight_norm` leave in a layer. And a hook or a lambda that refers to
    a part of the network refers, in the copy, to the copy's part.
    """
    held = tree_leaves([vars(layer) for layer in network.modules()])
    closures = {x: _with_new_cells(x) for x in held if isinstance(x, FunctionType) and x.__closure__}
    copies: dict[int, Any] = {id(x): x.detach().clone() for x in held if isinstance(x, Tensor) and not x.is_leaf}
    twin = copy.deepcopy(network, copies)
    if closures:
        for layer in twin.modules():
            _replace_functions(vars(layer), closures)  # deepcopy keeps every function, whatever its memo says
    copies |= {id(old): new for old, new in closures.items()}
    for old, new in closures.items():
        for source, target in zip(old.__closure__ or (), new.__closure__ or (), strict=True):
            with suppress(ValueError):  # the cell is empty
                target.cell_contents = copies.get(id(source.cell_contents), source.cell_contents)
    return twin


def _replace_functions(held: dict[Any, Any], by: dict[FunctionType, FunctionType]) -> None:
    for key, value in held.items():
        if isinstance(value, dict):
            _replace_functions(value, by)
        elif any(isinstance(leaf, FunctionType) and leaf in by for leaf in tree_leaves(value)):
            held[key] = tree_map_only(FunctionType, lambda function: by.get(function, function), value)


def _with_new_cells(function: FunctionType) -> FunctionType:
    cells = tuple(CellType() for _ in function.__closure__ or ())
    twin = FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__, cells)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin
