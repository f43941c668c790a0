"""The claims as a forest plot whose lines unfold into their seeds, and as a tally."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from divlib.book.cells import interval
from divlib.book.downloads import downloads, slug
from divlib.book.output import Output, prose, styled
from divlib.book.style import field_label, method_label, scale_label, source_label
from divlib.display import TEMPLATES, counted, number
from divlib.study.papers.claims import Claim
from divlib.study.papers.experiments import CLAIM_NAMES
from divlib.study.papers.rows import Row
from divlib.study.records import Measure, Record
from divlib.study.records.effects import MARGIN, Effect
from divlib.study.records.judgements import Judgement
from divlib.study.records.results import Results

VERDICTS = ("supported", "smaller than published", "contradicted", "inconclusive", "not tested at scale", "not run")
_LIMITS = [step * 10.0**power for power in range(-3, 4) for step in (1, 2, 3, 5, 8)]
_ANSWERS = {True: "yes", False: "no", None: "–"}
_OUTCOMES = {"supported": "held", "contradicted": "failed"}  # of a prediction


def anchor(experiment: str, metric: str, severity: int | None) -> str:
    """Where a table first shows this column."""
    return slug("table", experiment, metric, severity or 0)


def digits(row: Row) -> int:
    return 4 if row.is_fdl else 3


def described(effect: Effect, digits: int = 3) -> str:
    return f"{number(effect.mean, digits, sign=True)} {interval(*effect.interval, digits)}".strip()


def seeds(effect: Effect) -> str:
    parts = [counted(len(effect.pairs), "seed")] if effect.pairs else []
    return ", ".join([*parts, *(f"seed {seed} diverged" for seed in effect.diverged)])


def summary(one: Judgement, sources: Sequence[Results]) -> dict[str, str]:
    """A claim's line, in words."""
    claim = one.claim
    shown = next((source for source in sources if source.label == one.profile), None)
    decided = one.verdict in ("supported", "contradicted")
    return {
        "claim": claim.text,
        "measure": Measure.parse(claim.metric).label + (f" at severity {claim.severity}" if claim.severity else ""),
        "published": "–" if one.published is None else number(one.published, digits(claim.rows[0]), sign=True),
        "ours": described(one.effect, digits(claim.rows[0])),
        "scale": scale_label(shown, claim.rows[0]) if shown else "–",
        "pairs": seeds(one.effect),
        "verdict": _OUTCOMES.get(one.verdict, one.verdict) if claim.predicted else one.verdict,
        "holds published": _ANSWERS[one.holds_published],
        "survives Holm": _ANSWERS[one.survives_holm if decided else None],
    }


def panels(judgements: Sequence[Judgement]) -> list[tuple[str, float, list[Judgement]]]:
    """The claims that share an axis, with its title and the reach that holds all their marks."""
    grouped: dict[str, list[Judgement]] = {}
    for one in sorted(judgements, key=lambda one: one.claim.ours):
        grouped.setdefault(_axis_title(one.claim), []).append(one)
    return [(title, _reach(group), group) for title, group in grouped.items()]


def scoreboard(judgements: Sequence[Judgement], sources: Sequence[Results], note: str, chapter: str | None) -> Output:
    """Without a `chapter`, it is the front page's, and links into the chapters."""
    by_label = {source.label: source for source in sources}
    summaries = {one.claim: summary(one, sources) for one in judgements}

    def line(one: Judgement) -> dict[str, Any]:
        claim = one.claim
        folder = "" if chapter else "chapters/"
        return {
            "judged": one,
            "words": summaries[claim],
            "digits": digits(claim.rows[0]),
            "sides": _sides(claim),
            "figure": f"{folder}{claim.chapter}.html#{slug(claim.section)}",
            "table": f"{folder}tables.html#{anchor(claim.experiment, claim.metric, claim.severity)}",
            "later": one.effects.get("cpu", Effect()).from_seed(claim.seen) if claim.seen else Effect(),
            "scales": {label: scale_label(by_label[label], claim.rows[0]) for label in one.effects},
            "command": _command(one, by_label),
        }

    shown = pd.DataFrame(summaries[one.claim] for one in judgements)
    numbers = [
        {"published": x.published, "effect": x.effect.mean, "low": x.effect.interval[0], "high": x.effect.interval[1]}
        for x in judgements
    ]
    data = shown.drop(columns=["published", "ours"]).join(pd.DataFrame(numbers))
    name = "predictions" if judgements[0].claim.predicted else slug("claims", chapter or "")
    printable = shown.drop(columns=["holds published", "survives Holm"]).rename(columns={"pairs": "seeds"})
    files = downloads(name, data, printable, "The claims and their verdicts, with 95% intervals.", ["claim", "measure"])
    every_seed = _pairs(judgements)
    files.append(downloads(f"{name}-seeds", every_seed, every_seed, "")[0] | {"label": "every seed as CSV"})
    html = TEMPLATES.get_template("scoreboard.html").render(
        panels=[(title, reach, list(map(line, group))) for title, reach, group in panels(judgements)],
        sources={x.label: source_label(x.label) for x in sources if any(x.label in one.effects for one in judgements)},
        published=any(one.published is not None for one in judgements),
        note=note,
        downloads=files,
        number=number,
        described=described,
        seeds=seeds,
        margin=MARGIN,
    )
    return styled(html, shown.to_csv(index=False, sep="|") + note)


def tally(judgements: Sequence[Judgement]) -> Output:
    sentences = []
    for whose, ours in (("the papers'", False), ("our own", True)):
        counts = Counter(one.verdict for one in judgements if one.claim.ours == ours)
        parts = [f"{counts[verdict]} {verdict}" for verdict in VERDICTS if counts[verdict] or verdict == "contradicted"]
        *most, last = parts if ours else [f"**{part}**" for part in parts]
        sentences.append(f"Of {whose} {counts.total()} claims: {', '.join(most)} and {last}.")
    return prose(" ".join(sentences))


def cost(records: Iterable[Record]) -> str:
    """How long these runs trained, on whatever machines made them."""
    minutes = sum(record.content["cost"].get("training_cpu_seconds") or 0 for record in records) / 60
    return f"{minutes / 60:.0f} core-hours" if minutes > 120 else f"{minutes:.0f} core-minutes"


def _axis_title(claim: Claim) -> str:
    whose = "Our claims" if claim.ours else "Their claims"
    what = Measure.parse(claim.metric).quantity.label.partition(" at ")[0]
    if claim.rows[0].dataset == "mnist":
        what += " on MNIST"
    elif claim.severity:
        what += " at severity 5"
    elif what == "accuracy":
        what = "clean accuracy"
    return f"{'Predictions' if claim.predicted else whose} on {what}"


def _command(one: Judgement, sources: Mapping[str, Results]) -> str:
    """How to make a claim's runs again, at the scale that is shown."""
    if not one.profile:
        return ""
    records = {record.id: record for row in one.claim.rows for record in sources[one.profile].runs(row).values()}
    return f"divlib reproduce {CLAIM_NAMES[one.claim]} --profile {one.profile} --fresh  # {cost(records.values())}"


def _sides(claim: Claim) -> list[str]:
    """The methods on each side, with whatever else tells its rows apart."""
    varied = [name for name in ("architecture", "members") if len({getattr(row, name) for row in claim.rows}) > 1]

    def name(row: Row) -> str:
        return ", ".join([method_label(row.method), *(field_label(key, getattr(row, key)) for key in varied)])

    joint = " plus " if claim.count == 1 else " and "
    sides = [list(dict.fromkeys(map(name, rows))) for rows in (claim.first, claim.second)]
    return [("mean of " if claim.count > 1 and len(names) > 1 else "") + joint.join(names) for names in sides]


def _reach(judgements: Sequence[Judgement]) -> float:
    """An interval of two seeds is too wide to set the scale, and is cut off."""
    effects = [effect for one in judgements for effect in one.effects.values()]
    marks = [one.published or 0 for one in judgements] + [pair.difference for one in effects for pair in one.pairs]
    marks += [edge for effect in effects if effect.enough for edge in effect.interval]
    return next((limit for limit in _LIMITS if limit >= max(map(abs, marks))), math.inf)


def _pairs(judgements: Sequence[Judgement]) -> pd.DataFrame:
    lines = [
        [
            one.claim.text,
            label,
            pair.seed,
            pair.first,
            pair.second,
            pair.difference,
            *map(" ".join, (pair.first_ids, pair.second_ids)),
        ]
        for one in judgements
        for label, effect in one.effects.items()
        for pair in effect.pairs
    ]
    return pd.DataFrame(
        lines, columns=["claim", "profile", "seed", "first", "second", "difference", "first_ids", "second_ids"]
    )
