"""Many runs on a cluster: one Slurm array, through submitit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from divlib.spec import Spec
from divlib.study.records import Store
from divlib.study.running.run import run
from divlib.text import coerce
from divlib.training import Speed
from divlib.training.speed import tune_process

FEWEST_MINUTES = 3  # Slurm may warn of the time limit a minute early, and a run that is still starting would die of it
REQUEUES = 1000  # how often a run may reach its time limit and go on


@dataclass
class Task:
    spec: Spec
    store: Store
    speed: Speed
    reevaluate: bool

    def __call__(self) -> str:
        tune_process()
        return run(self.spec, self.store, self.speed, reevaluate=self.reevaluate).content["status"]

    def checkpoint(self) -> Any:
        """submitit calls this on pre-emption and before a time limit, and requeues what it returns."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def submit(
    specs: Sequence[Spec],
    store: Store,
    speed: Speed,
    options: dict[str, str],
    jobs: int | None,
    minutes: float | None,
    reevaluate: bool,
) -> str:
    """Queue the runs and return the array's id. `options` are sbatch's; `minutes` is the limit of one attempt."""
    store.check_writable()
    try:
        import submitit
    except ImportError:
        raise ValueError("--slurm needs the submitit package: pip install submitit") from None
    if submitit.SlurmExecutor.affinity() < 0:
        raise ValueError("--slurm needs Slurm's sbatch and srun commands on the PATH")
    options = {name.replace("-", "_"): value for name, value in options.items()}
    limit = coerce("time", options.pop("time", 240 if minutes is None else round(minutes)), int)
    executor = submitit.SlurmExecutor(store.root / "slurm", max_num_timeout=REQUEUES)
    executor.update_parameters(
        job_name="divlib",
        time=max(limit, FEWEST_MINUTES),
        signal_delay_s=30,
        array_parallelism=jobs or 256,
        additional_parameters=options,
    )
    try:
        submitted = executor.submit_array([Task(spec, store, speed, reevaluate) for spec in specs])
    except submitit.core.utils.FailedJobError as error:
        raise ValueError(f"Slurm refused the job: {str(error).strip()}") from error
    return str(submitted[0].job_id).partition("_")[0]
