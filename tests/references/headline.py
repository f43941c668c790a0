"""Bring the README's results and figure into line with the shipped records: `make headline`."""

import re
from pathlib import Path

from matplotlib.figure import Figure

from divlib.book.chapter import Chapter
from divlib.book.verdicts import panels, summary
from divlib.display import legend, png, theme
from divlib.study.records import SHIPPED
from divlib.study.records.judgements import judge

README = Path(__file__).parents[2] / "README.md"
COLOURS = {"cpu": "#555555", "overnight": "#D55E00", "gpu": "#009E73", "paper": "#CC79A7"}


def table_lines(chapter):
    """Each claim's line of the README's table, by claim."""
    lines = {}
    for x in map(summary, judge(chapter.sources)):
        cells = [x["claim"], x["published"], x["ours"], f"`{x['profile']}`, {x['pairs']}", x["verdict"]]
        lines[x["claim"]] = f"| {' | '.join(cells)} |"
    return lines


def forest(chapter):
    """The front page's plot of the claims on accuracy under shift, as a picture."""
    groups = [group for group in panels(judge(chapter.sources)) if group[0].endswith("accuracy at severity 5")]
    figure = Figure(figsize=(8, 5.6), layout="constrained")
    axes = figure.subplots(len(groups), sharex=True, height_ratios=[len(claims) for *_, claims in groups])
    for ax, (title, _, claims) in zip(axes, groups, strict=True):
        ax.axvline(0, color="black", lw=0.8)
        for place, one in enumerate(claims):
            for lane, (profile, effect) in enumerate(one.effects.items()):
                y, colour = place + 0.3 * (lane - (len(one.effects) - 1) / 2), COLOURS[profile]
                ax.hlines(y, *(effect.interval if effect.enough else [effect.mean] * 2), color=colour)
                ax.plot(
                    [pair.difference for pair in effect.pairs],
                    [y] * len(effect.pairs),
                    "o",
                    color=colour,
                    mfc="white",
                    mew=0.6,
                    ms=3,
                )
                ax.plot(effect.mean, y, "s", color=colour, ms=4, label=profile)
            if one.published is not None:
                ax.plot(one.published, place, "d", color="#1f8fd6", ms=6, label="published")
        ax.set_yticks(range(len(claims)), [one.claim.text for one in claims])
        ax.set(title=title, ylim=(len(claims) - 0.5, -0.5))
    axes[-1].set_xlabel("difference: seeds, mean, 95% interval")
    axes[-1].locator_params(axis="x", nbins=5)
    legend(figure)
    return png(figure)


if __name__ == "__main__":
    chapter, text = Chapter({"records": str(SHIPPED)}), README.read_text(encoding="utf-8")
    text = re.sub(r"^Of the papers' \d+ claims: .*", chapter.tally().text, text, flags=re.M)
    for claim, line in table_lines(chapter).items():
        text = re.sub(rf"^\| {re.escape(claim)} \|.*", line, text, flags=re.M)
    README.write_text(text, encoding="utf-8")
    with theme():
        (README.parent / "book/claims.png").write_bytes(forest(chapter))
