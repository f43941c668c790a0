"""Every claim, judged by the records at hand."""

from collections.abc import Sequence
from dataclasses import dataclass

from divlib.study.papers.claims import CLAIMS, Claim
from divlib.study.records.effects import Effect, deciding_profile, effect_of, holm, published_effect
from divlib.study.records.results import Results


@dataclass
class Judgement:
    """`effects` holds one for each source that has runs, and `profile` names the one that decides."""

    claim: Claim
    effects: dict[str, Effect]
    survives_holm: bool = False

    @property
    def profile(self) -> str | None:
        return deciding_profile(self.effects)

    @property
    def effect(self) -> Effect:
        return self.effects.get(self.profile or "", Effect())

    @property
    def verdict(self) -> str:
        return self.effect.verdict(self.claim.expect)

    @property
    def published(self) -> float | None:
        return published_effect(self.claim)

    @property
    def holds_published(self) -> bool | None:
        """Whether our interval holds the published effect; None without either."""
        (low, high), published = self.effect.interval, self.published
        return low <= published <= high if published is not None and self.effect.enough else None


def judge(sources: Sequence[Results], claims: Sequence[Claim] = CLAIMS) -> list[Judgement]:
    judgements = []
    for claim in claims:
        effects = {source.label: effect_of(claim, source.runs) for source in sources}
        judgements.append(Judgement(claim, {label: one for label, one in effects.items() if one.pairs or one.diverged}))
    for one, survives in zip(judgements, holm([x.effect.p_value(x.claim.expect) for x in judgements]), strict=True):
        one.survives_holm = survives
    return judgements
