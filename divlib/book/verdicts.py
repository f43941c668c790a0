"""The claims as a forest plot whose lines unfold into their seeds, and as a tally."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import pandas as pd

from divlib.book.cells import interval
from divlib.book.downloads import downloads, slug
from divlib.book.output import Output, prose
from divlib.book.style import field_label
from divlib.display import TEMPLATES, counted, number
from divlib.study.papers.claims import Claim
from divlib.study.papers.rows import COMPARED, Row
from divlib.study.records import Measure
from divlib.study.records.effects import MARGIN, Effect, largest_profile
from divlib.study.records.judgements import Judgement
from divlib.study.records.results import Results

_LIMITS = [step * 10.0**power for power in range(-3, 4) for step in (1, 2, 3, 5, 8)]
_OUTCOMES = {"supported": "held", "contradicted": "failed"}  # of a prediction


def anchor(experiment: str, metric: str, severity: int | None) -> str:
    """Where a table first shows this column."""
    return slug("table", experiment, metric, severity or 0)


def digits(claim: Claim) -> int:
    return 4 if claim.rows[0].is_fdl else 3


def described(effect: Effect, digits: int = 3) -> str:
    return f"{number(effect.mean, digits, sign=True)} {interval(*effect.interval, digits)}".strip()


def seeds(effect: Effect) -> str:
    parts = [counted(len(effect.pairs), "seed")] if effect.pairs else []
    return ", ".join([*parts, *(f"seed {seed} diverged" for seed in effect.diverged)])


def summary(one: Judgement) -> dict[str, str]:
    """A claim's line, in words."""
    claim = one.claim
    inside = {None: "–", True: "yes", False: "no"}[one.holds_published]
    decided = one.verdict in ("supported", "contradicted")
    return {
        "claim": claim.text,
        "measure": Measure.parse(claim.metric).label + (f" at severity {claim.severity}" if claim.severity else ""),
        "published": "–" if one.published is None else number(one.published, digits(claim), sign=True),
        "ours": described(one.effect, digits(claim)),
        "profile": one.profile or "–",
        "pairs": seeds(one.effect),
        "verdict": _outcome(claim, one.effect),
        "holds published": inside,
        "survives Holm": ("yes" if one.survives_holm else "no") if decided else "–",
    }


def panels(judgements: Sequence[Judgement]) -> list[tuple[str, float, list[Judgement]]]:
    """The claims that share an axis, with its title and the reach that holds all their marks."""
    grouped: dict[str, list[Judgement]] = {}
    for one in sorted(judgements, key=lambda one: one.claim.ours):
        measure = Measure.parse(one.claim.metric)
        what = measure.quantity.label.partition(" at ")[0]
        where = " on MNIST" * (one.claim.rows[0].dataset == "mnist") or " at severity 5" * bool(one.claim.severity)
        title = f"{'clean ' * (what == 'accuracy' and not where)}{what}{where}"
        whose = "Predictions" if one.claim.predicted else "Our claims" if one.claim.ours else "Their claims"
        grouped.setdefault(f"{whose} on {title}", []).append(one)
    return [(title, _reach(group), group) for title, group in grouped.items()]


def scoreboard(judgements: Sequence[Judgement], note: str, chapter: str | None) -> Output:
    """Without a `chapter`, it is the front page's, and links into the chapters."""

    def line(one: Judgement) -> dict[str, Any]:
        claim = one.claim
        page = "" if chapter else f"chapters/{claim.chapter}.html"
        links = {"table": f"{page}#{anchor(claim.experiment, claim.metric, claim.severity)}"}
        links["figure"] = f"{page}#{slug('figure', claim.chapter)}"
        later = one.effects.get("cpu", Effect()).from_seed(claim.seen) if claim.seen else Effect()
        return {"judged": one, "words": summary(one), "digits": digits(claim), "links": links, "later": later}

    able = {label for one in judgements for label, effect in one.effects.items() if effect.enough}
    if mixed := len(able.union(_deciding(judgements))) > 1:
        note += " The square beside a verdict has the colour of the profile that decides it."
    shown = pd.DataFrame(map(summary, judgements))
    numbers = [
        {"published": x.published, "effect": x.effect.mean, "low": x.effect.interval[0], "high": x.effect.interval[1]}
        for x in judgements
    ]
    files = downloads(
        slug("claims", chapter or ""), shown.drop(columns=["published", "ours"]).join(pd.DataFrame(numbers)), shown
    )
    files += [downloads(slug("seeds", chapter or ""), *[_pairs(judgements)] * 2)[0] | {"label": "every seed as CSV"}]
    html = TEMPLATES.get_template("scoreboard.html").render(
        panels=[(title, reach, list(map(line, group))) for title, reach, group in panels(judgements)],
        sources=list(dict.fromkeys(label for one in judgements for label in one.effects)),
        mixed=mixed,
        published=any(one.published is not None for one in judgements),
        note=note,
        downloads=files,
        number=number,
        described=described,
        outcome=_outcome,
        seeds=seeds,
        margin=MARGIN,
    )
    return Output("text/html", html, shown.to_csv(index=False, sep="|") + note)


def tally(judgements: Sequence[Judgement]) -> Output:
    sentences = []
    for whose, ours in (("the papers'", False), ("our own", True)):
        counts = Counter(one.verdict for one in judgements if one.claim.ours == ours)
        shown = ["supported", "contradicted", "inconclusive"] + ["not run"] * ("not run" in counts)
        parts = [f"{counts[verdict]} {verdict}" if ours else f"**{counts[verdict]} {verdict}**" for verdict in shown]
        sentences.append(f"Of {whose} {counts.total()} claims: {', '.join(parts[:-1])} and {parts[-1]}.")
    if len(deciding := _deciding(judgements)) > 1:
        *most, last = (f"{count} at `{profile}`" for profile, count in deciding.most_common())
        sentences.append(f"In all, we judge {', '.join(most)} and {last}.")
    return prose(" ".join(sentences))


def noise_or_diversity(sources: Sequence[Results]) -> Output:
    """Whether Sample Diversity's gain needs its loss, for each architecture that has been run."""
    paragraphs, missing = [], []
    for kind in COMPARED:
        name = field_label("architecture", kind)

        def effects(first: str, second: str, kind: str = kind) -> dict[str, Effect]:
            return {s.label: Effect.of(s.runs, [Row(first, kind)], [Row(second, kind)], "accuracy", 5) for s in sources}

        if (profile := largest_profile(effects("sd", "noise_only"))) is None:
            missing.append(name)
            continue
        pairs = [("sd", "none"), ("noise_only", "none"), ("sd", "noise_only")]
        sd, noise, beyond = (effects(*pair)[profile] for pair in pairs)
        # An effect with other seeds than those in the heading says so.
        by_sd, by_noise = (described(one) + f" ({seeds(one)})" * (seeds(one) != seeds(beyond)) for one in (sd, noise))
        paragraphs.append(
            f"**{name}** (CIFAR-10, `{profile}` profile, {seeds(beyond)}). Against independent training, accuracy "
            f"at severity 5 changes by {by_sd} with Sample Diversity, and by {by_noise} with the noise "
            f"batch and no diversity loss. The loss itself accounts for {described(beyond)}. {_reading(noise, beyond)}"
        )
    if missing:
        paragraphs.append(f"Sample Diversity against its noise-only control is not run for: {', '.join(missing)}.")
    return prose("\n\n".join(paragraphs))


def _outcome(claim: Claim, effect: Effect) -> str:
    verdict = effect.verdict(claim.expect)
    return _OUTCOMES.get(verdict, verdict) if claim.predicted else verdict


def _deciding(judgements: Sequence[Judgement]) -> Counter[str]:
    """How many of these claims each profile decides."""
    return Counter(one.profile for one in judgements if one.profile)


def _reading(noise: Effect, beyond: Effect) -> str:
    if not (noise.enough and beyond.enough):
        return "These runs are too few to tell the two apart."
    if beyond.interval[0] > 0:
        return "So the diversity loss adds something that the noise alone does not."
    if noise.interval[0] <= 0:
        return "Neither the noise nor the loss has a benefit that these runs can establish."
    if beyond.interval[1] <= MARGIN:
        return "The control matches or beats Sample Diversity, so **at this scale the gain is not from diversity**."
    return "**The noise alone gives a gain, with no diversity loss.** Whether the loss adds to it is still open."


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
