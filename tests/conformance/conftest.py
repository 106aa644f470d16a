"""Each test here runs against both gateways. Those under litellm/ are about LiteLLM alone, on the same process."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.conformance import litellm_config
from tests.conformance.litellm_rig import LiteLLMRig
from tests.gateway.conftest import gateway, pool, shared_rig, tenant, upstream
from tests.gateway.upstream import recording_upstream
from tests.support.servers import own_postgres, own_redis

__all__ = ["gateway", "pool", "shared_rig", "tenant", "upstream"]


@pytest.fixture(scope="package")
def shared_litellm_rig(tmp_path_factory, vault):
    folder = tmp_path_factory.mktemp("litellm")
    with ExitStack() as stack:
        servers = SimpleNamespace(
            **{name: stack.enter_context(recording_upstream()) for name in litellm_config.SERVERS}
        )
        postgres = stack.enter_context(own_postgres(folder))
        rig = stack.enter_context(LiteLLMRig(folder, stack.enter_context(own_redis(folder)), vault))
        rig.servers, rig.database_url = servers, postgres.url
        stack.enter_context(rig.serving(litellm_config.write(folder, servers), postgres.url))
        yield rig


@pytest.fixture(params=["builtin", pytest.param("litellm", marks=pytest.mark.real_engine)])
def rig(request):
    rig = request.getfixturevalue("shared_rig" if request.param == "builtin" else "shared_litellm_rig")
    rig.clear()
    return rig
