"""`divlib reproduce --slurm`, against stand-ins for sbatch and srun."""

import os
import pickle
import subprocess
from pathlib import Path

import pytest

from divlib.study.records import Record

pytest.importorskip("submitit")

SETTINGS = {"regularizer": "none,sd", "members": 2, "epochs": 1, "shift": "none"}
TWO_RUNS = ["reproduce", "fig5", "--profile=smoke", "--device=cpu", *(f"--set={k}={v}" for k, v in SETTINGS.items())]
COMMANDS = {
    "sbatch": 'cp "$1" submitted.sh; echo Submitted batch job 41',
    "srun": 'until [ -f "$1" ] && [ -x "$1" ]; do shift; done; exec "$@"',  # it drops its own options
}


@pytest.fixture
def install(tmp_path, monkeypatch):
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def write(**commands):
        for name, body in commands.items():
            (folder / name).write_text(f"#!/bin/sh\n{body}\n")
            (folder / name).chmod(0o755)

    write(**COMMANDS)
    return write


def options():
    return {line[8:] for line in Path("submitted.sh").read_text().splitlines() if line.startswith("#SBATCH ")}


def test_the_array_has_the_users_options_and_its_tasks_make_the_records(cli, install):
    said = cli(*TWO_RUNS, "--jobs=1", "--slurm=partition=gpu", "--slurm=gpus-per-node=1", "--slurm=time=90")
    assert said.startswith("submitted 2 runs as Slurm job 41;")
    assert options() >= {"--array=0-1%1", "--partition=gpu", "--gpus-per-node=1", "--time=90", "--signal=USR2@30"}

    task = {"SLURM_JOB_ID": "42", "SLURM_ARRAY_JOB_ID": "41", "SLURM_ARRAY_TASK_ID": "1"}
    subprocess.run(["bash", "submitted.sh"], env=os.environ | task, check=True, capture_output=True)
    (record,) = map(Record.read, Path("runs/smoke").glob("*.json"))
    assert (record.content["status"], record.content["spec"]["regularizer"]) == ("finished", "sd")
    assert cli(*TWO_RUNS, "--slurm=partition=gpu").startswith("submitted 1 runs")


def test_a_short_limit_is_lengthened_and_a_task_requeues_itself(cli, install):
    cli(*TWO_RUNS, "--minutes=0.6", "--slurm=partition=cpu")
    assert "--time=3" in options()
    task = pickle.loads(Path("runs/slurm/41_0_submitted.pkl").read_bytes()).function
    assert task.checkpoint().function is task


def test_a_refusal_or_a_missing_slurm_is_one_line(cli, install, monkeypatch):
    install(sbatch="echo 'sbatch: error: invalid partition specified' >&2; exit 1")
    with pytest.raises(ValueError, match=r"^Slurm refused the job: sbatch: error: invalid partition specified$"):
        cli(*TWO_RUNS, "--slurm=partition=none")
    with pytest.raises(ValueError, match="time"):
        cli(*TWO_RUNS, "--slurm=time=soon")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ValueError, match="needs Slurm's sbatch and srun"):
        cli(*TWO_RUNS, "--slurm=partition=gpu")
