"""What should happen if noise helps by inflating the batch variance of the channels that respond to fine detail."""

from functools import partial
from typing import Any, Literal

from divlib.study.papers.claims import Claim
from divlib.study.papers.rows import Row

single = partial(Row, architecture="deep", members=1)


def _predicted(
    text: str,
    first: tuple[Row, ...],
    second: tuple[Row, ...],
    section: str = "Is it the batch statistics?",
    **options: Any,
) -> Claim:
    return Claim("why", section, "mechanism", text, first, second, ours=True, predicted=True, seen=0, **options)


def _gains(text: str, length: int | None = None, **options: Any) -> Claim:
    return _predicted(text, (single("noise_only", length=length),), (single("none", length=length),), **options)


def _keeps(text: str, method: str, expect: Literal["higher", "lower"] = "higher") -> Claim:
    """An arm keeps the gain if it is nearer to 128 white-noise images than to none."""
    return _predicted(text, (single(method),) * 2, (single("none"), single("noise_only")), count=2, expect=expect)


# fmt: off
PREDICTIONS = (
    _gains("The gain needs no ensemble"),
    _predicted("512 noise images gain more than 8", (single("noise_512"),), (single("noise_8"),)),
    _keeps("High-pass noise keeps the gain", "noise_high_pass"),
    _keeps("Low-pass noise loses it", "noise_low_pass", "lower"),
    _keeps("Flat grey loses it", "noise_grey", "lower"),
    _keeps("More training images lose it", "noise_training", "lower"),
    _keeps("It stays without a gradient through the noise", "noise_detached"),
    _keeps("It stays if the noise leaves after the first layer", "noise_first_layer"),
    _keeps("It stays if the noise leaves after the first stage", "noise_first_stage"),
    _predicted("With group norm, SD gains nothing (TreeNet)",
               (Row("sd", norm="group"),), (Row("none", norm="group"),), expect="equal"),
    _predicted("Untracked, SD gains nothing (TreeNet)", (Row("sd_untracked"),), (Row("none"),), expect="equal"),
    *(_gains(f"The gain outlasts {length} times the epochs", length, section="Does it outlast short training?")
      for length in (2, 4, 8)),
)
# fmt: on
