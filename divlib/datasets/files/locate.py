"""Find a file from a path that may have been written on another machine."""

import os
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath


class Locator:
    """Finds files from `folder`, whichever slashes, case and form of accents their paths are written with."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def find(self, text: str) -> Path | None:
        exact = self.folder / os.path.expanduser(text)  # noqa: PTH111 (unlike pathlib, os.path never raises)
        if os.path.isfile(exact):  # noqa: PTH113
            return exact
        written = PureWindowsPath(text)
        if not written.anchor:  # it may begin by repeating the folder's own name
            parts = written.parts
            tails = [parts[cut:] for cut in range(len(parts)) if not cut or parts[:cut] == self.folder.parts[-cut:]]
        elif Path(text).is_absolute() and (here := self._follow(Path(exact.anchor), exact.parts[1:-1])):
            return self._file(here, exact.parts[-1:])
        else:  # its beginning belongs to another machine
            tails = [written.parts[cut:] for cut in range(1, len(written.parts))]
        return next(filter(None, (self._file(self.folder, tail) for tail in tails)), None)

    def _file(self, start: Path, parts: Sequence[str]) -> Path | None:
        path = self._follow(start, parts)
        return path if path and path.is_file() else None

    def _follow(self, path: Path, parts: Sequence[str]) -> Path | None:
        for part in parts:
            matches = [path / part] if part == ".." else self._listing(path).get(_folded(part), [])
            if path / part not in matches and len(matches) != 1:
                return None
            path = matches[0] if len(matches) == 1 else path / part
        return path

    def _listing(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._listings:
            self._listings[folder] = {}
            with suppress(OSError):
                for path in folder.iterdir():
                    self._listings[folder].setdefault(_folded(path.name), []).append(path)
        return self._listings[folder]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
