"""One wording for every name that is not among the valid ones."""

from collections.abc import Iterable
from difflib import get_close_matches


def check_name(kind: str, name: object, valid: Iterable[str]) -> None:
    """Raise a ValueError that suggests the nearest valid name, unless `name` is valid."""
    names = list(valid)
    if name in names:
        return
    nearest = get_close_matches(str(name).lower(), names, n=1, cutoff=0)[0]
    choices = f" Choose from: {', '.join(names)}." if len(names) <= 24 else ""
    raise ValueError(f"unknown {kind} {name!r}; did you mean {nearest!r}?{choices}")
