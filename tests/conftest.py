import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from hypothesis import settings

SHARED = Path(os.environ.get("DIVLIB_REFERENCES") or Path(__file__).resolve().parents[2] / "shared")

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


def pytest_configure(config):
    """Keep every test, and every process that one starts, on one thread and away from the user's data and caches."""
    folder = tempfile.TemporaryDirectory(prefix="divlib-data-")
    config.add_cleanup(folder.cleanup)
    os.environ.update(DIVLIB_DATA=folder.name, OMP_NUM_THREADS="1", ORT_DISABLE_TELEMETRY="1")
    os.environ["TORCH_HOME"] = str(Path(folder.name, "torch"))
    os.environ["PYTHONWARNINGS"] = "ignore::FutureWarning,ignore::DeprecationWarning"  # nbval compares standard error


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Run `divlib` in this process and an empty folder; return what it printed, or raise its one-line error."""
    from divlib.cli import app

    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        capsys.readouterr()
        assert not app([str(argument) for argument in arguments], standalone_mode=False)
        return capsys.readouterr().out

    return call


@pytest.fixture
def spawn(tmp_path):
    """Start `divlib` as a process group of its own, which ends with the test."""
    started = []

    def start(*arguments):
        command = [sys.executable, "-m", "divlib", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, cwd=tmp_path, start_new_session=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


@pytest.fixture(scope="session")
def reference():
    if not (SHARED / "reference").is_dir():
        pytest.skip("the outside references are not in DIVLIB_REFERENCES")
    return SHARED / "reference"


@pytest.fixture(scope="session")
def real_data(tmp_path_factory):
    """A folder of the real data sets in their publishers' layouts, to point DIVLIB_DATA at."""
    if not (SHARED / "data").is_dir():
        pytest.skip("the real data sets are not in DIVLIB_REFERENCES")
    folder = tmp_path_factory.mktemp("real")
    subprocess.run([sys.executable, SHARED / "data/unpack.py", folder], check=True, capture_output=True)
    return folder


@pytest.fixture(scope="session")
def cifar10(real_data):
    from divlib.datasets import load_dataset

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DIVLIB_DATA", str(real_data))
        return load_dataset("cifar10")


@pytest.fixture(scope="session")
def reference_resnet(reference):
    """Idelbayev's trained CIFAR-10 ResNet-20 in our own class, in eval mode. It takes floats in 0..1."""
    from safetensors.torch import load_file

    from divlib.models import backbone

    weights = {}
    for key, value in load_file(reference / "resnet20-cifar10.safetensors").items():
        weights[key.removeprefix("module.").replace("layer", "stage")] = value
    network = backbone("resnet20", classes=10)
    network.load_state_dict(weights)
    return network.eval()


@pytest.fixture(scope="session")
def digits():
    from divlib.datasets import load_dataset

    return load_dataset("digits")
