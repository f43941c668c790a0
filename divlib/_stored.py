"""The one way in which the JSON of a stored file is checked, as it is read."""

import json
from pathlib import Path
from typing import Any, TypedDict, TypeVar

import msgspec

T = TypeVar("T")


class _Versioned(TypedDict):
    format: int


def checked(text: str | bytes, schema: type[T], path: Path, kind: str, newest: int) -> T:
    """The JSON of `path` as a `schema`, or a ValueError that names the file and the fault.

    `kind` says what the file should be, and `newest` is the last format of that kind that this divlib reads.
    """
    try:
        content: Any = json.loads(text)
        if (version := msgspec.convert(content, _Versioned)["format"]) <= newest:
            return msgspec.convert(content, schema)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged, or is not a divlib {kind} ({error})") from error
    raise ValueError(f"{path} has format {version}, and this divlib reads up to {newest}: upgrade divlib")
