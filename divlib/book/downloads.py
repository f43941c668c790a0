"""A table as CSV and as LaTeX."""

import base64
import re
import textwrap
from collections.abc import Sequence
from itertools import groupby

import pandas as pd

from divlib.display import TEMPLATES
from divlib.text import escape_formula

LINES_ON_A_PAGE = 34
_LATEX = {"χ²": r"$\chi^2$", "±": r"$\pm$", "−": "$-$", "–": "--", "×": r"$\times$", "\\": r"\textbackslash{}"}
_LATEX |= {"λ": r"$\lambda$", "α": r"$\alpha$", "β": r"$\beta$"} | {sign: rf"\{sign}" for sign in "&%$#_{}"}
_LATEX |= {"[": "{[}", "^": r"\^{}", "~": r"\~{}", "<": "$<$", ">": "$>$"}


def slug(*parts: object) -> str:
    return re.sub(r"[^a-z0-9]+", "-", " ".join(map(str, parts)).lower()).strip("-")


def downloads(
    name: str, data: pd.DataFrame, shown: pd.DataFrame, caption: str, groups: Sequence[str] = ()
) -> list[dict[str, str]]:
    """The files travel inside their links, so they work from file:// and in Jupyter."""
    safe = data.map(lambda value: escape_formula(value) if isinstance(value, str) else value)
    files = {
        "CSV": ("csv", safe.to_csv(index=False, float_format="%.6g")),
        "LaTeX": ("tex", latex(shown, caption, groups)),
    }
    return [
        {"label": label, "file": f"{name}.{suffix}", "content": base64.b64encode(text.encode()).decode()}
        for label, (suffix, text) in files.items()
    ]


def latex(frame: pd.DataFrame, caption: str, groups: Sequence[str] = ()) -> str:
    """Tables for booktabs and graphicx, each as long as fits a page, and shrunk if wider than the text.

    The columns `groups` become a heading above their rows, which leaves the width to the figures.
    """
    frame = frame.map(_escaped)
    columns = [name for name in frame.columns if name not in groups]
    alignment = "".join("l" if frame[name].str.match("[A-Za-z]").all() else "r" for name in columns)
    stacked = [r"\\".join(_escaped(line) for line in textwrap.wrap(name, 12)) for name in columns]
    heading = " & ".join(rf"\shortstack[{side}]{{{name}}}" for side, name in zip(alignment, stacked, strict=True))

    blocks = []
    for keys, rows in groupby(frame.to_dict("records"), lambda row: [row[name] for name in groups]):
        title = [rf"\multicolumn{{{len(columns)}}}{{l}}{{\textit{{{': '.join(keys)}}}}}"] if keys else []
        lines = [" & ".join(row[name] for name in columns) for row in rows]
        blocks += [[*title, *lines]] if keys else [[line] for line in lines]
    pages: list[list[str]] = [[]]
    for block in blocks:
        if len(pages[-1]) + len(block) > LINES_ON_A_PAGE:
            pages.append([])
        pages[-1] += block

    template = TEMPLATES.get_template("table.tex")
    return template.render(pages=pages, alignment=alignment, heading=heading, caption=_escaped(caption))


def _escaped(value: object) -> str:
    return re.sub("|".join(map(re.escape, _LATEX)), lambda match: _LATEX[match[0]], str(value))
