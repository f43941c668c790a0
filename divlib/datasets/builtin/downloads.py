"""Fetch a published file once, so that it is whole or absent."""

import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

from filelock import FileLock

from divlib.files import data_folder

TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Source:
    """A published file, and the file or folder under the data folder that it unpacks to."""

    url: str
    md5: str
    unpacks_to: str

    @property
    def path(self) -> Path:
        return data_folder() / self.unpacks_to

    @property
    def archive(self) -> Path:
        """Where a copy that was downloaded by hand belongs."""
        return self.path.with_name(self.url.rpartition("/")[2])


def fetch(source: Source) -> Path:
    """The unpacked file or folder, made first, if need be, from an archive beside it or from a download."""
    path = source.path
    if path.exists():
        return path
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock")):
            if not path.exists():  # another process may have made it while this one waited
                _install(source)
    except OSError as error:
        raise ValueError(f"cannot write {path} ({error}); set DIVLIB_DATA to a writable folder with room") from error
    return path


def _install(source: Source) -> None:
    from torchvision.datasets.utils import check_md5, extract_archive

    scratch = source.path.with_name(f".{source.path.name}.part")
    shutil.rmtree(scratch, ignore_errors=True)  # what a killed process left
    scratch.mkdir()
    try:
        archive = source.archive
        if not archive.exists():
            archive = _download(source, scratch)
        elif not check_md5(archive, source.md5):
            raise ValueError(f"{archive} is truncated or damaged: its MD5 is not {source.md5}; delete it and try again")
        if archive.name != source.path.name:
            extract_archive(archive, scratch)
        (scratch / source.path.name).replace(source.path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _download(source: Source, folder: Path) -> Path:
    from torchvision.datasets.utils import download_url

    name = source.archive.name
    try:
        with _timeout():
            download_url(source.url, folder, name, source.md5)
    except (OSError, HTTPException, RuntimeError) as error:
        cause = "it arrived truncated or damaged" if type(error) is RuntimeError else " ".join(str(error).split())
        raise ValueError(
            f"cannot download {name} ({cause}); get it from {source.url} and put it in {source.archive.parent}"
        ) from error
    return folder / name


@contextmanager
def _timeout() -> Iterator[None]:
    """torchvision sets no timeout, so a firewall that drops packets would hang it."""
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(before or TIMEOUT_SECONDS)
    try:
        yield
    finally:
        socket.setdefaulttimeout(before)
