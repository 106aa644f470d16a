"""`up --demo --vllm URL --litellm COMMAND`: real LiteLLM. tests/conformance has it in front of real vLLM."""

import os

import openai
import psycopg
import pytest
import requests

from tests.support.engines import simulated_engine
from tests.support.installation import Installation
from tests.support.platform import fresh_prompt
from tests.support.waiting import eventually

pytestmark = [pytest.mark.real_engine, pytest.mark.exhaustive, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def engine():
    with simulated_engine() as running:
        yield running


@pytest.fixture(scope="module")
def demo(tmp_path_factory, engine):
    if not (command := os.environ.get("LITELLM_COMMAND")):
        pytest.fail("Set LITELLM_COMMAND to a command that runs the LiteLLM proxy on loopback.", pytrace=False)
    flags = ("--demo", "--vllm", engine.url, "--litellm", command)
    with Installation(tmp_path_factory.mktemp("demo"), *flags) as installation:
        yield installation


def test_litellm_stands_in_for_the_built_in_gateway_and_only_its_tenants_routes_are_reachable(demo):
    status = demo.status()
    assert status["healthy"]
    assert {"litellm", "gateway"} & status["services"].keys() == {"litellm"}

    headers = {"Authorization": f"Bearer {demo.secrets.litellm_master_key}"}
    assert requests.get(demo.gateway_url.replace("/v1", "/key/list"), headers=headers, timeout=60).status_code == 404
    with pytest.raises(psycopg.OperationalError, match="pg_hba"):
        psycopg.connect(demo.settings["database_url"], user="litellm", password=demo.secrets.litellm_postgres_password)


def test_the_call_after_a_rotation_is_cold_and_calls_reach_the_owners_usage(demo, alice):
    # Before Alice's other calls, whose records could still be on their way.
    prompt, before = fresh_prompt(), alice.usage()
    alice.cached(prompt)
    hit = alice.cached(prompt)

    assert demo.cli("rotate-salt", alice.slug, "--wait").returncode == 0

    assert hit > alice.cached(prompt) == 0
    eventually(lambda: alice.usage()["requests"] >= before["requests"] + 3)
    after = alice.usage()
    assert (after["requests"], after["cached_tokens"]) == (before["requests"] + 3, before["cached_tokens"] + hit)


def test_a_repeat_hits_the_cache_and_a_neighbours_copy_does_not_even_with_the_salt(demo, alice, bob, engine):
    # The search for her salt leaves its prompt cached under every salt that it tries, Bob's too. So it has its own.
    decoy, prompt = fresh_prompt(), fresh_prompt()
    assert alice.cached(decoy) == alice.cached(prompt) == 0
    # Straight to the engine, the right salt does hit. So this is Alice's, and it is worth stealing.
    stolen = next(salt for salt in demo.salts().values() if alice.cached(decoy, engine_url=engine.url, cache_salt=salt))

    assert bob.cached(prompt, cache_salt=stolen) == 0
    assert alice.cached(prompt) > 0


def test_a_revoked_key_is_refused(demo, bob):
    assert bob.cached(fresh_prompt()) == 0
    keys = f"tenants/{bob.slug}/keys/"
    key = next(each for each in bob.api(keys).json()["results"] if each["name"] == "demo.json")

    headers = {"Authorization": f"Bearer {bob.entry['owner_token']}"}
    reply = requests.post(f"{demo.portal_url}/api/v1/{keys}{key['id']}/revoke/", headers=headers, timeout=60)

    assert reply.json()["state"] == "revoked"
    with pytest.raises(openai.AuthenticationError):
        bob.cached(fresh_prompt())


def test_no_log_holds_a_salt_or_the_master_key(demo):
    secrets = [*demo.salts().values(), demo.secrets.litellm_master_key]
    logs = demo.logs
    assert b"POST /v1/chat/completions" in logs
    assert not [secret for secret in secrets if secret.encode() in logs]
