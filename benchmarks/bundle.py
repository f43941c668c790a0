"""Gather what a host without network needs for `benchmarks.gpu`: code, commit, wheels and data, in parts."""

import gzip
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from collections.abc import Iterable
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from benchmarks.steps import ROOT

BOOK_ONLY = {"ipykernel", "jinja2", "jupyter-book", "matplotlib", "papermill", "seaborn"}
BOOK_ONLY |= {"sphinx-book-theme", "sphinx-mathjax-offline", "statsmodels"}
BOOK_ONLY |= {"imagecodecs", "pyvips", "pyvips-binary", "tifffile", "timm"}  # for other data and networks
USUAL = "torch torchvision numpy scipy pandas pillow scikit-learn opencv-python-headless"
GLIBCS = range(17, 29)  # pip matches each manylinux tag exactly


def main(
    out: Annotated[Path, typer.Argument(help="A new folder for the parts.")],
    data: Annotated[
        list[Path] | None, typer.Option(exists=True, help="A file or folder for the host's data folder. Repeat it.")
    ] = None,
    megabytes: Annotated[float, typer.Option(min=0.001, help="The size of a part, in MiB.")] = 50,
    python: Annotated[str, typer.Option(help="The host's Python version.")] = "{}.{}".format(*sys.version_info),
    machine: Annotated[str, typer.Option(help="What `uname -m` prints on the host.")] = "x86_64",
    has: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help=f"The host's `pip list`. By default: {USUAL}.")
    ] = None,
) -> None:
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise ValueError(f"{out} is not a new or empty folder")
    by_name = {Path(os.path.abspath(path)).name: path for path in data or []}  # noqa: PTH100  a link keeps its name
    if len(by_name) < len(data or []):
        raise ValueError("two --data paths have the same name, and the host's data folder can hold only one")
    if _output("git", "status", "--porcelain", "--untracked-files=no"):
        raise ValueError("the checkout has changes: commit them, since the records will name the commit")
    commit = _output("git", "rev-parse", "HEAD")
    present = re.findall(r"^[\w.-]+", has.read_text(), re.MULTILINE) if has else USUAL.split()
    wheels = missing(_needs(), present)

    with tempfile.TemporaryDirectory() as scratch:
        extras = Path(scratch)
        tar = extras / "bundle.tar"
        (extras / "wheels").mkdir()
        (extras / "COMMIT").write_text(commit)
        _download(wheels, python, machine, extras / "wheels")
        _output("git", "archive", f"--output={tar}", commit)
        with tarfile.open(tar, "a", dereference=True) as archive:
            archive.add(extras / "COMMIT", "divlib/COMMIT")
            archive.add(extras / "wheels", "wheels")
            for name, path in by_name.items():
                archive.add(path, f"datasets/{name}")
        with tar.open("rb") as source, gzip.open(tar.with_suffix(".gz"), "wb", compresslevel=1) as target:
            shutil.copyfileobj(source, target)
        parts = _split(tar.with_suffix(".gz"), out, int(megabytes * 2**20))
    (out / "parts.json").write_text(json.dumps({"python": python, "parts": parts}, indent=1))
    shutil.copy(Path(__file__).with_name("join.py"), out)
    print(f"{len(parts)} parts in {out}, from commit {commit}; wheels: {', '.join(wheels) or 'none'}")


def missing(needs: Iterable[str], present: Iterable[str]) -> list[str]:
    """NAME==VERSION for those of `needs`, and of their own needs, that are not `present`, as installed here."""
    seen = set(map(canonicalize_name, present))
    waiting = list(needs)
    pins = []
    while waiting:
        name = canonicalize_name(waiting.pop())
        if name in seen:
            continue
        seen.add(name)
        try:
            pins.append(f"{name}=={metadata.version(name)}")
        except metadata.PackageNotFoundError:
            raise ValueError(f"the host needs {name}: install it here, so that its version is known") from None
        required = map(Requirement, metadata.requires(name) or [])
        waiting += [need.name for need in required if not need.marker or need.marker.evaluate({"extra": ""})]
    return sorted(pins)


def _needs() -> list[str]:
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["dependencies"]
    names = [Requirement(line).name for line in declared]
    needs = [name for name in names if name not in BOOK_ONLY]
    return [*needs, "pytest", "hypothesis"] + (["torchensemble"] if find_spec("torchensemble") else [])


def _download(wheels: list[str], python: str, machine: str, folder: Path) -> None:
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in GLIBCS)]
    options = ["--no-deps", "--only-binary=:all:", f"--python-version={python}", f"--dest={folder}"]
    options += [f"--platform={tag}_{machine}" for tag in tags]
    if wheels:
        _output(sys.executable, "-m", "pip", "download", *options, *wheels)


def _split(tar: Path, out: Path, size: int) -> dict[str, str]:
    """Write the parts, and return each one's SHA-256."""
    out.mkdir(parents=True, exist_ok=True)
    digests = {}
    with tar.open("rb") as source:
        for number, part in enumerate(iter(lambda: source.read(size), b""), 1):
            (out / f"part-{number}").write_bytes(part)
            digests[f"part-{number}"] = hashlib.sha256(part).hexdigest()
    return digests


def _output(*command: str) -> str:
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if result.returncode:
        raise ValueError(result.stderr.strip().rpartition("\n")[2])
    return result.stdout.strip()


if __name__ == "__main__":
    try:
        typer.run(main)
    except ValueError as error:
        sys.exit(f"benchmarks.bundle: {error}")
