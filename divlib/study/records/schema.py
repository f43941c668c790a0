"""What a record must hold."""

from typing import Annotated, Any, Literal, NotRequired, TypedDict

from msgspec import Meta, Struct, convert

from divlib.spec import Spec
from divlib.study.records.measures import QUANTITIES

Table = dict[str, list[Any]]
Share = Annotated[float, Meta(ge=0, le=1)]
Count = Annotated[int, Meta(ge=0)]


class _Environment(Struct):
    hardware: str
    speed: dict[str, bool | str | None]
    commit: str | None


class _Images(TypedDict):
    size: Count
    fingerprint: str


class Content(TypedDict):
    format: int
    id: str
    status: Literal["finished", "diverged"]
    spec: dict[str, Any]
    data: dict[str, _Images]
    shape: NotRequired[tuple[Count, Count, Count]]
    severity: Table
    corruptions: Table
    ood: Table
    bands: NotRequired[Table]
    stopped_early: NotRequired[Table]
    remeasured: NotRequired[Table]
    remeasured_augmented: NotRequired[Table]
    channels: NotRequired[Table]
    curve: Table
    restarts: NotRequired[list[Count]]
    cost: dict[str, Annotated[float, Meta(ge=0)] | None]
    environment: dict[str, Any]
    reevaluated: NotRequired[dict[str, Any]]


def _columns(section: str) -> dict[str, Any]:
    declared = {one.column or name: one for name, one in QUANTITIES.items() if one.section == section}
    return {name: Annotated[float, Meta(ge=0, le=min(one.most, 1e300))] for name, one in declared.items()}


_BINS = {
    f"bin_{name}{way}": list[float]
    for name in ("count", "confidence", "accuracy")
    for way in ("", "_scaled", "_clean_t")
}
# The type of each column's entries. A table that is not empty has all of them.
COLUMNS: dict[str, dict[str, Any]] = {
    "severity": {"severity": Count, **_columns("severity"), "member_accuracy": list[Share], **_BINS},
    "corruptions": {"corruption": str, "severity": Count, "count": Count, "accuracy": Share, "nll": float},
    "ood": {"set": str, "score": str, **_columns("ood"), "in_histogram": list[Count], "out_histogram": list[Count]},
    "bands": {"band": Count, "rms": float, "count": Count, "accuracy": Share},
    "stopped_early": {"severity": Count, **_columns("stopped_early")},
    **{name: {"severity": Count, "count": Count, **_columns(name)} for name in ("remeasured", "remeasured_augmented")},
    "channels": {"layer": str, "raised": list[float], "reliance": list[float]},
    "curve": {"epoch": Count, "weight_norm": float | None},
}
_TABLES = {name: TypedDict(name, {key: list[kind] for key, kind in kinds.items()}) for name, kinds in COLUMNS.items()}  # type: ignore[misc,operator,valid-type]


def check(content: dict[str, Any]) -> None:
    """What the types of `Content` cannot say."""
    found = Spec.stored(content["spec"]).id
    if found != content["id"]:
        raise ValueError(f"its spec has the id {found}, not {content['id']}")
    if content["status"] == "finished" and not content["severity"]:
        raise ValueError("it is finished, but has no scores")
    if not content["data"].keys() >= {"train", "test"} or not content["spec"].keys() >= {"dataset", "backbone"}:
        raise ValueError("it does not name its data and network")
    convert(content["environment"], _Environment)
    for name in filter(content.get, COLUMNS):
        convert(content[name], _TABLES[name])
        if len(set(map(len, content[name].values()))) > 1:
            raise ValueError(f"the columns of {name!r} differ in length")
