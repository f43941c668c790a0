"""Turning what people type, on a command line or for papermill, into the type that was asked for."""

import ast
import json
import math
import numbers
import re
from contextlib import suppress
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from divlib._names import check_name

_WORDS = {"true": True, "false": False, "yes": True, "no": False, "none": None, "null": None}
_WANTED = {bool: "true or false", int: "a whole number", float: "a number", str: "text", dict: "FIELD=VALUE pairs"}


def coerce(name: str, value: Any, kind: Any) -> Any:
    """`value` as a `kind`, or a ValueError that names `name`. Handles unions, literals, lists and dicts."""
    if type(value) is kind and kind in (bool, int, str):
        return value
    origin, options = get_origin(kind), get_args(kind)
    word = _WORDS.get(value.strip().lower(), value) if isinstance(value, str) else value
    if origin is Literal:
        check_name(name, value, options)
        return value
    if origin in (Union, UnionType):
        # For a list of names, "none" is a name: the method without a regularizer.
        if NoneType in options and (value is None or (word is None and (list[str] not in options or value == "None"))):
            return None
        *first, last = (option for option in options if option is not NoneType)
        for option in first:
            with suppress(ValueError):
                return coerce(name, value, option)
        return coerce(name, value, last)
    if origin is list:
        items = _items(value) if isinstance(value, str) else value
        items = items if isinstance(items, list | tuple | range) else [items]
        if not items:
            raise ValueError(f"{name} must not be empty")
        return [coerce(name, item, options[0]) for item in items]
    if kind is dict and isinstance(value, dict | str):
        with suppress(ValueError):
            return dict(value) if isinstance(value, dict) else _pairs(value)
    if kind is bool and isinstance(word, bool):
        return word
    if kind in (int, float) and isinstance(value, str | numbers.Real) and not isinstance(value, bool):
        with suppress(ValueError):
            number = float(value)
            if math.isfinite(number) and (kind is float or number.is_integer()):
                return kind(number) + 0  # adding 0 turns -0.0 into 0.0
    raise ValueError(f"{name} must be {_WANTED[kind]}, not {value!r}")


def _items(text: str) -> list[str]:
    return [item.strip(" '\"") for item in text.strip().strip("[]()").split(",") if item.strip()]


def _pairs(text: str) -> dict[str, Any]:
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError):
            if isinstance(parsed := parse(text), dict):
                return parsed
    pairs = [re.split("[=:]", item, maxsplit=1) for item in _items(text.strip().strip("{}"))]
    return {key.strip(" '\""): value.strip(" '\"") for key, value in pairs}
