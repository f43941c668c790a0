"""Every claim, judged by the records at hand."""

from collections.abc import Sequence
from dataclasses import dataclass

from statsmodels.stats.multitest import multipletests

from divlib.study.papers.claims import CLAIMS, Claim
from divlib.study.papers.profiles import PROFILES
from divlib.study.records.effects import ALPHA, FEWEST_PAIRS, Effect, effect_of, largest_profile, published_effect
from divlib.study.records.results import Results


@dataclass
class Judgement:
    """`effects` holds one for each source that has runs, and `profile` names the one whose effect is shown."""

    claim: Claim
    effects: dict[str, Effect]
    survives_holm: bool = False

    @property
    def profile(self) -> str | None:
        return largest_profile(self.effects)

    @property
    def at_scale(self) -> bool:
        """Whether three pairs have run on the papers' own network. Our predictions are about the small one."""
        if self.profile is None or self.effect.tried < FEWEST_PAIRS:
            return False
        return self.claim.predicted or PROFILES[self.profile].judges(self.claim.rows)

    @property
    def effect(self) -> Effect:
        return self.effects.get(self.profile or "", Effect())

    @property
    def verdict(self) -> str:
        if self.at_scale:
            return self.effect.verdict(self.claim.expect, self.published)
        return "not tested at scale" if self.profile else "not run"

    @property
    def p_value(self) -> float:
        return self.effect.p_value(self.claim.expect) if self.at_scale else 1.0

    @property
    def published(self) -> float | None:
        return published_effect(self.claim)

    @property
    def holds_published(self) -> bool | None:
        """Whether our interval holds the published effect; None without either, or without a verdict."""
        if self.published is None or not (self.at_scale and self.effect.enough):
            return None
        low, high = self.effect.interval
        return low <= self.published <= high


def judge(sources: Sequence[Results], claims: Sequence[Claim] = CLAIMS) -> list[Judgement]:
    judgements = []
    for claim in claims:
        effects = {source.label: effect_of(claim, source.runs) for source in sources}
        judgements.append(Judgement(claim, {label: one for label, one in effects.items() if one.pairs or one.diverged}))
    survivors, *_ = multipletests([one.p_value for one in judgements], ALPHA, method="holm")
    for one, survives in zip(judgements, survivors.tolist(), strict=True):
        one.survives_holm = survives
    return judgements
