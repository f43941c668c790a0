"""The claims as a scoreboard, and the few sentences whose wording depends on the records."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import pandas as pd

from divlib.book.output import Output, prose
from divlib.book.style import metric_label
from divlib.book.tables import downloads
from divlib.display import TEMPLATES, number
from divlib.study.papers.claims import FEWEST_PAIRS, MARGIN, Claim, Effect, deciding_profile
from divlib.study.papers.rows import ARCHITECTURES, Row
from divlib.study.records.results import Results


def judge(claim: Claim, sources: Sequence[Results]) -> dict[str, Any]:
    effects = {source.label: claim.effect(source.runs) for source in sources}
    profile = deciding_profile(effects)
    effect, expected = effects[profile] if profile else Effect(()), claim.published_effect()
    digits = 4 if claim.rows[0].is_fdl else 3
    others = {label: e for label, e in effects.items() if label != profile and e.differences}
    return {
        "chapter": claim.chapter,
        "claim": claim.text,
        "measure": metric_label(claim.metric) + (f" at severity {claim.severity}" if claim.severity else ""),
        "published": "not tested" if expected is None else number(expected, digits, sign=True),
        "ours": number(effect.mean, digits, sign=True),
        "interval": _interval(effect, digits),
        "profile": profile or "–",
        "pairs": _pairs(effect),
        "verdict": claim.verdict(effect),
        "others": [
            f"{label}: {number(e.mean, digits, sign=True)} {_interval(e, digits)}" for label, e in others.items()
        ],
        "numbers": dict(
            zip(("published", "effect", "low", "high"), (expected, effect.mean, *effect.interval), strict=True)
        ),
    }


def scoreboard(claims: Sequence[Claim], sources: Sequence[Results], note: str, links: bool) -> Output:
    lines = [judge(claim, sources) for claim in claims]
    shown = pd.DataFrame(lines)[["claim", "measure", "published", "ours", "interval", "profile", "pairs", "verdict"]]
    data = shown.drop(columns=["published", "ours", "interval"]).join(pd.DataFrame([x["numbers"] for x in lines]))
    files = downloads("claims", data, shown)
    html = TEMPLATES.get_template("scoreboard.html").render(lines=lines, note=note, links=links, downloads=files)
    return Output("text/html", html, shown.to_csv(index=False, sep="|") + note)


def tally(claims: Sequence[Claim], sources: Sequence[Results]) -> Output:
    counts = Counter(judge(claim, sources)["verdict"] for claim in claims)
    shown = ["supported", "contradicted", "inconclusive"] + ["not run"] * ("not run" in counts)
    parts = [f"**{counts[verdict]} {verdict}**" for verdict in shown]
    return prose(f"Of {len(claims)} claims: {', '.join(parts[:-1])} and {parts[-1]}.")


def noise_or_diversity(sources: Sequence[Results]) -> Output:
    """Whether Sample Diversity's gain needs its loss, for each architecture that has been run."""
    paragraphs, missing = [], []
    for key, name in ARCHITECTURES.items():
        pairs = [("sd", "none"), ("noise_only", "none"), ("sd", "noise_only")]
        claims = [Claim("why", "", (Row(first, key),), (Row(second, key),)) for first, second in pairs]
        profile = deciding_profile({source.label: claims[2].effect(source.runs) for source in sources})
        if profile is None:
            missing.append(name)
            continue
        effects = [claim.effect(next(s for s in sources if s.label == profile).runs) for claim in claims]
        sd, noise, beyond = (f"{number(e.mean, sign=True)} {_interval(e, 3)}".strip() for e in effects)
        paragraphs.append(
            f"**{name}** (CIFAR-10, `{profile}` profile, {_pairs(effects[2])}). Against independent training, accuracy "
            f"at severity 5 changes by {sd} with Sample Diversity, and by {noise} with the noise batch and no "
            f"diversity loss. The loss itself accounts for {beyond}. {_reading(*effects[1:])}"
        )
    if missing:
        paragraphs.append(f"Sample Diversity against its noise-only control is not run for: {', '.join(missing)}.")
    return prose("\n\n".join(paragraphs))


def _reading(noise: Effect, beyond: Effect) -> str:
    if any(effect.diverged or len(effect.differences) < FEWEST_PAIRS for effect in (noise, beyond)):
        return "These runs are too few to tell the two apart."
    if beyond.interval[0] > 0:
        return "So the diversity loss adds something that the noise alone does not."
    if noise.interval[0] <= 0:
        return "Neither the noise nor the loss has a benefit that these runs can establish."
    if beyond.interval[1] <= MARGIN:
        return "The control matches or beats Sample Diversity, so **at this scale the gain is not from diversity**."
    return "**The noise alone gives a gain, with no diversity loss.** Whether the loss adds to it is still open."


def _interval(effect: Effect, digits: int) -> str:
    low, high = (number(edge, digits, sign=True) for edge in effect.interval)
    return f"[{low}, {high}]" if len(effect.differences) > 1 else ""


def _pairs(effect: Effect) -> str:
    count = len(effect.differences)
    parts = [f"{count} seed{'s' * (count > 1)}"] * bool(count) + [f"seed {seed} diverged" for seed in effect.diverged]
    return ", ".join(parts)
