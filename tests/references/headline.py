"""Bring the README's results and figure into line with the shipped records: `make headline`."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat

from divlib.book.chapter import Chapter
from divlib.book.verdicts import summary
from divlib.study.records import SHIPPED
from divlib.study.records.judgements import judge

README = Path(__file__).parents[2] / "README.md"


def table_lines(chapter):
    """Each claim's line of the README's table, by claim."""
    lines = {}
    for one in judge(chapter.sources):
        x = summary(one, chapter.sources)
        cells = [x["claim"], x["published"], x["ours"], f"{x['scale']}; {x['pairs']}", x["verdict"], x["survives Holm"]]
        lines[x["claim"]] = f"| {' | '.join(cells)} |"
    return lines


def front_page_figure(empty_folder):
    """The front page's figure of the best runs beside the published values, from that notebook's own cells."""
    namespace = {"records": empty_folder}
    for cell in nbformat.read(README.parent / "book/index.ipynb", as_version=4).cells:
        if cell.cell_type == "code" and "parameters" not in cell.metadata.get("tags", []) and "figure" not in namespace:
            exec(cell.source, namespace)
    return namespace["figure"]


if __name__ == "__main__":
    chapter, text = Chapter({"records": str(SHIPPED)}), README.read_text(encoding="utf-8")
    text = re.sub(r"^Of the papers' \d+ claims: .*", chapter.tally().text, text, flags=re.M)
    for claim, line in table_lines(chapter).items():
        text = re.sub(rf"^\| {re.escape(claim)} \|.*", line, text, flags=re.M)
    README.write_text(text, encoding="utf-8")
    with TemporaryDirectory() as empty_folder:
        figure = front_page_figure(empty_folder)
    figure.savefig(README.parent / "book/claims.png", dpi=150, metadata={"Software": None})
