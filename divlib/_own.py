"""The user's own regularizers and networks, which go by MODULE:FUNCTION.

Specs, recipes and stored files hold only a label, MODULE:FUNCTION@HASH. Nothing but `label` imports a module, and it is
given only what the user has named in this call.
"""

import hashlib
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from importlib import import_module, invalidate_caches
from pathlib import Path
from typing import Any

_named: dict[str, Callable[..., Any]] = {}


def is_own(name: str) -> bool:
    return bool(re.fullmatch(r"[\w.-]+:[\w.<>]+(@[0-9a-f]+)?", name))


def unhashed(name: str) -> str:
    return name.partition("@")[0]


def label(given: str | Callable[..., Any]) -> str:
    """The label of a function, or of the one that MODULE:FUNCTION names. It changes with the function's source."""
    if given in _named:
        return str(given)
    name = unhashed(given).replace(".py:", ":") if isinstance(given, str) else f"{given.__module__}:{given.__name__}"
    found = _imported(name) if isinstance(given, str) else given
    hashed = f"{name}@{hashlib.sha256(repr(list(_sources(found, set()))).encode()).hexdigest()[:8]}"
    if isinstance(given, str) and "@" in given and given != hashed:
        raise ValueError(f"the source of {name} has changed since this run was planned: start it again")
    _named[hashed] = found
    return hashed


def function(name: str) -> Callable[..., Any]:
    if name not in _named:
        raise ValueError(f"{unhashed(name)} is your own code, which divlib runs only when you name it in the call")
    return _named[name]


def _imported(name: str) -> Callable[..., Any]:
    module, _, attribute = name.partition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    invalidate_caches()
    try:
        found = getattr(import_module(module), attribute)
    except Exception as error:  # the user's module may fail in any way
        raise ValueError(f"cannot import {name} ({type(error).__name__}: {error})") from error
    if not callable(found):
        raise ValueError(f"{name} must be a function or a class, not a {type(found).__name__}")
    return found


def _sources(found: Any, seen: set[str]) -> Iterator[str]:
    """Its source, then the constants, functions and classes of its own module that the source mentions."""
    try:
        text = inspect.getsource(found)
    except (OSError, TypeError):  # typed at a prompt, and so known to this process alone
        text = repr(found)
    yield text
    namespace = getattr(inspect.getmodule(found), "__dict__", {})
    for word in dict.fromkeys(re.findall(r"\w+", text)):
        if word in namespace and word not in seen and not word.startswith("__"):
            seen.add(word)
            if isinstance(value := namespace[word], int | float | str | tuple):
                yield re.sub(r" at 0x\w+", "", repr(value))
            elif (inspect.isfunction(value) or inspect.isclass(value)) and value.__module__ == found.__module__:
                yield from _sources(value, seen)
