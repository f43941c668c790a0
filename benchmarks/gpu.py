"""Make the most of a few minutes on a GPU: the CUDA tests, the benchmark, then runs, packed for the way back."""

import hashlib
import os
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path
from typing import Annotated

import torch
import typer

from divlib._files import atomic

ROOT = Path(__file__).resolve().parents[1]
RESERVE = 45  # seconds for the last runs to be scored, and for packing


def main(
    minutes: Annotated[float, typer.Option(help="The time there is, in all.")] = 10,
    out: Annotated[Path, typer.Option(help="Where to put the archives and the logs.")] = Path("runs/packed"),
    records: Path = Path("runs"),
    jobs: Annotated[int, typer.Option(help="Runs at a time; one small ensemble does not fill a GPU.")] = 2,
    megabytes: Annotated[float, typer.Option(help="The room for weights.")] = 15,
    bench: Annotated[bool, typer.Option(help="Run the benchmark, unless it has run here on this code.")] = True,
    rehearse: Annotated[bool, typer.Option(help="Try the steps on the CPU, with the smoke profile.")] = False,
) -> None:
    if not (rehearse or torch.cuda.device_count()):
        sys.exit("there is no CUDA device here; --rehearse tries the steps on the CPU")
    deadline = time.monotonic() + 60 * minutes - RESERVE
    out, records, profile = out.resolve(), records.resolve(), "smoke" if rehearse else "gpu"
    device, stamps = ["--device", "cpu" if rehearse else "cuda"], records / f".checked-{profile}-{_code_hash()}"
    stamps.mkdir(parents=True, exist_ok=True)
    out.mkdir(parents=True, exist_ok=True)

    def step(name: str, seconds: float, *command: str) -> bool:
        passed = _run(command, seconds, out / "gpu.log")
        if passed:
            (stamps / name).touch()
        return passed

    try:
        tests = "pytest", "-q", "-p", "no:cacheprovider", "tests/test_cuda.py"
        if not (stamps / "tests").exists() and not step("tests", deadline - time.monotonic(), *tests):
            sys.exit("the CUDA tests did not pass, so no record was made")
        if bench and not (stamps / "bench").exists():
            step("bench", min(deadline - time.monotonic(), 240), "benchmarks", *device, "--rounds", "1", "--no-scaling")
        if (left := deadline - time.monotonic()) > 0:
            options = "--profile", profile, "--records", str(records), "--jobs", str(jobs), "--minutes", str(left / 60)
            if not step("runs", left + RESERVE - 10, "divlib", "reproduce", *options, *device):
                sys.exit("the sweep did not end cleanly; the runs that finished are packed")
    finally:
        pack(records / profile, out, megabytes)


def pack(folder: Path, out: Path, megabytes: float) -> None:
    """Every record, and as many weights as fit, oldest first since the most important runs go first."""
    weights, room = [], megabytes * 2**20
    for path in sorted(folder.glob("*.safetensors"), key=lambda path: path.stat().st_mtime):
        if path.stat().st_size <= room:
            weights.append(path)
            room -= path.stat().st_size
    for name, paths in {"records": sorted(folder.glob("*.json")), "weights": weights}.items():
        with atomic(out / f"{name}.tar") as scratch, tarfile.open(scratch, "w") as archive:
            for path in paths:
                archive.add(path, f"{folder.name}/{path.name}")
        print(f"packed {len(paths)} {name} into {out / name}.tar")


def _run(command: tuple[str, ...], seconds: float, log: Path) -> bool:
    """Run a Python module, and stop it and its workers after `seconds`."""
    with log.open("a+") as stream:
        start = stream.tell()
        print("$ python -m", *command, file=stream, flush=True)
        arguments = [sys.executable, "-u", "-m", *command]
        process = subprocess.Popen(arguments, cwd=ROOT, stdout=stream, stderr=stream, start_new_session=True)
        try:
            process.wait(max(seconds, 0))
        except subprocess.TimeoutExpired:
            print("out of time", file=stream)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        stream.seek(start)
        print(stream.read(), flush=True)
    return process.wait() == 0


def _code_hash() -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(ROOT.glob("divlib/**/*.py")))).hexdigest()[:8]


if __name__ == "__main__":
    typer.run(main)
