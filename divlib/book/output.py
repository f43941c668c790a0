"""What a notebook cell shows. Each output also has a plain text with all of its numbers, which nbval compares."""

import base64
import html
import inspect
import io
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from divlib.display import png, theme


@dataclass(frozen=True)
class Output:
    mime: str
    content: str
    text: str

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {self.mime: self.content, "text/plain": self.text}

    def __repr__(self) -> str:
        return self.text


def prose(text: str) -> Output:
    return Output("text/markdown", text, text)


def source(*functions: Callable[..., Any]) -> Output:
    """The library's own code, so that the book cannot drift from it."""
    code = "\n\n".join(textwrap.dedent(inspect.getsource(function)) for function in functions)
    return Output("text/markdown", f"```python\n{code}```", ", ".join(f.__qualname__ for f in functions))


def embedded(page: Path) -> Output:
    """A self-contained HTML file, in a frame."""
    content = html.escape(page.read_text(encoding="utf-8"))
    return Output(
        "text/html", f'<iframe title="{page.stem}" width="100%" height="560" srcdoc="{content}"></iframe>', page.name
    )


def picture(figure: Figure, note: str = "") -> Output:
    """`note` goes under the figure. The text lists the points of every line that was given an id."""
    lines = [note]
    for ax in figure.axes:
        for line in filter(lambda line: line.get_gid(), ax.lines):
            x, y = (" ".join(f"{value:.4f}" for value in column) for column in np.array(line.get_xydata()).T)
            lines.append(f"{ax.get_title()} | {ax.get_xlabel()} | {ax.get_ylabel()} | {line.get_gid()}: {x} / {y}")
    with theme():
        if note:
            figure.supxlabel(wrapped := textwrap.fill(note, 125), fontsize=7.5, color="#555555")
            figure.set_figheight(figure.get_figheight() + 0.13 * len(wrapped.splitlines()))
        return Output("image/png", base64.b64encode(png(figure)).decode(), "\n".join(lines).strip() or "figure")


def stacked(pictures: Sequence[Output]) -> Output:
    """Pictures of one width as one picture. A rule keeps each one's note from reading as the next one's title."""
    if len(pictures) == 1:
        return pictures[0]
    first, *rest = (np.array(Image.open(io.BytesIO(base64.b64decode(part.content)))) for part in pictures)
    gap = np.full((80, *first.shape[1:]), 255, dtype=np.uint8)
    gap[20:23, :, :3] = 85
    pixels = np.concatenate([first, *(strip for part in rest for strip in (gap, part))])
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "png")
    return Output("image/png", base64.b64encode(buffer.getvalue()).decode(), "\n".join(part.text for part in pictures))
