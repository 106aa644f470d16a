"""`up --demo --vllm URL`, in front of real vLLM."""

import pytest
import requests

from tests.support.crawl import demo_session
from tests.support.installation import Installation
from tests.support.platform import fresh_prompt
from tests.support.taps import drop_salt, tapped
from tests.support.waiting import eventually

pytestmark = [pytest.mark.real_engine, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def tap(real_vllm):
    with tapped(real_vllm.url) as tap:
        yield tap


@pytest.fixture(scope="module")
def demo(tmp_path_factory, tap):
    with Installation(tmp_path_factory.mktemp("demo"), "--demo", "--vllm", tap.url) as installation:
        yield installation


def test_a_repeat_hits_the_cache_and_a_neighbours_copy_does_not_even_with_the_salt(demo, alice, bob, real_vllm):
    prompt, decoy = fresh_prompt(), fresh_prompt()
    assert alice.cached(prompt) == alice.cached(decoy) == 0
    # Straight to the engine, the right salt does hit. The search stores its prompt under Bob's too, hence the decoy.
    stolen = next(
        salt for salt in demo.salts().values() if alice.cached(decoy, engine_url=real_vllm.url, cache_salt=salt)
    )

    assert bob.cached(prompt, cache_salt=stolen) == 0
    assert alice.cached(prompt) > 0


def test_the_call_after_a_rotation_is_cold_and_calls_are_metered(demo, bob):
    prompt, before = fresh_prompt(), bob.usage()
    bob.cached(prompt)
    hit = bob.cached(prompt)

    assert demo.cli("rotate-salt", bob.slug, "--wait").returncode == 0

    assert hit > bob.cached(prompt) == 0
    eventually(lambda: bob.usage()["requests"] >= before["requests"] + 3)
    assert bob.usage()["cached_tokens"] == before["cached_tokens"] + hit


def test_the_banner_says_which_engine_is_real(demo):
    assert "The shared pool is your vLLM." in demo_session(demo.portal_url, "owner").get(demo.portal_url).text


def test_the_sound_pool_passed_and_fails_once_the_salt_is_dropped_on_the_way(demo, tap, alice):
    """It comes last, since the fail suspends tenants."""

    def api(path):
        headers = {"Authorization": f"Bearer {demo.demo['tokens']['auditor']}"}
        return requests.get(f"{demo.portal_url}/api/v1/{path}", headers=headers, timeout=60).json()

    # An earlier test's rotation may still be in its check.
    eventually(lambda: all(job["state"] == "done" for job in api("jobs/")["results"]), 300)
    assert {run["verdict"] for run in api("proofs/shared/runs/")["results"]} == {"pass"}

    tap.meddle = drop_salt
    # A rotation ends in the short run, which is all that this needs.
    assert demo.cli("rotate-salt", alice.slug).returncode == 0

    eventually(lambda: api("pools/shared/")["endpoints"][0]["state"] == "failed", 300)
    (fault,) = [each for each in api("proofs/shared/faults/")["results"] if not each["cleared_at"]]
    assert (fault["part"], fault["endpoint"]) == ("engine", tap.url)
    eventually(lambda: api(f"tenants/{alice.slug}/")["state"] == "suspended", 300)
