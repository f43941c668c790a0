"""How a sweep's worker, or a command, ends when the machine fails it."""

import pytest
import torch

from divlib import Speed
from divlib.study.papers.selection import Selection
from divlib.study.records import Store
from divlib.study.running import sweep
from divlib.training.speed import NotCaptured


def test_a_run_whose_capture_fails_goes_on_without_a_graph_and_its_record_says_so(tmp_path):
    settings = {"regularizer": "none", "members": 2, "epochs": 1, "shift": "none"}
    (spec,), store = Selection.of("smoke", settings).specs(["fig5"]), Store("smoke", tmp_path)
    with pytest.warns(NotCaptured, match="not on a CUDA device"):
        assert sweep.sweep([spec], store, ["cpu"], Speed(graph=True)).endings == {spec.id: "finished"}
    assert store.get(spec).content["environment"]["speed"]["graph"] is False


def raising(error):
    def fail():
        raise error

    return fail


@pytest.mark.parametrize(
    ("fail", "start"),
    [
        (lambda: bytearray(2**60), "a run ran out of memory: use fewer --jobs"),
        (lambda: torch.empty(2**60, dtype=torch.uint8), "a run ran out of memory"),
        (raising(torch.OutOfMemoryError("CUDA out of memory.\nSee the manual")), "a run ran out of memory"),
        (raising(RuntimeError("CUDA error: misaligned address\nFor debugging")), "RuntimeError: CUDA error: mis"),
    ],
)
def test_a_failure_is_one_plain_line(fail, start, monkeypatch):
    monkeypatch.setattr(sweep, "tune_process", lambda: None)
    with pytest.raises(ValueError, match=f"^{start}[^\n]*$"):
        sweep._work(lambda progress: fail(), None, 0, None)


@pytest.mark.parametrize("fail", [lambda: bytearray(2**60), lambda: torch.empty(2**60, dtype=torch.uint8)])
def test_a_command_that_runs_out_of_memory_says_so(fail, cli, monkeypatch):
    monkeypatch.setattr("divlib.training.checks.check_memory", lambda *arguments: fail())
    with pytest.raises(ValueError, match=r"^memory ran out"):
        cli("train", "digits", "--out", "run")
