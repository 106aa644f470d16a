"""What each depth sends, with no server."""

import pytest

from apps.common.errors import Unavailable
from apps.isolation.checking import measuring
from apps.isolation.checking.bench import Bench
from apps.isolation.checking.effort import possible_routes, stages_for
from apps.isolation.checking.false_alarms import within_the_runs_rate
from apps.isolation.checking.plan import make_plan
from apps.isolation.checking.stages import Arms, Pairs, Sampled, UnseenPairs
from apps.isolation.measurements import Measurement
from apps.isolation.models import Depth
from apps.salts.services import scope_for
from apps.tenants.models import Tenant
from tenancy_probe.cache import CacheReport
from tenancy_probe.caller import ProbeUnavailable
from tenancy_probe.prompts import prompt_words
from tenancy_probe.routes import CHAT, COUNTED_ROUTES, EMBEDDINGS
from tenancy_probe.samples import Arm
from tenancy_probe.timing import FALSE_ALARM_RATE, Times, judge_times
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
    planned = stages_for(plan, endpoint, "smol", possible_routes(plan, endpoint))
    return [each for stage in planned for each in (stage.few if isinstance(stage, Sampled) else [stage])]


def test_a_new_grant_meets_every_neighbour_on_one_route_and_the_canary_on_all():
    found = stages(plan_for_the_last("abc", Depth.GATE, COUNTED_ROUTES))

    met = {stage.route: {seat.name for seat in stage.seats} for stage in found if isinstance(stage, Pairs)}
    assert met == {route: {"the canary", "c"} for route in COUNTED_ROUTES} | {CHAT: {"the canary", *"abc"}}
    assert sum(stage.requests for stage in found) == 39


@pytest.mark.parametrize(("depth", "seats"), [(Depth.GATE, [7, 4, 4, 4]), (Depth.STANDARD, [7, 7, 7, 7])])
def test_only_a_short_run_lets_one_tenant_of_each_cache_mode_stand_for_the_rest(depth, seats):
    pool = plan_for_the_last("abcde", depth, COUNTED_ROUTES).pool
    Tenant.objects.filter(slug="c").update(cache_mode="key")

    assert [len(stage.seats) for stage in stages(make_plan(pool, depth)) if isinstance(stage, Pairs)] == seats


@pytest.mark.parametrize(("block", "short", "long"), [(16, 40, 40), (128, 152, 264), (528, 552, 1064)])
def test_a_probe_that_counts_decide_is_little_over_one_block(block, short, long):
    endpoint = make_pool(block_size=block).endpoints.get()
    bench = Bench(endpoint, "unlisted", {}, None, [], [], print)

    assert [prompt_words(**bench.sizes(short=each)) for each in (True, False)] == [short, long]


def test_timing_has_one_false_alarm_rate_for_a_whole_run():
    times = Times(*([float(n) for n in range(12)] for _ in range(4)))
    timing = judge_times(CHAT, Arm.OTHER_TENANT, times)
    report, earlier = CacheReport([], [], 1, None, [timing]), []
    for _ in range(5):
        earlier.append(Measurement("", "", CHAT, [], timings=within_the_runs_rate(report, earlier).timings))

    shares = [each.timings[0].threshold / FALSE_ALARM_RATE for each in earlier]
    assert shares == pytest.approx([1 / 2, 1 / 6, 1 / 12, 1 / 20, 1 / 30])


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
