import random

import pytest

from tenancy_probe.preflight import inspect_engine
from tests.support.engines import simulated_engine


@pytest.fixture(scope="package")
def simulated():
    with simulated_engine("--delay-per-token-ms=0", "--max-model-len=2048") as engine:
        yield engine


@pytest.fixture(
    scope="package",
    params=["simulated", pytest.param("real_vllm", marks=[pytest.mark.real_engine, pytest.mark.exhaustive])],
)
def engine(request):
    """Each engine in turn. What a test on this fixture shows is the contract between the two."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="package")
def block_size(engine):
    return inspect_engine(engine.url, None).block_size


@pytest.fixture
def seeded():
    """The checks shuffle their requests with the standard generator."""
    state = random.getstate()
    random.seed(7)
    yield
    random.setstate(state)
