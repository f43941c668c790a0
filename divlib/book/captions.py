"""The note under a table or figure: which runs it shows, and which it lacks."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from divlib.book.style import dataset_label, network_label, source_label
from divlib.display import counted
from divlib.spec import Spec
from divlib.study.papers.rows import Row
from divlib.study.records.results import Results

PUBLISHED = "Published: 320 epochs; constant Adam at 0.0001; 3 seeds."


def provenance(source: Results, rows: list[Row]) -> str:
    rows = [row for row in rows if source.plans(row) or source.runs(row)] or rows
    specs = [spec for row in rows for spec in list(source.specs(row).values())[:1]]
    if not specs:
        return f"{source_label(source.label)}."
    sizes = {r.content["spec"]["dataset"]: r.content["data"] for row in rows for r in source.runs(row).values()}
    data = []
    for name, subset in dict.fromkeys((spec.dataset, spec.subset) for spec in specs):
        details = [f"{sizes[name][part]['size']:,} {part}" for part in ("train", "test") if name in sizes]
        if name == "svhn" and subset == "reduced":
            details.append("not the official test set")
        data.append(dataset_label(name) + (f" ({', '.join(details)})" if details else ""))
    members = {spec.members for spec in specs}
    parts = [
        ", ".join(data),
        ", ".join(dict.fromkeys(map(network_label, specs))),
        counted(members.pop(), "member") if len(members) == 1 else "",
        _epochs(specs),
        _optimiser(specs),
        " and ".join(sorted({spec.corruptions for spec in specs})) + " corruptions",
        listed({name: value for name, value in source.selection.overrides.items() if name != "epochs"}),
    ]
    return f"{'Yours' if ', ' in source.label else 'Ours'}: {'; '.join(filter(None, parts))}."


def of_frame(runs: pd.DataFrame) -> str:
    """The data, ensembles, optimiser and seeds in a frame of `Chapter.records`: first what its scales share."""
    scales = {scale: _facts(part) for scale, part in runs.dropna(subset="record").groupby("scale", sort=False)}
    shared = [same[0] for same in zip(*scales.values(), strict=True) if len(scales) > 1 and len(set(same)) == 1]
    sentences = [f"Ours: {'; '.join(shared)}."] if shared else []
    for scale, facts in scales.items():
        own = "; ".join(fact for fact in facts if fact not in shared)
        sentences.append(f"{scale}: {own}." if own else f"{scale}.")
    if not sentences:
        sentences.append("Ours: not run.")
    theirs = runs[runs.record.isna()]
    if len(theirs) and (theirs.architecture != "fdl").all():
        sentences.append(PUBLISHED)
    return " ".join(sentences)


def _facts(runs: pd.DataFrame) -> list[str]:
    together = runs[runs.members > 1]
    ensembles = ["one network"] if (runs.members == 1).any() else []
    if len(together):
        ensembles.append(f"{', '.join(together.ensemble.unique())} of {either(together.members)}")
    return [
        ", ".join(runs.data.unique()),
        ", or ".join(ensembles),
        _optimiser([record.spec for record in runs.drop_duplicates("row").record]),
        counted(either(runs.groupby("row", sort=False).seed.nunique()), "seed"),
    ]


def listed(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in settings.items())


def _epochs(specs: list[Spec]) -> str:
    epochs = counted(either(spec.recipe.epochs for spec in specs), "epoch")
    pretraining = [spec.recipe.pretrain_epochs for spec in specs if spec.architecture == "fdl"]
    if not pretraining:
        return epochs
    whose = "for FDL " if len(pretraining) < len(specs) else ""
    return f"{epochs}, {whose}after {either(pretraining)} epochs of pretraining"


def either(values: Iterable[float]) -> str:
    *others, last = (f"{value:g}" for value in sorted(set(values)))
    return f"{', '.join(others)} or {last}" if others else last


def _optimiser(specs: list[Spec]) -> str:
    recipes = [("SGD" if spec.architecture == "fdl" else "Adam", spec.recipe) for spec in specs]
    return " or ".join(dict.fromkeys(f"{recipe.schedule} {name} at {recipe.lr:g}" for name, recipe in recipes))
