"""The user's own regularizers and networks, which go by MODULE:FUNCTION.

Stored files hold only the text MODULE:FUNCTION@HASH, which runs nothing. Nothing but `label` imports a module, and it
is given only what the user has named in this call.
"""

import re
import sys
from collections.abc import Callable, Iterable
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from divlib._code import enclosed, hash_of_files, hash_of_function

Function = Callable[..., Any]


class Label(str):
    """Text that holds the functions that it names. Another process gets the text alone."""

    functions: dict[str, Function]

    def __new__(cls, text: str, functions: dict[str, Function]) -> Self:
        made = super().__new__(cls, text)
        made.functions = functions
        return made

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def is_own(name: str) -> bool:
    return bool(re.fullmatch(r"[\w.-]+:[\w.<>]+(@[0-9a-f]+)?", name))


def unhashed(name: str) -> str:
    return name.partition("@")[0]


def label(given: str | Function) -> Label:
    """The label of a function, or of the one that MODULE:FUNCTION names. A hash that is given must still be right."""
    if isinstance(given, Label):
        return given
    if callable(given):
        name = f"{given.__module__}:{given.__name__}"
        return _labelled(name, given, hash_of_files([sys.modules.get(given.__module__)], enclosed(given)))
    name = unhashed(given).replace(".py:", ":")
    module, found = _imported(name)
    files = hash_of_files([module, sys.modules.get(getattr(found, "__module__", ""))])
    if module.__spec__ and vars(module.__spec__).setdefault("divlib_hash", files) != files:  # new at each reload
        raise ValueError(f"the source of {name} has changed since Python imported it: restart Python or the kernel")
    current = _labelled(name, found, files)
    if "@" not in given:
        return current
    if as_stored(current, given) != given:
        raise ValueError(f"the source of {name} has changed since this run was planned: start it again")
    return Label(given, current.functions)


def function(name: str) -> Function:
    if not isinstance(name, Label):
        raise ValueError(f"{unhashed(name)} is your own code, which divlib runs only when you name it in the call")
    return name.functions[unhashed(name)]


def keeping_functions(text: str, sources: Iterable[str]) -> str:
    """`text`, holding those functions of the `sources` that it names."""
    names = set(map(unhashed, text.split("+")))
    held = [source.functions for source in sources if isinstance(source, Label)]
    functions = {name: found for one in held for name, found in one.items() if name in names}
    return Label(text, functions) if functions else text


def as_stored(ours: Any, stored: Any) -> Any:
    """`ours`, in the stored spelling if they mean the same: divlib 0.1.0 wrote only the first half of each hash."""
    if isinstance(ours, Label) and stored == re.sub(r"(@\w{8})\w{8}", r"\1", ours):
        return Label(stored, ours.functions)
    return ours


def _labelled(name: str, found: Function, files: str) -> Label:
    return Label(f"{name}@{hash_of_function(found)}{files}", {name: found})


def _imported(name: str) -> tuple[ModuleType, Function]:
    path, _, attribute = name.partition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    invalidate_caches()
    try:
        module = import_module(path)
        found = getattr(module, attribute)
    except Exception as error:  # the user's module may fail in any way
        raise ValueError(f"cannot import {name} ({type(error).__name__}: {error})") from error
    if not callable(found):
        raise ValueError(f"{name} must be a function or a class, not a {type(found).__name__}")
    return module, found
