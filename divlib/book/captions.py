"""The note under a table or figure: which runs it shows, and which it lacks."""

from collections.abc import Iterable, Mapping
from typing import Any

from divlib.book.style import dataset_label, method_label, network_label
from divlib.display import counted
from divlib.spec import Spec
from divlib.study.papers.rows import Row
from divlib.study.records.results import Results


def provenance(source: Results, rows: list[Row]) -> str:
    rows = [row for row in rows if source.plans(row) or source.runs(row)] or rows
    specs = [spec for row in rows for spec in list(source.specs(row).values())[:1]]
    if not specs:
        return f"{source.label} profile."
    sizes = {r.content["spec"]["dataset"]: r.content["data"] for row in rows for r in source.runs(row).values()}
    data = []
    for name, subset in dict.fromkeys((spec.dataset, spec.subset) for spec in specs):
        details = [f"{sizes[name][part]['size']:,} {part}" for part in ("train", "test") if name in sizes]
        details += ["not the official test set"] * (name == "svhn" and subset == "reduced")
        data.append(dataset_label(name) + (f" ({', '.join(details)})" if details else ""))
    members = {spec.members for spec in specs}
    parts = [
        ", ".join(data),
        ", ".join(dict.fromkeys(map(network_label, specs))),
        counted(members.pop(), "member") if len(members) == 1 else "",
        _epochs(specs),
        " and ".join(sorted({spec.corruptions for spec in specs})) + " corruptions",
        listed({name: value for name, value in source.selection.overrides.items() if name != "epochs"}),
    ]
    return f"{source.label} profile: {'; '.join(filter(None, parts))}."


def gaps(source: Results, rows: list[Row]) -> str:
    rows = [row for row in rows if source.plans(row) or source.runs(row)]
    missing = sum(not source.runs(row) for row in rows)
    failed = [method_label(row.method) for row in rows if any(r.diverged for r in source.runs(row).values())]
    text = f" Not run: {missing} of {len(rows)} rows." if 0 < missing < len(rows) else ""
    return text + (f" Diverged, and not drawn: seeds of {', '.join(dict.fromkeys(failed))}." if failed else "")


def listed(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in settings.items())


def _epochs(specs: list[Spec]) -> str:
    epochs = counted(_either(spec.recipe.epochs for spec in specs), "epoch")
    pretraining = [spec.recipe.pretrain_epochs for spec in specs if spec.architecture == "fdl"]
    if not pretraining:
        return epochs
    return f"{epochs}, {'for FDL ' * (len(pretraining) < len(specs))}after {_either(pretraining)} of pretraining"


def _either(values: Iterable[float]) -> str:
    *others, last = (f"{value:g}" for value in sorted(set(values)))
    return f"{', '.join(others)} or {last}" if others else last
