"""Find a file from a path that may have been written on another machine."""

import os
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PureWindowsPath

from divlib.datasets.files.naming import quoted_list
from divlib.datasets.files.search import IMAGE_SUFFIXES, entries, names_an_image


class Locator:
    """Finds files from `folder`, whichever slashes, case and form of accents their paths are written with.

    An image's extension may be left out.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._index = cache(_index)

    def is_path(self, text: str) -> bool:
        return names_an_image(text) or bool(self.find(text))

    def holding(self, texts: Sequence[str]) -> "Locator":
        """This one, unless it finds none of the files, and a subfolder such as "images" has them all."""
        if any(map(self.find, texts)):
            return self
        below = (Locator(folder) for folder in entries(self.folder) if folder.is_dir())
        fitting = [locator for locator in below if all(map(locator.find, texts))]
        if len(fitting) > 1:
            names = quoted_list([locator.folder.name for locator in fitting])
            raise ValueError(f"its files could be those in {names}; begin each path with its folder")
        return fitting[0] if fitting else self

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
        if path and path.is_file():
            return path
        folder = self._follow(start, parts[:-1]) if parts else None
        return self._by_stem(folder, parts[-1]) if folder else None

    def _by_stem(self, folder: Path, stem: str) -> Path | None:
        files = self._index(folder, "stem").get(_folded(stem), [])
        alike = [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES]
        matches = [path for path in alike if path.stem == stem] or alike
        if len(matches) > 1:
            raise ValueError(
                f"{stem!r} could be {quoted_list(sorted(path.name for path in matches))}; add the extension"
            )
        return matches[0] if matches else None

    def _follow(self, path: Path, parts: Sequence[str]) -> Path | None:
        for part in parts:
            matches = [path / part] if part == ".." else self._index(path, "name").get(_folded(part), [])
            if path / part not in matches and len(matches) != 1:
                return None
            path = matches[0] if len(matches) == 1 else path / part
        return path


def _index(folder: Path, by: str) -> dict[str, list[Path]]:
    """A folder's entries by their folded "name" or "stem"."""
    index: dict[str, list[Path]] = {}
    with suppress(OSError):
        for path in folder.iterdir():
            index.setdefault(_folded(getattr(path, by)), []).append(path)
    return index


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
