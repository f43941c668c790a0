"""What a notebook cell shows. Each output also has a plain text with all of its numbers, which nbval compares."""

import html
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from divlib.files import BOOK_ROOT

STYLE = f"<style>{(BOOK_ROOT / 'book/_static/outputs.css').read_text(encoding='utf-8')}</style>"


@dataclass(frozen=True)
class Output:
    mime: str
    content: str
    text: str

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {self.mime: self.content, "text/plain": self.text}

    def __repr__(self) -> str:
        return self.text


def styled(content: str, text: str) -> Output:
    """HTML that brings the book's look along, for a notebook. The built book has that look already, and drops it."""
    return Output("text/html", STYLE + content, text)


def prose(text: str) -> Output:
    return Output("text/markdown", text, text)


def note(text: str) -> Output:
    """Small print, shown as it is written."""
    return Output("text/html", f'<p class="divlib-note">{html.escape(text)}</p>', text)


def check(statement: str, holds: object) -> None:
    """Print whether a statement about a notebook's own code holds. It never raises, so a reader can edit that code and
    run on; in the tests, nbval compares what it prints."""
    print("holds:" if holds else "DOES NOT HOLD:", statement)


def embedded(page: Path) -> Output:
    """A self-contained HTML file, in a frame."""
    content = html.escape(page.read_text(encoding="utf-8"))
    return Output(
        "text/html", f'<iframe title="{page.stem}" width="100%" height="560" srcdoc="{content}"></iframe>', page.name
    )
