"""The user's own regularizers and networks, which go by MODULE:FUNCTION.

Stored files hold only the text MODULE:FUNCTION@HASH, which runs nothing. Nothing but `label` imports a module, and it
is given only what the user has named in this call. A hash is the same in every process, and wherever the code lies.
"""

import ast
import hashlib
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module, invalidate_caches
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from torch import Tensor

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
        files = _hash_of_files([sys.modules.get(given.__module__)], _enclosed_values(given))
        return _labelled(f"{given.__module__}:{given.__name__}", given, files)
    name = unhashed(given).replace(".py:", ":")
    module, found = _imported(name)
    files = _hash_of_files([module, sys.modules.get(getattr(found, "__module__", ""))])
    notes = vars(module.__spec__) if module.__spec__ else {}  # Python makes a new spec at each reload
    if notes.setdefault("divlib_hash", files) != files:
        raise ValueError(f"the source of {name} has changed since Python imported it: restart Python or the kernel")
    current = _labelled(name, found, files)
    if "@" not in given:
        return current
    if as_stored(current, given) != given:
        raise ValueError(f"the source of {name} has changed since this run was planned: start it again")
    return Label(given, current.functions)


def function(name: str) -> Function:
    """The function that a label holds. Plain text, such as a file's, holds none."""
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
    """The function is hashed as it stands in memory too: a notebook has no file, and a constant may come from none."""
    in_memory = _short_hash(list(_sources(found, set())))
    return Label(f"{name}@{in_memory}{files}", {name: found})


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


def _hash_of_files(modules: Iterable[ModuleType | None], values: Iterable[str] = ()) -> str:
    """Of the modules' files, of those that they import from the same folder, and of any further `values`."""
    files: set[Path] = set()
    for module in filter(None, modules):
        path = Path(getattr(module, "__file__", None) or "")
        if path.is_file():
            depth = module.__name__.count(".")
            if path.stem == "__init__":
                depth += 1
            _add_with_imports(path.absolute(), path.absolute().parents[depth], files)
    contents = sorted(path.read_bytes().replace(b"\r\n", b"\n") for path in files)
    return _short_hash([*contents, *values])


def _enclosed_values(found: Function) -> list[str]:
    """The values that a factory has given to the function."""
    if not inspect.isfunction(found):
        return []
    closure = inspect.getclosurevars(found).nonlocals
    defaults = found.__defaults__ or ()
    keyword_defaults = found.__kwdefaults__ or {}
    return [_stable_repr(value) for value in (*closure.values(), *defaults, *keyword_defaults.values())]


def _short_hash(parts: list[Any]) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:8]


def _stable_repr(value: Any) -> str:
    return re.sub(r" at 0x\w+", "", repr(value.tolist() if isinstance(value, Tensor) else value))


def _add_with_imports(path: Path, root: Path, files: set[Path]) -> None:
    """Add `path`, and the files under `root` that it imports. Those of installed packages are not followed."""
    if path in files or not path.is_file():
        return
    files.add(path)
    if path.suffix != ".py" or root.name in ("site-packages", "dist-packages"):
        return
    for folder, name in _imports(path, root):
        parts = name.split(".")
        if parts[0] == "divlib":
            continue
        for length in range(1, len(parts) + 1):
            target = folder.joinpath(*parts[:length])
            _add_with_imports(target.with_suffix(".py"), root, files)
            _add_with_imports(target / "__init__.py", root, files)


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
        if inspect.isclass(found):  # a notebook keeps the source of its methods only
            for method in filter(inspect.isfunction, vars(found).values()):
                yield from _sources(method, seen)
    yield text
    namespace = getattr(inspect.getmodule(found), "__dict__", {})
    for word in dict.fromkeys(re.findall(r"\w+", text)):
        if word in namespace and word not in seen and not word.startswith("__"):
            seen.add(word)
            value = namespace[word]
            if isinstance(value, int | float | str | tuple):
                yield _stable_repr(value)
            elif (inspect.isfunction(value) or inspect.isclass(value)) and value.__module__ == found.__module__:
                yield from _sources(value, seen)
