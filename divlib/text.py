"""Users' text: checking and converting what they type, and writing it out so that it stays text."""

import ast
import json
import math
import numbers
import re
from collections.abc import Iterable
from contextlib import suppress
from difflib import get_close_matches
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

_WORDS = {"true": True, "false": False, "yes": True, "no": False, "none": None, "null": None}
_WANTED = {bool: "true or false", int: "a whole number", float: "a number", str: "text", dict: "FIELD=VALUE pairs"}


def coerce(name: str, value: Any, kind: Any) -> Any:
    """`value` as a `kind`, or a ValueError that names `name`. Handles unions, literals, lists and dicts."""
    if (type(value) is kind and kind in (bool, int)) or (kind is str and isinstance(value, str)):
        return value
    origin, options = get_origin(kind), get_args(kind)
    if origin is Literal:
        check_name(name, value, options)
        return value
    if origin in (Union, UnionType):
        return _one_of(name, value, options)
    if origin is list:
        return _list_of(name, value, options[0])
    with suppress(ValueError, OverflowError):
        if kind is dict and isinstance(value, dict | str):
            return dict(value) if isinstance(value, dict) else _pairs(value)
        if kind is bool and isinstance(_word(value), bool):
            return _word(value)
        if kind in (int, float) and isinstance(value, str | numbers.Real) and not isinstance(value, bool):
            number = float(value)
            if math.isfinite(number) and (kind is float or number.is_integer()):
                return kind(number) + 0  # adding 0 turns -0.0 into 0.0
    raise ValueError(f"{name} must be {_WANTED[kind]}, not {value!r}")


def _word(value: Any) -> Any:
    return _WORDS.get(value.strip().lower(), value) if isinstance(value, str) else value


def _one_of(name: str, value: Any, kinds: tuple[Any, ...]) -> Any:
    # In a list of names, "none" is a name: the method without a regularizer.
    is_none = value in (None, "None") if list[str] in kinds else _word(value) is None
    if NoneType in kinds and is_none:
        return None
    *first, last = (kind for kind in kinds if kind is not NoneType)
    for kind in first:
        with suppress(ValueError):
            return coerce(name, value, kind)
    return coerce(name, value, last)


def _list_of(name: str, value: Any, kind: Any) -> list[Any]:
    items = _items(value) if isinstance(value, str) else value
    if not isinstance(items, list | tuple | range):
        items = [items]
    if not items:
        raise ValueError(f"{name} must not be empty")
    return [coerce(name, item, kind) for item in items]


def _items(text: str) -> list[str]:
    return [item.strip(" '\"") for item in text.strip().strip("[]()").split(",") if item.strip()]


def _pairs(text: str) -> dict[str, Any]:
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError):
            if isinstance(parsed := parse(text), dict):
                return parsed
    pairs = [re.split("[=:]", item, maxsplit=1) for item in _items(text.strip().strip("{}"))]
    return {key.strip(" '\""): value.strip(" '\"") for key, value in pairs}


def check_name(kind: str, name: object, valid: Iterable[str]) -> None:
    """Raise a ValueError that suggests the nearest valid name, unless `name` is valid."""
    names = list(valid)
    if name in names:
        return
    nearest = get_close_matches(str(name).lower(), names, n=1, cutoff=0)[0]
    choices = f" Choose from: {', '.join(names)}." if len(names) <= 24 else ""
    raise ValueError(f"unknown {kind} {name!r}; did you mean {nearest!r}?{choices}")


def escape_formula(value: str) -> str:
    """Put an apostrophe before anything that a spreadsheet would take for a formula. Plain numbers are left alone.

    A carriage return is spelt out as ``\\r``: CSV writers may leave it unquoted, and it would then start a new row.
    """
    risky = value.startswith(("\t", "\r")) or value.lstrip().startswith(("=", "+", "-", "@"))
    value = value.replace("\r", "\\r")
    return f"'{value}" if risky and not re.fullmatch(r"-\d*\.?\d+", value) else value


def printable(text: str) -> str:
    """Spell out what a file's name may hold and a screen must not get: invalid Unicode, and escape codes."""
    plain = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda code: repr(code[0])[1:-1], text)
    return plain.encode(errors="backslashreplace").decode()
