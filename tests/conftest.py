import math
import os
from pathlib import Path

import pytest
import torch


def pytest_addoption(parser):
    parser.addoption(
        "--device", default="cpu", help="the device that the model contract runs on, such as cuda"
    )


@pytest.fixture(scope="session", autouse=True)
def run_model_calls_eagerly():
    """A model call is the reference for the compiled paths, whatever the kernel cache holds."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("torchbgs.models.base.BackgroundModel.use_kernels", False)
        yield


@pytest.fixture(scope="session")
def device(request):
    return torch.device(request.config.getoption("--device"))


@pytest.fixture(scope="session")
def data():
    """The directory of real, labelled video."""
    if not os.environ.get("TORCHBGS_DATA"):
        pytest.skip("TORCHBGS_DATA is not set")
    return Path(os.environ["TORCHBGS_DATA"])


@pytest.fixture(autouse=True)
def disable_background_builds(monkeypatch):
    """Only `compile=True` builds a kernel, so that no worker process competes with the tests."""
    monkeypatch.setattr("torchbgs.models.base.BackgroundModel.compile_after", math.inf)
