"""The leak and its cure, with the same two teams and keys, on real LiteLLM in front of real vLLM."""

import secrets

import pytest

from tenancy_gateway import routes
from tenancy_gateway.snapshot import KeyConfig, key_digest
from tests.gateway.rig import local_session
from tests.support.litellm import litellm_proxy

pytestmark = pytest.mark.real_engine


def cache_hits(url, model, keys):
    """Each key in turn sends the same new prompt."""
    prompt = f"{secrets.token_hex(8)} " + "The quick brown fox jumps over the lazy dog. " * 28
    body = {"model": model, "messages": [{"role": "user", "content": prompt}], "max_tokens": 1}
    with local_session() as session:
        replies = [
            session.post(url + routes.CHAT, json=body, headers={"Authorization": f"Bearer {key}"}, timeout=120)
            for key in keys
        ]
    return [reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"] > 0 for reply in replies]


def test_team_b_hits_team_as_cache_without_the_plugin_and_not_with_it(rig, gateway, real_vllm, tmp_path):
    model, pool = real_vllm.model, rig.add_pool(real_vllm.url)
    teams = [gateway.manage("POST", "/team/new", json={"models": [model]}).json()["team_id"] for _ in "ab"]
    a, b = (rig.add_unadopted_key(team_id=team) for team in teams)
    deployment = {"model": f"hosted_vllm/{model}", "api_base": f"{real_vllm.url}/v1"}
    config = {"model_list": [{"model_name": model, "litellm_params": deployment}]}

    with litellm_proxy(tmp_path, config, database_url=rig.database_url) as stock:
        assert cache_hits(stock.url, model, [a, a, b]) == [False, True, True]

    for key in (a, b):
        rig.keys[key_digest(key)] = KeyConfig(secrets.token_hex(4), rig.add_tenant(pool, model=model).slug)
    rig.apply()
    assert cache_hits(gateway.url, model, [a, a, b]) == [False, True, False]
