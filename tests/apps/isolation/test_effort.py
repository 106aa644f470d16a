"""What each depth sends, with no server."""

import pytest

from apps.common.errors import Unavailable
from apps.isolation.checking import measuring
from apps.isolation.checking.effort import possible_routes, stages_for
from apps.isolation.checking.plan import make_plan
from apps.isolation.checking.stages import Arms, Pairs, UnseenPairs
from apps.isolation.models import Depth
from apps.salts.services import scope_for
from tenancy_probe.caller import ProbeUnavailable
from tenancy_probe.routes import CHAT, COUNTED_ROUTES, EMBEDDINGS
from tests.support.factories import make_pool, make_tenant

pytestmark = pytest.mark.django_db


def plan_for_the_last(slugs, depth, routes, **facts):
    pool = make_pool(routes=tuple(f"POST {route}" for route in routes), **facts)
    tenants = [make_tenant(slug, pool=pool) for slug in slugs]
    for tenant in (None, *tenants):
        scope_for(tenant=tenant).versions.create(number=1, state="in_use")
    return make_plan(pool, depth, list(tenants[-1].grants.all()))


def stages(plan):
    (endpoint,) = plan.endpoints
    return list(stages_for(plan, endpoint, "smol", possible_routes(plan, endpoint)))


def test_a_new_grant_meets_every_neighbour_on_one_route_and_the_canary_on_all():
    found = stages(plan_for_the_last("abc", Depth.GATE, COUNTED_ROUTES))

    met = {stage.route: {seat.name for seat in stage.seats} for stage in found if isinstance(stage, Pairs)}
    assert met == {route: {"the canary", "c"} for route in COUNTED_ROUTES} | {CHAT: {"the canary", *"abc"}}
    assert sum(stage.requests for stage in found) == 39


def test_a_thorough_run_has_sixty_trials_and_times_every_route():
    found = stages(plan_for_the_last("a", Depth.THOROUGH, COUNTED_ROUTES))

    arms = {(stage.route, stage.trials, stage.timing_samples) for stage in found if isinstance(stage, Arms)}
    assert arms == {(route, 60, 100) for route in COUNTED_ROUTES}


@pytest.mark.parametrize(("slugs", "admits_it"), [("a", False), ("ab", True)])
def test_an_embeddings_pool_is_timed_and_says_when_that_leaves_pairs_unseen(slugs, admits_it):
    found = stages(plan_for_the_last(slugs, Depth.GATE, [EMBEDDINGS], token_details=None))

    assert {stage.sender.name for stage in found if isinstance(stage, Arms)} == {"the canary", slugs[-1]}
    assert any(isinstance(stage, UnseenPairs) for stage in found) is admits_it


@pytest.fixture
def outage(monkeypatch):
    def fail(plan):
        raise ProbeUnavailable("The request as rival to http://gateway failed.")

    monkeypatch.setattr(measuring, "check_salt_versions", fail)


def test_an_outage_is_no_verdict_and_its_message_names_no_neighbour(outage):
    with pytest.raises(Unavailable, match="The request as a tenant to"):
        measuring.measure(plan_for_the_last(["rival", "new"], Depth.GATE, [CHAT]))


def test_an_outage_does_not_wipe_out_a_fail_that_came_before_it(outage):
    plan = plan_for_the_last("a", Depth.GATE, [CHAT])
    (endpoint,) = plan.endpoints
    endpoint.facts["version"] = "0.29.0"

    assert [result.verdict for result in measuring.measure(plan).results] == ["fail", "inconclusive"]
