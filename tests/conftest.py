import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

SHARED = Path(__file__).resolve().parents[2] / "shared"

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(scope="session", autouse=True)
def data_folder(tmp_path_factory):
    """Keep every test away from the user's own data and caches."""
    os.environ["DIVLIB_DATA"] = str(folder := tmp_path_factory.mktemp("data"))
    return folder


@pytest.fixture(scope="session")
def reference():
    if not (SHARED / "reference").is_dir():
        pytest.skip("the outside references are not in ../shared")
    return SHARED / "reference"


@pytest.fixture(scope="session")
def real_data(tmp_path_factory):
    """A folder of the real data sets in their publishers' layouts, to point DIVLIB_DATA at."""
    if not (SHARED / "data").is_dir():
        pytest.skip("the real data sets are not in ../shared")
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
