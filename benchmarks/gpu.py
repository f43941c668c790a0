"""Make the most of a few minutes on a GPU: the CUDA tests, the benchmark, then runs, packed for the way back."""

import hashlib
import os
import re
import signal
import sys
import tarfile
import time
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.checks import PATHS, use_only, working_paths
from benchmarks.sharing import quickest_jobs
from benchmarks.steps import ROOT, Steps

SCORING_SECONDS = 40  # training stops this long before the end, for the sweep's own start and a last run's scoring
PACKING_SECONDS = 10


def main(
    experiments: Annotated[list[str] | None, typer.Argument(help="As for divlib reproduce. By default all.")] = None,
    settings: Annotated[list[str] | None, typer.Option("--set", metavar="FIELD=VALUE", help="Likewise.")] = None,
    profile: Annotated[str, typer.Option(help="The profile of the runs.")] = "gpu",
    minutes: Annotated[float, typer.Option(min=0, help="The time there is, in all.")] = 10,
    out: Annotated[Path, typer.Option(help="Where to put the archives and the log.")] = Path("runs/packed"),
    records: Annotated[Path, typer.Option(help="The folder of records, weights and checkpoints.")] = Path("runs"),
    jobs: Annotated[int | None, typer.Option(min=1, help="Runs at a time. By default as is found quickest.")] = None,
    megabytes: Annotated[float, typer.Option(help="The room for weights.")] = 15,
    bench: Annotated[bool, typer.Option(help="Run the benchmark, unless it has been tried here on this code.")] = True,
    rehearse: Annotated[bool, typer.Option(help="Try the steps on the CPU, with the smoke profile.")] = False,
) -> None:
    out = out.resolve()
    records = records.resolve()
    profile = "smoke" if rehearse else profile
    steps = Steps(out / "gpu.log", time.monotonic() + 60 * minutes - PACKING_SECONDS)
    plan = _check_start(profile, experiments or [], settings or [], rehearse)
    device = "cpu" if rehearse else "cuda"
    stamps = records / f".checked-{device}-{_code_hash()}"  # what earlier calls have found out
    stamps.mkdir(parents=True, exist_ok=True)
    out.mkdir(parents=True, exist_ok=True)
    steps.say(plan)
    packer = Packer(records / profile, out, megabytes)
    packer.update()
    if rehearse:
        os.environ["DIVLIB_REHEARSAL"] = "1"

    if not (stamps / "paths").exists():
        (stamps / "paths").write_text(" ".join(working_paths(steps)))
    paths = (stamps / "paths").read_text().split()
    use_only(paths)
    steps.say(f"fast paths switched off: {', '.join(path for path in PATHS if path not in paths) or 'none'}")

    if bench and not (stamps / "bench").exists() and steps.left() > 0:
        (stamps / "bench").touch()
        benchmark = "benchmarks", "--device", device, "--rounds", "1", "training", "prediction"
        steps.run([benchmark], min(steps.left() / 2, 240))

    if not jobs and not (stamps / "jobs").exists() and steps.left() > 0:
        (stamps / "jobs").write_text(str(quickest_jobs(steps, device)))
    left = steps.left() - SCORING_SECONDS
    if left <= 0:
        raise ValueError("no time was left for a run; the next call starts with the runs")
    options = ["--profile", profile, "--records", str(records), "--device", device, "--minutes", f"{left / 60:.4f}"]
    options += [f"--jobs={jobs or (stamps / 'jobs').read_text()}", *(f"--set={setting}" for setting in settings or [])]
    try:
        (clean,) = steps.run([("divlib", "reproduce", *(experiments or []), *options)], steps.left(), packer.update)
    finally:
        packer.update()
        packer.pack("checkpoints", sorted(packer.folder.glob("*.light")))
        steps.say(packer.summary)
    if not clean:
        raise ValueError("the sweep did not end cleanly; the runs that finished are packed")


def _check_start(profile: str, experiments: list[str], settings: list[str], rehearse: bool) -> str:
    """Refuse now what would waste the time, or say what will run. The imports are here so that their time counts."""
    import torch

    from divlib.cli.common import pairs
    from divlib.study.papers.selection import Selection
    from divlib.study.running.environment import commit

    if not (rehearse or torch.cuda.is_available()):
        raise ValueError("there is no CUDA device here; --rehearse tries the steps on the CPU")
    code = commit()
    if not code:
        raise ValueError("no commit names this code: pack it with python -m benchmarks.bundle, or set DIVLIB_COMMIT")
    if not (rehearse or re.fullmatch("[0-9a-f]{40}", code)):
        raise ValueError(f"records must come from committed code, named by its full hash, and this is {code}")
    specs = Selection.of(profile, pairs(settings)).specs(experiments)
    return f"{len(specs)} {profile} runs asked for; commit {code}, torch {torch.__version__}"


class Packer:
    """Every record, and as many weights as fit, oldest first since the most important runs go first."""

    def __init__(self, folder: Path, out: Path, megabytes: float) -> None:
        self.folder = folder
        self.out = out
        self.room = megabytes * 2**20
        self.packed: list[Path] | None = None
        self.summary = ""

    def update(self) -> None:
        """Pack again if a run has ended since the last time."""
        records = sorted(self.folder.glob("*.json"))
        if records == self.packed:
            return
        weights = []
        room = self.room
        kept = filter(Path.exists, (record.with_suffix(".safetensors") for record in records))
        for path in sorted(kept, key=lambda path: path.stat().st_mtime):
            if path.stat().st_size <= room:
                weights.append(path)
                room -= path.stat().st_size
        self.pack("records", records)
        self.pack("weights", weights)
        self.packed = records
        self.summary = f"packed {len(records)} records and {len(weights)} weights into {self.out}"

    def pack(self, name: str, paths: list[Path]) -> None:
        from divlib.files import atomic

        with atomic(self.out / f"{name}.tar") as scratch, tarfile.open(scratch, "w") as archive:
            for path in paths:
                archive.add(path, f"{self.folder.name}/{path.name}")


def _code_hash() -> str:
    paths = [*sorted(ROOT.glob("divlib/**/*.py")), ROOT / "tests/training/test_cuda.py"]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:8]


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the workers are stopped too
    try:
        typer.run(main)
    except ValueError as error:
        sys.exit(f"benchmarks.gpu: {error}")
