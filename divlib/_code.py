"""Hashes of the user's code. They are the same in every process, and wherever its folder lies."""

import ast
import hashlib
import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import Tensor


def hash_of_files(modules: Iterable[ModuleType | None], values: Iterable[str] = ()) -> str:
    """Of the modules' files, of those that they import from the same folder, and of any further `values`."""
    files: set[Path] = set()
    for module in filter(None, modules):
        path = Path(getattr(module, "__file__", None) or "")
        if path.is_file():
            depth = module.__name__.count(".") + (path.stem == "__init__")
            _gather(path.absolute(), path.absolute().parents[depth], files)
    contents = sorted(path.read_bytes().replace(b"\r\n", b"\n") for path in files)
    return _short_hash([*contents, *values])


def hash_of_function(found: Callable[..., Any]) -> str:
    """Of the function as it stands in memory: a notebook has no file, and a constant may come from outside one."""
    return _short_hash(list(_sources(found, set())))


def enclosed(found: Callable[..., Any]) -> list[str]:
    """The values that a factory has given to the function."""
    if not inspect.isfunction(found):
        return []
    values = [*inspect.getclosurevars(found).nonlocals.values(), *(found.__defaults__ or ())]
    return [_text(value) for value in (*values, *(found.__kwdefaults__ or {}).values())]


def _short_hash(parts: list[Any]) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:8]


def _text(value: Any) -> str:
    return re.sub(r" at 0x\w+", "", repr(value.tolist() if isinstance(value, Tensor) else value))


def _gather(path: Path, root: Path, files: set[Path]) -> None:
    """Add `path`, and the files under `root` that it imports. Those of installed packages are not followed."""
    if path in files or not path.is_file():
        return
    files.add(path)
    if path.suffix != ".py" or root.name in ("site-packages", "dist-packages"):
        return
    for folder, name in _imports(path, root):
        parts = name.split(".")
        for length in range(1, len(parts) + 1) if parts[0] != "divlib" else ():
            target = folder.joinpath(*parts[:length])
            _gather(target.with_suffix(".py"), root, files)
            _gather(target / "__init__.py", root, files)


def _imports(path: Path, root: Path) -> Iterator[tuple[Path, str]]:
    """Each dotted name that the file imports, with the folder that it is counted from."""
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError:  # Python says so, if the file is ever imported
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((root, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            folder = path.parents[node.level - 1] if node.level else root
            yield folder, node.module or "__init__"
            yield from ((folder, ".".join(filter(None, (node.module, alias.name)))) for alias in node.names)


def _sources(found: Any, seen: set[str]) -> Iterator[str]:
    """Its source, then the constants, functions and classes of its own module that the source mentions.

    Stored labels begin with the hash of this, so it must not change.
    """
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
                yield _text(value)
            elif (inspect.isfunction(value) or inspect.isclass(value)) and value.__module__ == found.__module__:
                yield from _sources(value, seen)
