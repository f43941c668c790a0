"""Bring the README's tally, and the claims that it quotes, into line with the shipped records: `make headline`."""

import re
from pathlib import Path

from divlib.report.chapter import Chapter
from divlib.report.verdicts import judge
from divlib.study.claims import CLAIMS
from divlib.study.records import SHIPPED

README = Path(__file__).parents[2] / "README.md"

if __name__ == "__main__":
    chapter, text = Chapter({"records": str(SHIPPED)}), README.read_text(encoding="utf-8")
    text = re.sub(r"^Of \d+ claims: .*", chapter.tally().text, text, flags=re.M)
    for x in (judge(claim, chapter.sources) for claim in CLAIMS):
        cells = [
            x["claim"],
            x["measure"],
            x["published"],
            f"{x['ours']} {x['interval']}".strip(),
            x["pairs"],
            x["verdict"],
        ]
        text = re.sub(rf"^\| {re.escape(x['claim'])} \|.*", f"| {' | '.join(cells)} |", text, flags=re.M)
    README.write_text(text, encoding="utf-8")
