"""That the benchmark compares like with like, and reports what it found."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from benchmarks import __main__ as main
from benchmarks import timing, wide
from benchmarks.timing import Bench, Contender

OURS = [model for model in wide.MODELS if "/" not in model.backbone and model.side == 32]


@pytest.mark.parametrize("model", OURS, ids=str)
def test_the_plain_twin_has_the_same_filters_and_outputs_of_the_same_shape(model):
    def filters(network):
        return [(x.weight.shape, x.stride, x.padding) for x in network.modules() if isinstance(x, torch.nn.Conv2d)]

    ours, theirs, images = model.ours(), model.theirs(), torch.zeros(3, 3, 32, 32)
    assert filters(ours) == filters(theirs) and ours(images).shape == theirs(images).shape


def test_the_ratios_are_against_the_fastest_peer_of_each_precision_and_a_failing_peer_drops_out(monkeypatch, capsys):
    def taking(*seconds):
        return Contender(lambda: iter(seconds).__next__)

    monkeypatch.setattr(timing, "worker", lambda threads, tuned: ThreadPoolExecutor(1))
    contenders = {
        "divlib": taking(0.001, 0.004, 0.002),
        "divlib, compiled": taking(0.001, 0.001, 0.001),
        "slow": taking(0.009, 0.009, 0.009),
        "quick": taking(0.005, 0.005, 0.005),
        "quick, bfloat16": taking(0.001, 0.001, 0.001),
        "broken": Contender(lambda: 1 / 0),
    }
    main.rates(Bench(threads=1, rounds=3), "A job", contenders)
    table, progress = capsys.readouterr()
    assert "| divlib | 500 (250 to 1,000) |" in table and "broken" not in table and "broken failed" in progress
    assert "float32 peer** | **2.50** |" in table and "bfloat16 peer** | **0.50** |" in table
