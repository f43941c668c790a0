"""A table as CSV and as LaTeX."""

import base64
import re

import pandas as pd

from divlib._cells import as_text

_LATEX = {"χ²": r"$\chi^2$", "±": r"$\pm$", "−": "$-$", "–": "--", "×": r"$\times$", "\\": r"\textbackslash{}"}
_LATEX |= {"λ": r"$\lambda$", "α": r"$\alpha$", "β": r"$\beta$"} | {sign: rf"\{sign}" for sign in "&%$#_{}"}
_LATEX |= {"[": "{[}", "^": r"\^{}", "~": r"\~{}", "<": "$<$", ">": "$>$"}


def slug(*parts: object) -> str:
    return re.sub(r"[^a-z0-9]+", "-", " ".join(map(str, parts)).lower()).strip("-")


def downloads(name: str, data: pd.DataFrame, shown: pd.DataFrame) -> list[dict[str, str]]:
    """The files travel inside their links, so they work from file:// and in Jupyter."""
    safe = data.map(lambda value: as_text(value) if isinstance(value, str) else value)
    files = {"CSV": ("csv", safe.to_csv(index=False, float_format="%.6g")), "LaTeX": ("tex", latex(shown))}
    return [
        {"label": label, "file": f"{name}.{suffix}", "content": base64.b64encode(text.encode()).decode()}
        for label, (suffix, text) in files.items()
    ]


def latex(frame: pd.DataFrame) -> str:
    """A booktabs tabular that plain pdflatex can set."""

    def escape(value: object) -> str:
        return re.sub("|".join(map(re.escape, _LATEX)), lambda match: _LATEX[match[0]], str(value))

    return frame.map(escape).rename(columns=escape).to_latex(index=False)
