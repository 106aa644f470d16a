import pytest

from tests.gateway.upstream import answer


@pytest.fixture
def rig(shared_litellm_rig):
    shared_litellm_rig.clear()
    for server in vars(shared_litellm_rig.servers).values():
        server.received.clear()
        server.respond = answer
    return shared_litellm_rig


@pytest.fixture
def upstream(rig):
    """The engine that LiteLLM also has deployments of its own for."""
    return rig.servers.engine


@pytest.fixture
def provider(rig):
    return rig.servers.provider
