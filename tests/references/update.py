"""Execute the notebooks on the records in `frozen`, and keep them here for nbval to replay: `make references`."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbformat

from divlib.book.build import HOW_TOS, execute, notebooks

HERE = Path(__file__).parent


def update(page):
    target = HERE / notebooks()[page].name
    execute(notebooks()[page], target, {"records": "frozen", "fresh": True}, cwd=HERE)
    executed, kept = nbformat.read(target, as_version=4), []
    for cell in (cell for cell in executed.cells if cell.cell_type == "code"):
        tags = cell.metadata.get("tags", [])
        cell.metadata, cell.id = {"tags": tags}, f"cell-{len(kept)}"
        if "nbval-ignore-output" in tags:  # trained live: the cell after it checks bounds
            cell.outputs = []
        for output in cell.outputs:
            output.get("data", {}).pop("image/png", None)  # nbval compares the numbers behind it, in text/plain
        kept.append(cell)
    nbformat.write(nbformat.v4.new_notebook(cells=kept, metadata={"kernelspec": executed.metadata.kernelspec}), target)


if __name__ == "__main__":
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(update, notebooks().keys() - set(HOW_TOS)))
