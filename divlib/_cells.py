"""Users' names as text that can be written to a file, and that a spreadsheet will not run."""

import re


def as_text(value: str) -> str:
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
