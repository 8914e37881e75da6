"""The fixtures and settings of every test. ``conftest.py`` loads them."""

import os
from contextlib import nullcontext
from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from tests.pretend_gpu import pretend_gpu
from tests.support import seed
from tgl_lightgcn.datasets import Synthetic

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("sparse") and not find_spec("torch_sparse"):
        pytest.skip("needs torch-sparse")


@pytest.fixture(autouse=True)
def gpu(request):
    """A test marked ``gpu`` runs on a real one if there is one, and else on the pretend one.

    The value is the pretend GPU's state, or None.
    """
    pretends = request.node.get_closest_marker("gpu") and not torch.cuda.is_available()
    with pretend_gpu() if pretends else nullcontext() as state:
        yield state


@pytest.fixture(autouse=True)
def seeded():
    seed(0)


@pytest.fixture
def threads():
    """Sets torch's thread count for one test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def original_data():
    return Synthetic(240, 180, 3600)[0]


@pytest.fixture
def data(original_data):
    return deepcopy(original_data)


@pytest.fixture
def real_data():
    """The folder that holds gowalla/, yelp2018/, amazon-book/ and ml-latest-small/."""
    if not os.environ.get("TGL_LIGHTGCN_DATA"):
        pytest.skip("set TGL_LIGHTGCN_DATA to the real data sets' folder")
    return Path(os.environ["TGL_LIGHTGCN_DATA"])
