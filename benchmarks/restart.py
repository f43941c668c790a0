"""What a restart from a light checkpoint does to a learning curve: `python -m benchmarks.restart`."""

import tempfile
from contextlib import suppress
from pathlib import Path

import pandas as pd

import divlib
from divlib.datasets import Dataset
from divlib.spec.building import build_ensemble
from divlib.study.papers.rows import Row
from divlib.study.papers.selection import Selection
from divlib.training.checkpoint import lighten
from divlib.training.speed import one_thread, tune_process

SEEDS = 3
SETTINGS = {"epochs": 6, "lr": 1e-3, "schedule": "constant"}
RESTART_AFTER = 3  # epochs


class _Stop(Exception):
    pass


def stop(row: dict[str, float]) -> None:
    if row["epoch"] == RESTART_AFTER:
        raise _Stop


def curves(data: Dataset, seed: int, folder: Path) -> pd.DataFrame:
    """One run of the small TreeNet of two, taken on from its full checkpoint and from its light one."""
    spec = Selection("cpu", overrides=SETTINGS).spec(Row(members=2), seed)

    def train(checkpoint: str) -> pd.DataFrame:
        model = build_ensemble(spec, len(data.classes), data.shape)
        return divlib.fit(
            model, data.train, spec.recipe, checkpoint=folder / checkpoint, validation=data.test, on_epoch=stop
        )

    with suppress(_Stop):
        train("full")
    lighten(folder / "full", folder / "light")
    return pd.concat(train(checkpoint).assign(seed=seed, checkpoint=checkpoint) for checkpoint in ("full", "light"))


if __name__ == "__main__":
    tune_process()
    data = divlib.load_dataset("cifar10_held_out")
    with one_thread(), tempfile.TemporaryDirectory() as scratch:
        runs = pd.concat(curves(data, seed, Path(scratch, str(seed))) for seed in range(SEEDS))
    runs = runs[runs.epoch > RESTART_AFTER].set_index(["checkpoint", "epoch", "seed"])[["loss", "validation_accuracy"]]
    restarts = (runs.loc["light"] - runs.loc["full"]).pow(2).mean() ** 0.5
    seeds = (2 * runs.loc["full"].groupby("epoch").var().mean()) ** 0.5
    print("Root mean square of the difference in the epochs after the restart:")
    print(pd.DataFrame({"light against full": restarts, "one seed against another": seeds}).round(4))
