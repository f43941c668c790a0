"""`divlib reproduce`."""

import multiprocessing
import os
import re
import signal
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch

import divlib
from divlib import Speed
from divlib.spec import Spec
from divlib.study.papers.selection import Selection
from divlib.study.records import TABLES, Record, Store
from divlib.study.running import estimate
from divlib.study.running.run import run
from divlib.study.running.sweep import sweep

SETTINGS = {"regularizer": "none,sd", "members": 2, "epochs": 1, "shift": "none"}
TWO_RUNS = [
    "reproduce",
    "fig5",
    "--profile",
    "smoke",
    "--device",
    "cpu",
    *(f"--set={k}={v}" for k, v in SETTINGS.items()),
]
CPU = Speed(device="cpu")


def results(folder):
    return {p.name: [Record.read(p).content[table] for table in TABLES] for p in Path(folder).glob("smoke/*.json")}


def test_a_sweep_makes_what_the_dry_run_lists_and_merges_by_copying(cli):
    listed = cli(*TWO_RUNS, "--dry-run").splitlines()
    assert re.fullmatch(r"2 missing, about \d+ min", listed[-1]) and not Path("runs").exists()
    assert cli(*TWO_RUNS, "--jobs", 2) == "2 finished, 0 missing\n"
    assert results("runs").keys() == {f"{line.split()[0]}.json" for line in listed[:-1]}

    Path("elsewhere/smoke").mkdir(parents=True)
    first = next(Path("runs").glob("smoke/*.json"))
    Path("elsewhere/smoke", first.name).write_bytes(first.read_bytes())
    assert cli(*TWO_RUNS, "--records", "elsewhere", "--jobs", 1) == "1 finished, 0 missing\n"
    assert results("elsewhere") == results("runs")
    assert cli(*TWO_RUNS, "--reevaluate") == "2 finished, 0 missing\n"
    assert cli(*TWO_RUNS, "--dry-run") == "0 missing\n"


def test_the_estimate_does_not_depend_on_which_run_comes_first(monkeypatch):
    paces = {"resnet8": 1e-3, "convnet": 1.0}
    monkeypatch.setattr(estimate, "_seconds_per_image", lambda spec, speed: paces[spec.backbone])
    common = [Spec(backbone="resnet8").replace(seed=seed) for seed in range(3)]
    rare = Spec(dataset="mnist", backbone="convnet", architecture="deep")
    assert estimate.seconds([rare, *common], CPU) == pytest.approx(estimate.seconds([*common, rare], CPU))


def test_a_sweep_goes_on_after_a_diverged_run(cli):
    assert cli(*TWO_RUNS, "--set", "lambda_sd=1e40", "--jobs", 1) == "1 finished, 1 diverged, 0 missing\n"


def test_a_run_that_is_stopped_and_then_killed_ends_as_an_undisturbed_one(tmp_path):
    (spec,) = Selection.of("smoke", SETTINGS | {"regularizer": "sd", "epochs": 12}).specs(["fig5"])
    store, killed = Store("smoke", tmp_path / "disturbed"), []

    def stop(stage, done, total):
        if done == 30:
            raise KeyboardInterrupt

    def kill(workers, outcome):
        if workers and not killed and workers[0].status.stage == b"training":
            killed.append(workers[0].status.done)
            (process,) = multiprocessing.active_children()
            os.kill(process.pid, signal.SIGKILL)

    with pytest.raises(KeyboardInterrupt):
        run(spec, store, CPU, progress=stop)
    assert sweep([spec], store, ["cpu"], CPU, watch=kill).endings == {spec.id: "finished"}
    assert killed[0] > 30
    run(spec, Store("smoke", tmp_path / "calm"), CPU)
    assert results(tmp_path / "disturbed") == results(tmp_path / "calm")


def test_subnormal_floats_count_as_zero_during_a_run_and_not_after_it(tmp_path):
    spec, *_ = Selection.of("smoke", SETTINGS).specs(["fig5"])
    small, seen = torch.tensor(torch.finfo().tiny), set()
    run(spec, Store("smoke", tmp_path), CPU, progress=lambda *_: seen.add(float(small / 2)))
    assert seen == {0}
    assert float(small / 2) == 2**-127


def test_minutes_stops_cleanly_with_a_checkpoint(cli):
    assert cli(*TWO_RUNS, "--set", "epochs=100000", "--jobs", 1, "--minutes", 0.02) == "1 stopped, 2 missing\n"
    assert len(list(Path("runs/smoke").glob("*.checkpoint"))) == 1


@pytest.mark.parametrize(("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)])
def test_a_worker_stops_with_a_checkpoint_on_ctrl_c_and_when_its_sweep_is_gone(send, number, spawn, tmp_path):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job's children ignore Ctrl-C
    process = spawn(*TWO_RUNS, "--set", "epochs=100000", "--jobs", 1)
    signal.signal(signal.SIGINT, before)
    while process.poll() is None and not list(tmp_path.glob("runs/smoke/*.lock")):
        time.sleep(0.1)
    send(process.pid, number)
    _, errors = process.communicate(timeout=60)  # the worker holds these pipes too
    assert "Traceback" not in errors
    assert len(list(tmp_path.glob("runs/smoke/*.checkpoint"))) == 1


def test_the_estimate_counts_every_member_and_a_shared_trunk_once():
    one, three, tree = (
        estimate._flops_per_image(Spec(backbone="resnet8", architecture=architecture, members=members))
        for architecture, members in (("deep", 1), ("deep", 3), ("tree", 3))
    )
    assert three == 3 * one and one < tree < three


def test_two_sweeps_on_one_folder_make_each_run_once(spawn, tmp_path):
    sweeps, seen = [spawn(*TWO_RUNS, "--set", "epochs=8", "--jobs", 1) for _ in range(2)], set()
    while any(process.poll() is None for process in sweeps):
        seen |= {(path.name, path.stat().st_mtime_ns) for path in tmp_path.glob("runs/smoke/*.json")}
        time.sleep(0.01)
    assert [process.returncode for process in sweeps] == [0, 0]
    assert len(seen) == len(results(tmp_path / "runs")) == 2


def test_bad_input_is_one_line_without_a_traceback(spawn):
    process = spawn("reproduce", "tabel1", "--profile", "cpu")
    (line,) = process.communicate()[1].splitlines()
    assert process.returncode == 1 and "did you mean 'table1'" in line


def test_no_minutes_start_no_run(cli):
    assert cli(*TWO_RUNS, "--minutes", 0) == "2 missing\n"


def test_a_run_on_images_that_have_changed_is_made_again_and_the_old_one_is_kept(cli, digits, tmp_path):
    def write(count):
        np.savez("mine.npz", images=digits.train.images[:count], labels=digits.train.labels[:count])

    write(200)
    settings = SETTINGS | {"regularizer": "none", "dataset": "./mine.npz", "seed": 0}
    (spec,) = Selection.of("cpu", settings).specs(["fig5"])
    command = ["reproduce", "fig5", "--profile", "cpu", "--jobs", 1, *(f"--set={k}={v}" for k, v in settings.items())]
    first = run(spec, Store("cpu", tmp_path / "runs"), CPU)
    assert cli(*command) == "0 missing\n"
    write(400)
    with pytest.raises(ValueError, match=r"\(train, test\) have changed"):
        run(spec, Store("cpu", tmp_path / "runs"), CPU, reevaluate=True)
    assert cli(*command) == "1 finished, 0 missing\n"
    (aside,) = Path("runs").glob("before-*")
    assert Record.read(aside / f"cpu/{spec.id}.json") == first and divlib.load_trained(spec.id, aside).members == 2
    Path("mine.npz").unlink()
    assert Store("cpu", tmp_path / "runs").get(spec).content["data"]["train"]["size"] == 320


@pytest.mark.skipif(not Path("/proc/self/cmdline").exists(), reason="there is no /proc")
def test_a_worker_is_no_fork_of_the_caller(tmp_path):
    """A fork hangs if the caller has used PyTorch's threads, and cannot use CUDA if the caller has."""
    (spec,) = Selection.of("smoke", SETTINGS | {"regularizer": "none", "epochs": 5}).specs(["fig5"])
    commands = set()

    def look(workers, outcome):
        with suppress(FileNotFoundError):
            for child in multiprocessing.active_children():
                commands.add(Path(f"/proc/{child.pid}/cmdline").read_bytes())

    sweep([spec], Store("smoke", tmp_path), ["cpu"], CPU, watch=look)
    assert any(b"forkserver" in command for command in commands)
