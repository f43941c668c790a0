"""Whether several runs on one device finish sooner than one after another. A small network leaves a GPU idle while
the host prepares its next step, and another run can fill that time."""

import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.steps import Steps

MOST_JOBS = 4
SECONDS = 3  # for which each number of jobs is timed
WARM_UP_STEPS = 6
LEAST_GAIN = 1.15  # sharing spoils the runs' step times, so it has to pay


def quickest_jobs(steps: Steps, device: str) -> int:
    """How many runs to make at a time, over all devices of this kind."""
    import torch

    from divlib.study.running.sweep import cores

    most = min(MOST_JOBS, cores())
    with tempfile.TemporaryDirectory() as folder:
        steps.run([("benchmarks.sharing", device, folder, str(number), str(most)) for number in range(most)], 60)
        paces = {jobs: _paces(Path(folder), jobs) for jobs in (1, most)}
    complete = all(len(found) == jobs for jobs, found in paces.items())
    alone = sum(paces[1])
    together = sum(paces[most])
    jobs = most if complete and together > LEAST_GAIN * alone else 1
    steps.say(f"steps a second: {alone:.1f} alone, {together:.1f} by {most} runs; so {jobs} at a time")
    return jobs * max(torch.cuda.device_count(), 1) if device == "cuda" else jobs


def _paces(folder: Path, jobs: int) -> list[float]:
    """The steps a second of each process that was timed as one of `jobs`."""
    return [float(path.read_text()) for path in folder.glob(f"pace-{jobs}-*")]


class _Done(Exception):
    pass


def trial(device: str, folder: Path, number: int, jobs: int) -> None:
    """Train a TreeNet of two with SD, timed beside the other processes. The first is timed alone before that."""
    import torch

    import divlib
    from divlib.training.speed import tune_process

    def wait_for(pattern: str, count: int) -> None:
        while len(list(folder.glob(pattern))) < count:
            time.sleep(0.01)

    rounds = [1, jobs] if number == 0 and jobs > 1 else [jobs]
    start = 0.0
    first = 0

    def progress(done: int, total: int) -> None:
        nonlocal start, first
        if done == WARM_UP_STEPS:
            (folder / f"ready-{number}").touch()
            wait_for("ready-*", jobs)
            if number > 0:
                wait_for("pace-1-*", 1)
        elif done > WARM_UP_STEPS and time.perf_counter() - start > SECONDS:
            if device == "cuda":
                torch.cuda.synchronize()
            pace = (done - first) / (time.perf_counter() - start)
            (folder / f"pace-{rounds.pop(0)}-{number}").write_text(str(pace))
            if not rounds:
                raise _Done
        else:
            return
        start = time.perf_counter()
        first = done

    tune_process()
    torch.set_num_threads(1)
    images = torch.randint(256, (12_800, 3, 32, 32), dtype=torch.uint8)
    model = divlib.TreeNet(divlib.backbone("resnet20", 10), members=2)
    recipe = divlib.Recipe(epochs=1000, regularizer="sd", flip=True)
    labels = torch.arange(len(images)) % 10
    with suppress(_Done):
        divlib.fit(model, (images, labels), recipe, speed=divlib.Speed(device=device), progress=progress)


if __name__ == "__main__":
    trial(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
