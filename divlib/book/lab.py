"""Working copies of the notebooks, for JupyterLab: `make lab`."""

from pathlib import Path

import nbformat

from divlib.book.build import notebooks


def write_copies(folder: Path) -> None:
    """A copy that is there already may hold the user's work, and is left alone."""
    folder.mkdir(parents=True, exist_ok=True)
    for path in notebooks().values():
        if not (folder / path.name).exists():
            notebook = nbformat.read(path, as_version=4)
            for cell in notebook.cells:
                if "parameters" in cell.metadata.get("tags", []):
                    cell.source = cell.source.replace('records = "runs"', 'records = "../runs"')
            nbformat.write(notebook, folder / path.name)


if __name__ == "__main__":
    Path("runs").mkdir(exist_ok=True)
    write_copies(Path("lab"))
