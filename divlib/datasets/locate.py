"""Find a file from a path that may have been written on another machine."""

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath


class Locator:
    """Finds files from `folder`, whichever slashes, case and form of accents their paths are written with."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def find(self, text: str) -> Path | None:
        if os.path.isfile(exact := self.folder / os.path.expanduser(text)):  # noqa: PTH111, PTH113 (these never raise)
            return exact
        written = PureWindowsPath(text)
        parts = written.parts[1:] if written.anchor else written.parts
        for cut in range(len(parts)):
            # An absolute path may have any beginning; a relative one may repeat the folder's own name.
            may_cut = written.anchor or not cut or parts[:cut] == self.folder.parts[-cut:]
            if may_cut and (found := self._follow(parts[cut:])):
                return found
        return None

    def _follow(self, parts: Sequence[str]) -> Path | None:
        path = self.folder
        for part in parts:
            matches = [path / part] if part == ".." else self._listing(path).get(_folded(part), [])
            if path / part not in matches and len(matches) != 1:
                return None
            path = matches[0] if len(matches) == 1 else path / part
        return path if path.is_file() else None

    def _listing(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._listings:
            self._listings[folder] = {}
            for path in folder.iterdir() if folder.is_dir() else ():
                self._listings[folder].setdefault(_folded(path.name), []).append(path)
        return self._listings[folder]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
