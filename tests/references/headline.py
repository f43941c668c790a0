"""Bring the README's tally, and the claims that it quotes, into line with the shipped records: `make headline`."""

import re
from pathlib import Path

from divlib.book.chapter import Chapter
from divlib.book.verdicts import judge
from divlib.study.papers.claims import CLAIMS
from divlib.study.records import SHIPPED

README = Path(__file__).parents[2] / "README.md"


def table_lines(chapter):
    """Each claim's line of the README's table, by claim."""
    lines = {}
    for x in (judge(claim, chapter.sources) for claim in CLAIMS):
        ours = f"{x['ours']} {x['interval']}".strip()
        cells = [x["claim"], x["measure"], x["published"], ours, x["pairs"], x["verdict"]]
        lines[x["claim"]] = f"| {' | '.join(cells)} |"
    return lines


if __name__ == "__main__":
    chapter, text = Chapter({"records": str(SHIPPED)}), README.read_text(encoding="utf-8")
    text = re.sub(r"^Of \d+ claims: .*", chapter.tally().text, text, flags=re.M)
    for claim, line in table_lines(chapter).items():
        text = re.sub(rf"^\| {re.escape(claim)} \|.*", line, text, flags=re.M)
    README.write_text(text, encoding="utf-8")
