"""Users' text: checking and converting what they type, and writing it out so that it stays text."""

import ast
import json
import math
import numbers
import re
from collections.abc import Iterable
from contextlib import suppress
from difflib import get_close_matches
from types import NoneType
from typing import Any, Literal, get_args, get_origin

import msgspec

_WORDS = {"true": True, "false": False, "yes": True, "no": False, "none": None, "null": None}
_WANTED = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def coerce(name: str, value: Any, kind: Any) -> Any:
    """`value` as a `kind`, or a ValueError that names `name`. A kind is a literal, a plain type or a union of those."""
    if kind is str and isinstance(value, str):
        return value
    if get_origin(kind) is Literal:
        check_name(name, value, get_args(kind))
        return value
    try:
        return msgspec.convert(_meant(value), kind)
    except msgspec.ValidationError:
        kinds = [one for one in get_args(kind) or [kind] if one is not NoneType]
        if str in kinds and isinstance(value, str):
            return value
        raise ValueError(f"{name} must be {' or '.join(_WANTED[one] for one in kinds)}, not {value!r}") from None


def coerce_list(name: str, value: Any, kind: Any) -> list[Any]:
    """One value, several, or text such as "2,3" or "[2, 3]", as a list of `kind`."""
    items = _items(value) if isinstance(value, str) else value
    if not isinstance(items, list | tuple | range):
        items = [items]
    if not items:
        raise ValueError(f"{name} must not be empty")
    return [coerce(name, item, kind) for item in items]


def coerce_dict(name: str, value: Any) -> dict[str, Any]:
    """A dict, or text such as "lr=0.1,epochs=2" or "{lr: 0.1}", as a dict."""
    with suppress(ValueError):
        if isinstance(value, dict | str):
            return dict(value) if isinstance(value, dict) else _pairs(value)
    raise ValueError(f"{name} must be FIELD=VALUE pairs, not {value!r}")


def _meant(value: Any) -> Any:
    """The plain Python value that a word or a number stands for. People write "yes" and ".5", which JSON lacks."""
    if isinstance(value, str) and value.strip().lower() in _WORDS:
        return _WORDS[value.strip().lower()]
    if isinstance(value, int) or not isinstance(value, str | numbers.Real):
        return value
    with suppress(ValueError):
        number = float(value)
        if math.isfinite(number):
            return int(number) if number.is_integer() else number
    return str(value)


def _items(text: str) -> list[str]:
    return [item.strip(" '\"") for item in text.strip().strip("[]()").split(",") if item.strip()]


def _pairs(text: str) -> dict[str, Any]:
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError):
            parsed = parse(text)
            if isinstance(parsed, dict):
                return parsed
    items = re.split(r",(?![^\[]*\])", text.strip().strip("{}"))  # a comma within brackets belongs to a list
    pairs = [re.split("[=:]", item, maxsplit=1) for item in items if item.strip()]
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


def first_line(message: object) -> str:
    """Of an error or a program's output, for a message that must fit on one."""
    return str(message).strip().partition("\n")[0]
