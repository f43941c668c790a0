"""The commands for a GPU host: the bundle, its joining, and `benchmarks.gpu`."""

import os
import random
import shutil
import subprocess
import sys
import tarfile
import time
from importlib import metadata
from pathlib import Path

import pytest
import torch

from benchmarks import bundle, checks, gpu, sharing
from benchmarks.steps import Steps
from divlib.study.running import environment


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    names = {"DIVLIB_COMMIT", *(f"DIVLIB_{path.upper()}" for path in checks.PATHS)}
    monkeypatch.setattr(os, "environ", {name: value for name, value in os.environ.items() if name not in names})


def switches():
    return {path: os.environ[name] for path in checks.PATHS if (name := f"DIVLIB_{path.upper()}") in os.environ}


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Calls `benchmarks.gpu` where the commands for which `fails` holds fail; returns the commands, with switches."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(environment, "commit", lambda: "a" * 40)

    def call(fails=lambda command: False, **options):
        seen = []

        def run(self, commands, seconds, meanwhile=None):
            seen.extend((" ".join(command), switches()) for command in commands)
            return [not fails(" ".join(command)) for command in commands]

        monkeypatch.setattr(Steps, "run", run)
        gpu.main(out=tmp_path / "out", records=tmp_path / "runs", **options)
        return seen

    return call


@pytest.mark.parametrize(
    ("fails", "expected"),
    [
        (lambda command: False, {"streams": "1"}),
        (lambda command: "TestBatched" in command, {"streams": "1", "batched": "0"}),
        (lambda command: "TestBf16" in command or "TestStreams" in command, {"streams": "0", "bf16": "0"}),
        (lambda command: "TestTogether" in command and "batched" not in switches(), {"streams": "0", "batched": "0"}),
    ],
)
def test_a_failed_fast_path_is_off_in_the_runs_of_this_call_and_the_next(fails, expected, host):
    command, found = host(fails, experiments=["table1"], settings=["seed=0,1"])[-1]
    assert command.startswith("divlib reproduce table1 --profile gpu") and command.endswith("--set=seed=0,1")
    assert found == expected
    for path in found:
        del os.environ[f"DIVLIB_{path.upper()}"]
    assert [found for _, found in host()] == [expected]


def test_a_failed_benchmark_is_not_repeated(host):
    calls = [host(lambda command: command.startswith("benchmarks")) for _ in range(2)]
    assert [sum(command.startswith("benchmarks --") for command, _ in seen) for seen in calls] == [1, 0]


@pytest.mark.parametrize(
    ("alone", "together", "jobs"), [(100, [40, 40, 40, 40], 4), (100, [26, 26, 26, 26], 1), (100, [90, 90], 1)]
)
def test_runs_share_a_gpu_only_if_all_worked_and_finish_sooner(alone, together, jobs, monkeypatch, tmp_path):
    def run(self, commands, seconds):
        folder = Path(commands[0][2])
        (folder / "pace-1-0").write_text(str(alone))
        for number, pace in enumerate(together):
            (folder / f"pace-4-{number}").write_text(str(pace))

    monkeypatch.setattr(Steps, "run", run)
    monkeypatch.setattr("divlib.study.running.sweep.cores", lambda: 16)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert sharing.quickest_jobs(Steps(tmp_path / "log", 0), "cuda") == jobs


def test_the_checks_are_remembered_from_one_profile_to_the_next(host):
    assert "--profile protocol" in host(profile="protocol", experiments=["rates"])[-1][0]
    ((command, _),) = host(profile="overnight")
    assert "--profile overnight" in command and "--jobs=1" in command


@pytest.mark.parametrize("test", ["TestPlain", "TestTogether"])
def test_a_failure_of_the_plain_path_stops_every_call(test, host):
    for _ in range(2):
        with pytest.raises(ValueError, match="the plain path failed"):
            host(lambda command: test in command)


def test_tests_that_ran_out_of_time_switch_nothing_off(host):
    with pytest.raises(ValueError, match="the time ended"):
        host(lambda command: "TestGraph" in command, minutes=0)
    assert host()[-1][1] == {"streams": "1"}


def test_a_bad_request_or_uncommitted_code_is_refused_before_any_step(host, monkeypatch, tmp_path):
    with pytest.raises(ValueError, match="did you mean 'table1'"):
        host(experiments=["tabel1"])
    for commit, message in ((None, "no commit names this code"), ("a" * 40 + "+changes", "committed code")):
        monkeypatch.setattr(environment, "commit", lambda commit=commit: commit)
        with pytest.raises(ValueError, match=message):
            host()
    assert list(tmp_path.iterdir()) == []


def test_a_step_is_stopped_at_the_deadline_and_what_it_finished_is_packed_by_then(tmp_path):
    (folder := tmp_path / "gpu").mkdir()
    for name in ("done.safetensors", "scoring.safetensors"):
        (folder / name).write_text("weights")
    steps, packer = Steps(tmp_path / "log", time.monotonic() + 60), gpu.Packer(folder, tmp_path, 1)

    def meanwhile():
        packer.update()
        if packer.packed:
            steps.deadline = 0

    code = f"import pathlib, time; print('begun'); pathlib.Path({str(folder / 'done.json')!r}).touch(); time.sleep(99)"
    assert steps.run([("timeit", "-n1", code)], 60, meanwhile) == [False]
    assert (tmp_path / "log").read_text().splitlines()[1:3] == ["begun", "out of time"]
    for name, packed in {"records": "gpu/done.json", "weights": "gpu/done.safetensors"}.items():
        with tarfile.open(tmp_path / f"{name}.tar") as archive:
            assert archive.getnames() == [packed]


def test_the_missing_wheels_include_what_they_need_unless_the_host_has_it():
    expected = [f"{name}=={metadata.version(name)}" for name in ("markdown-it-py", "mdurl", "rich")]
    assert bundle.missing(["torch", "Rich"], ["torch", "Pygments"]) == expected
    assert "msgspec" in bundle._needs() and "jupyter-book" not in bundle._needs()


def test_a_bundle_travels_in_parts_and_names_its_commit(tmp_path, monkeypatch):
    checkout, parts, folder = tmp_path / "checkout", tmp_path / "parts", tmp_path / "the host's"
    (checkout / "benchmarks").mkdir(parents=True)
    (checkout / "benchmarks/__init__.py").touch()
    (checkout / "benchmarks/gpu.py").write_text("import os, sys; print(os.environ['DIVLIB_DATA'], *sys.argv[1:])")
    (checkout / "pyproject.toml").write_text("[project]\ndependencies = ['torch>=2']")
    (tmp_path / "has").write_text("Package Version\n------- ---\ntorch 2.11\npytest==9\nhypothesis\ntorchensemble\n")
    (tmp_path / "set").mkdir()
    (tmp_path / "set/images").write_bytes(images := random.Random(0).randbytes(5000))
    monkeypatch.setattr(bundle, "ROOT", checkout)
    for step in (["init"], ["add", "."], ["-c", "user.name=a", "-c", "user.email=a@example.org", "commit", "-m", "a"]):
        bundle._output("git", *step)
    bundle.main(parts, [tmp_path / "set"], megabytes=2**-8, has=tmp_path / "has")
    assert (parts / "part-1").stat().st_size == 4096 and not (parts / "part-3").exists()

    def join():
        return subprocess.run([sys.executable, parts / "join.py", folder], capture_output=True, text=True).stderr

    shutil.move(parts / "part-2", tmp_path)
    assert join() == "join: still to come: part-2\n"
    (parts / "part-1").rename(parts / "part-2")
    assert "part-2 is damaged" in join()
    (tmp_path / "part-2").replace(parts / "part-2")
    assert join() == "" and (folder / "datasets/set/images").read_bytes() == images
    assert subprocess.check_output([folder / "gpu", "claims"], env={}, text=True) == f"{folder}/datasets claims\n"

    monkeypatch.setattr(environment, "PACKAGE", folder / "divlib")
    assert environment.commit() == bundle._output("git", "rev-parse", "HEAD")
    os.environ["DIVLIB_COMMIT"] = "b" * 40
    assert environment.commit() == "b" * 40
    (checkout / "pyproject.toml").write_text("")
    with pytest.raises(ValueError, match="the checkout has changes"):
        bundle.main(tmp_path / "again")
