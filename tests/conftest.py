"""Fixtures for the whole suite: devices, and the third-party files beside the checkout."""

from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("lqar", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("lqar")

SHARED = Path(__file__).resolve().parents[2] / "shared"


def pytest_addoption(parser):
    parser.addoption("--cuda", action="store_true", help="run the CUDA tests; fail without a GPU")


def pytest_configure(config):
    if config.getoption("--cuda"):
        if not torch.cuda.is_available():
            raise pytest.UsageError("--cuda was given, but torch sees no CUDA device")
        config.option.markexpr = "cuda"


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip(f"third-party videos and reference outputs are not at {SHARED}")
    return SHARED
