"""Bring the README's tally, and the claims that it quotes, into line with the shipped records: `make headline`."""

import re
from pathlib import Path

from divlib.book.chapter import Chapter
from divlib.book.verdicts import summary
from divlib.study.records import SHIPPED
from divlib.study.records.judgements import judge

README = Path(__file__).parents[2] / "README.md"


def table_lines(chapter):
    """Each claim's line of the README's table, by claim."""
    lines = {}
    for x in map(summary, judge(chapter.sources)):
        cells = [x["claim"], x["measure"], x["published"], x["ours"], x["pairs"], x["verdict"]]
        lines[x["claim"]] = f"| {' | '.join(cells)} |"
    return lines


if __name__ == "__main__":
    chapter, text = Chapter({"records": str(SHIPPED)}), README.read_text(encoding="utf-8")
    text = re.sub(r"^Of the papers' \d+ claims: .*", chapter.tally().text, text, flags=re.M)
    for claim, line in table_lines(chapter).items():
        text = re.sub(rf"^\| {re.escape(claim)} \|.*", line, text, flags=re.M)
    README.write_text(text, encoding="utf-8")
