"""Execute the notebooks with papermill, and render them with Jupyter Book."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import nbformat

from divlib.book.output import STYLE
from divlib.book.parameters import Parameters
from divlib.files import BOOK_ROOT
from divlib.study.papers.profiles import PROFILES
from divlib.study.records.store import SHIPPED, read_or_warn

MARKER = ".divlib-book"
QUIET = "ignore::FutureWarning,ignore::DeprecationWarning"  # a dependency's plans are no part of a page
HOW_TOS = ("book/howto", "book/regularizer", "book/methods")  # the notebooks without parameters
SUMMARIES = ("index", "chapters/discussion")  # these count whatever the other chapters have trained, so they come last


def notebooks() -> dict[str, Path]:
    """Each notebook, by its place in `_toc.yml`."""
    chapters = {f"chapters/{path.stem}": path for path in sorted((BOOK_ROOT / "notebooks").glob("*.ipynb"))}
    return {
        "index": BOOK_ROOT / "book/index.ipynb",
        **{page: BOOK_ROOT / f"{page}.ipynb" for page in HOW_TOS},
    } | chapters


def build(given: Mapping[str, Any], out: Path, announce: Callable[[str], object] = print) -> Path:
    """Write the book to `out`, replacing an earlier one only when the new one is whole. Warnings are errors."""
    parameters = asdict(Parameters.of(given))
    if out.exists() and any(out.iterdir()) and not (out / MARKER).exists():
        raise ValueError(f"{out} holds other files, which the book would replace: choose a new or empty folder")
    if Path(parameters["records"]).expanduser().resolve().is_relative_to(out.resolve()):
        raise ValueError(f"the records folder lies in {out}, which each build replaces: keep the two apart")
    with tempfile.TemporaryDirectory(prefix="divlib-book-") as scratch:
        source = Path(scratch) / "source"
        shutil.copytree(BOOK_ROOT / "book", source / "book", ignore=shutil.ignore_patterns("*.ipynb"))
        for name in ("_config.yml", "_toc.yml"):
            shutil.copy(BOOK_ROOT / name, source)

        def make(page: str) -> None:
            execute(notebooks()[page], source / f"{page}.ipynb", {} if page in HOW_TOS else parameters)
            announce(f"executed {page}")

        with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
            for pages in ([page for page in notebooks() if page not in SUMMARIES], SUMMARIES):
                list(pool.map(make, pages))
        _render(source, Path(scratch))
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(Path(scratch) / "_build" / "html", out, dirs_exist_ok=True)
    (out / MARKER).touch()
    _pack_records(Path(parameters["records"]).expanduser(), out / "records.zip")
    return out / "index.html"


def _pack_records(own: Path, target: Path) -> None:
    """The records behind the book's numbers. A user's file that cannot be read is named here, once."""
    with ZipFile(target, "w", ZIP_DEFLATED) as archive:
        for root, folder in ((SHIPPED, "shipped"), (own, "yours")):
            for path in (path for profile in PROFILES for path in sorted((root / profile).glob("*.json"))):
                if root == SHIPPED or read_or_warn(path):
                    archive.write(path, Path(folder, path.relative_to(root)))


def execute(notebook: Path, target: Path, parameters: Mapping[str, Any], cwd: Path | None = None) -> None:
    """Run one notebook in this environment's kernel, and hide papermill's injected cell from the page."""
    target.parent.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", "papermill", str(notebook), str(target), "-y", json.dumps(parameters)]
    result = subprocess.run(command, cwd=cwd, env=kernel_environment(), capture_output=True, text=True)
    executed = nbformat.read(target, as_version=4) if target.exists() else nbformat.v4.new_notebook()
    if result.returncode:
        errors = [o for cell in executed.cells for o in cell.get("outputs", []) if o.output_type == "error"]
        reason = f"{errors[0].ename}: {errors[0].evalue}" if errors else result.stderr.strip().rpartition("\n")[2]
        raise ValueError(f"the notebook {notebook.name} failed: {reason}")
    for cell in executed.cells:
        if cell.cell_type == "markdown":
            cell.source = _relinked(cell.source, from_front_page=notebook.stem == "index")
        if "injected-parameters" in cell.metadata.get("tags", []):
            cell.metadata.tags.append("remove-cell")
        if cell.get("outputs"):
            cell.outputs = _joined(cell.outputs)
        for output in cell.get("outputs", []):
            if "text/html" in output.get("data", {}):
                output.data["text/html"] = output.data["text/html"].removeprefix(STYLE)
    nbformat.write(executed, target)


def _relinked(text: str, from_front_page: bool) -> str:
    """Links that work between the source files, for the book: its chapters lie in `chapters`, below its front page."""
    if from_front_page:
        text = re.sub(r"\]\((?=\w+\.(md|ipynb))", "](book/", text).replace("](../notebooks/", "](chapters/")
    return text.replace("](../notebooks/", "](../chapters/")


def _joined(outputs: list[Any]) -> list[Any]:
    """A kernel sends printed text in pieces, which may end in the middle of a line."""
    joined: list[Any] = []
    for output in outputs:
        same = [other for other in joined if output.output_type == "stream" and other.get("name") == output.name]
        if same:
            same[0].text += output.text
        else:
            joined.append(output)
    return joined


def kernel_environment() -> dict[str, str]:
    """This environment's kernel comes first, since a stray `python3` kernelspec would silently run another."""
    ahead = {"JUPYTER_PATH": Path(sys.prefix, "share", "jupyter"), "PATH": Path(sys.executable).parent}
    paths = {name: os.pathsep.join(filter(None, (str(path), os.environ.get(name)))) for name, path in ahead.items()}
    return {"OMP_NUM_THREADS": "1", "PYTHONWARNINGS": QUIET, **os.environ, **paths}


def _render(source: Path, output: Path) -> None:
    command = [sys.executable, "-c", "from jupyter_book.cli.main import main; main()", "build", str(source)]
    options = ["--path-output", str(output), "-W", "-n", "--keep-going", "-q"]
    result = subprocess.run([*command, *options], env={**os.environ, "NO_COLOR": "1"}, capture_output=True, text=True)
    if result.returncode:
        problems = [line for line in result.stderr.splitlines() if "WARNING" in line or "ERROR" in line]
        raise ValueError(f"Jupyter Book failed: {'; '.join(problems) or result.stderr[-500:]}")
