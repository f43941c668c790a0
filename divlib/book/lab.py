"""Working copies of the notebooks for JupyterLab, which knows none of the book's roles: `make lab`."""

import re
from pathlib import Path

import nbformat
from pybtex.database import parse_file

from divlib.book.build import notebooks
from divlib.study.papers.published import BOOK_ROOT


def write_copies(folder: Path) -> None:
    """A copy that is there already may hold the user's work, and is left alone."""
    folder.mkdir(parents=True, exist_ok=True)
    for path in notebooks().values():
        if not (folder / path.name).exists():
            notebook = nbformat.read(path, as_version=4)
            for cell in notebook.cells:
                if cell.cell_type == "markdown":
                    cell.source = plain(cell.source)
                elif "parameters" in cell.metadata.get("tags", []):
                    cell.source = cell.source.replace('records = "runs"', 'records = "../runs"')
            nbformat.write(notebook, folder / path.name)


def plain(text: str) -> str:
    """MyST as ordinary Markdown: a citation becomes its authors and year, and a cross-reference its text."""
    text = re.sub(r"{cite:(t|p|alp)}`([^`]+)`", lambda match: _citation(*match.groups()), text)
    text = re.sub(r"{(?:doc|ref)}`(?:[\w.]+/)*([^`<]+?)(?:\s+<[^`]*>)?`", r"*\1*", text)
    return re.sub(r"^\([\w-]+\)=\n", "", text, flags=re.MULTILINE)


def _citation(style: str, key: str) -> str:
    entry = parse_file(BOOK_ROOT / "book/references.bib").entries[key]
    names = [re.sub("[{}]", "", " ".join(person.last_names)) for person in entry.persons["author"]]
    authors, year = " and ".join(names) if len(names) < 3 else f"{names[0]} et al.", entry.fields["year"]
    text = f"{authors} ({year})" if style == "t" else f"{authors}, {year}"
    text = f"[{text}]({entry.fields['url']})" if "url" in entry.fields else text
    return f"({text})" if style == "p" else text


if __name__ == "__main__":
    write_copies(Path("lab"))
