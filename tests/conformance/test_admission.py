"""What a gateway does about its endpoints by itself, with no portal running."""

import secrets
from contextlib import ExitStack

import msgspec
import pytest

from tenancy_gateway import routes
from tenancy_gateway.channel import Fail, Names
from tenancy_gateway.engine_check import settings_of
from tenancy_gateway.snapshot import EndpointConfig, EndpointState, Probe
from tests.gateway.rig import MODEL, error_code, local_session
from tests.support.engines import real_engine, simulated_engine
from tests.support.platform import fresh_prompt
from tests.support.servers import free_port
from tests.support.taps import drop_salt, tapped
from tests.support.waiting import eventually


def engine(*flags, port=None):
    return simulated_engine("--delay-per-token-ms=0", *flags, port=port)


class Watched:
    """A pool whose endpoints the portal has admitted, and one tenant on it."""

    def __init__(self, rig, *urls, model=MODEL, **config):
        self.rig, self.model = rig, model
        self.admissions = {url: EndpointConfig(secrets.token_hex(8), EndpointState.SERVING, **config) for url in urls}
        self.pool = rig.add_pool(*urls, admissions=self.admissions)
        self.tenant = rig.add_tenant(self.pool, model=model)
        rig.apply()

    def change(self, url, **changes):
        self.admissions[url] = msgspec.structs.replace(self.admissions[url], **changes)
        self.rig.apply()

    def call(self, prompt="Hello", replica=0):
        body = {"model": self.model, "prompt": prompt, "max_tokens": 1}
        return self.rig.replicas[replica].post(routes.COMPLETIONS, self.tenant.key, body)

    def reached(self):
        response = self.call()
        assert response.status_code == 200, response.text
        return self.rig.replicas[0].record(response).endpoint

    def fail_of(self, url):
        return (self.rig.redis.hget(Names(self.rig.name).fails, self.admissions[url].id) or b"").decode()

    def is_checked(self):
        reports = [each for lease in self.rig.leases() for each in lease.endpoints.values()]
        return reports and all(each.processes and not each.unchecked for each in reports)


def unsalted_hit(url, prompt, model=MODEL):
    with local_session() as session:
        reply = session.post(url + routes.COMPLETIONS, json={"model": model, "prompt": prompt, "max_tokens": 1})
    return reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_an_engine_that_restarts_is_checked_before_its_next_call_and_a_fail_outlasts_the_repair(rig):
    with engine(port=(port := free_port())) as first:
        pool = Watched(rig, first.url)
        assert pool.reached() == first.url
    assert error_code(pool.call()) == (503, "engine_unavailable")
    with engine(port=port):
        assert pool.reached() == first.url

    with engine("--ignore-salt", port=port):
        prompt = fresh_prompt()
        assert [error_code(pool.call(prompt, replica)) for replica in (0, 1)] == [(503, "isolation_failed")] * 2
        assert not unsalted_hit(first.url, prompt)
        assert "found in the cache under another" in eventually(lambda: pool.fail_of(first.url))

    with engine(port=port):
        assert error_code(pool.call()) == (503, "isolation_failed")
        pool.change(first.url, id="after-a-pass")
        assert pool.reached() == first.url


@pytest.mark.parametrize(
    ("flags", "fault"),
    [
        (["--outside-cache=ignores-salts"], "under another"),
        (["--ignore-salt-on=/v1/embeddings"], "On /v1/embeddings"),
        (["--no-enable-prompt-tokens-details", "--ignore-salt"], "under another"),
        (["--sliding-window=128", "--ignore-salt"], "under another"),
        (["--data-parallel-size=2", "--ignore-salt-on-rank=1"], "under another"),
        (["--replicas=2", "--balance=at-random", "--ignore-salt-on-replica=1"], "under another"),
        (["--engine-version=0.29.0"], "needs 0.30.0 or later"),
    ],
)
def test_the_gateways_own_check_fails_an_engine_that_must_not_serve(rig, flags, fault):
    with engine(*flags) as leaking:
        pool = Watched(rig, leaking.url)

        assert error_code(pool.call()) == (503, "isolation_failed")
        assert fault in eventually(lambda: pool.fail_of(leaking.url))


@pytest.mark.parametrize(
    "flags",
    [
        ["--no-enable-prompt-tokens-details"],
        ["--runner=pooling"],
        ["--mamba-block-size=528", "--speculative"],
        ["--data-parallel-size=2"],
        ["--replicas=2", "--balance=in-turn"],
    ],
)
def test_the_gateways_own_check_passes_a_sound_engine(rig, flags):
    with engine(*flags) as sound:
        pool = Watched(rig, sound.url)

        eventually(lambda: pool.is_checked() or pool.fail_of(sound.url))
        assert not pool.fail_of(sound.url)


def test_an_engine_that_a_proxy_swaps_in_is_checked_and_its_fail_says_that_it_may_have_had_calls(rig, quick_engine):
    with tapped(quick_engine.url) as proxy, engine("--ignore-salt") as leaking:
        pool = Watched(rig, proxy.url, processes=("an earlier one",))
        eventually(pool.is_checked)

        proxy.target = leaking.url

        assert '"was_serving":true' in eventually(lambda: pool.fail_of(proxy.url))


def test_an_engine_that_cannot_be_proved_serves_only_as_security_accepted_it(rig, cold_engine):
    pool = Watched(rig, cold_engine.url, accepted=settings_of("0.31.0", 16, False))
    assert error_code(pool.call()) == (503, "engine_unchecked")

    pool.change(cold_engine.url, accepted=settings_of("0.32.0", 16, False))

    eventually(lambda: pool.call().status_code == 200)


def test_an_endpoint_that_the_portal_holds_back_takes_probes_only(rig, gateway, quick_engine):
    with tapped(quick_engine.url) as other:
        pool = Watched(rig, quick_engine.url, other.url)
        probe = rig.add_key(pool.tenant.slug, probe=Probe(pool.pool, (MODEL,)))
        eventually(pool.is_checked)
        preferred = pool.reached()
        (spare,) = pool.admissions.keys() - {preferred}

        for state in (EndpointState.WAITING, EndpointState.DRAINING, EndpointState.FAILED):
            pool.change(preferred, state=state)
            assert pool.reached() == spare
        assert gateway.record(gateway.chat(probe, {"X-Tenancy-Endpoint": preferred})).endpoint == preferred

        # With no snapshot, as when a check has just seen a leak.
        rig.redis.hset(Names(rig.name).fails, pool.admissions[spare].id, msgspec.json.encode(Fail("It leaks.", True)))
        eventually(lambda: {pool.call(replica=each).status_code for each in (0, 1)} == {503})


@pytest.mark.parametrize(("closed_to", "statuses"), [("the tenant", [503, 200]), ("", [503, 503])])
def test_a_fault_of_the_gateway_stops_the_calls_concerned_and_no_probe(rig, gateway, pool, tenant, closed_to, statuses):
    other, probe = rig.add_tenant(pool), rig.add_key(tenant.slug, probe=Probe(pool, (MODEL,)))
    rig.change_pool(pool, closed_to=frozenset({closed_to and tenant.slug}))
    rig.apply()

    assert [gateway.chat(key).status_code for key in (tenant.key, other.key, probe)] == [*statuses, 200]
    assert error_code(gateway.chat(tenant.key)) == (503, "isolation_failed")


@pytest.mark.real_engine
def test_real_vllm_passes_and_fails_behind_a_relay_that_drops_the_salt(rig, real_vllm):
    with tapped(real_vllm.url) as leaking:
        leaking.meddle = drop_salt
        pool = Watched(rig, leaking.url, real_vllm.url, model=real_vllm.model, probe_words=100)
        eventually(lambda: pool.fail_of(leaking.url) and pool.call().status_code == 200)

        assert pool.reached() == real_vllm.url
        assert not pool.fail_of(real_vllm.url)


@pytest.mark.real_engine
@pytest.mark.exhaustive
@pytest.mark.timeout(900)
def test_real_vllm_that_restarts_as_a_leaking_one_gets_no_prompt(rig):
    with ExitStack() as stack:
        with real_engine() as first:
            relay = stack.enter_context(tapped(first.url))
            pool = Watched(rig, relay.url, model=first.model, probe_words=100)
            eventually(lambda: pool.call().status_code == 200)
        second, prompts = stack.enter_context(real_engine()), []
        relay.target, relay.meddle = second.url, lambda path, body: prompts.append(body) or drop_salt(path, body)

        eventually(lambda: error_code(pool.call("A tenant's own words")) == (503, "isolation_failed"))
        assert prompts
        assert "own words" not in str(prompts)
