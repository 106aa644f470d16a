from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from django.core.exceptions import ValidationError
from django.utils import timezone

from apps.catalog.models import Pool
from apps.isolation.jobs import CheckPool
from apps.isolation.models import Schedule
from apps.isolation.proofs import proof_of
from apps.isolation.services import runs
from apps.jobs.models import Job
from apps.portal.attention import unproven
from tests.support.factories import engine_facts, make_litellm, make_pool, make_tenant, run_jobs
from tests.support.runs import make_run


@pytest.fixture
def pool(db):
    return make_tenant(pool=make_pool()).grants.get().pool


def started():
    runs.renew_stale_proofs()
    return [job.arguments["occasion"] for job in Job.objects.filter(kind=CheckPool.name)]


def shut_the_window(security):
    runs.set_schedule(security, window_hour=(timezone.localtime().hour + 12) % 24, window_hours=1)


def upgrade(pool, version="0.33.0"):
    pool.endpoints.update(facts=msgspec.to_builtins(engine_facts(version=version)))


@pytest.mark.parametrize(
    ("change", "parts"),
    [
        (upgrade, {"engine"}),
        (lambda pool: Pool.objects.update(extra_fields=["priority"]), {"gateway policy"}),
        (lambda pool: Pool.objects.update(gateway=make_litellm()), {"proxy config", "gateway policy"}),
        (lambda pool: make_tenant("beta"), set()),
    ],
)
def test_a_proof_goes_stale_by_the_parts_that_changed(pool, change, parts):
    make_run(pool)

    change(pool)

    assert proof_of(pool).changed == parts


def test_a_change_starts_one_run_at_once_and_further_changes_wait_for_a_rest(pool, security):
    shut_the_window(security)
    make_run(pool)
    assert started() == []

    upgrade(pool)
    assert started() == started() == ["Its engine changed"]
    assert [item.text for item in unproven(security)] == ["Pool Shared: its proof is stale. Its engine changed."]

    Job.objects.update(state="done", finished_at=timezone.now())
    upgrade(pool, "0.34.0")
    assert len(started()) == 1
    Job.objects.update(finished_at=timezone.now() - runs.REST)
    assert len(started()) == 2


def test_old_age_waits_for_the_window_and_a_late_job_keeps_out_of_it(pool, security):
    make_run(pool, finished_at=timezone.now() - timedelta(days=8))
    shut_the_window(security)
    assert (proof_of(pool).why_stale, started()) == ("It is too old.", [])

    runs.set_schedule(security, window_hours=24)
    assert started() == ["Scheduled"]

    shut_the_window(security)
    Job.objects.exclude(kind=CheckPool.name).delete()
    run_jobs()
    assert "The window closed" in Job.objects.get().notes["check"]


@pytest.mark.parametrize(
    ("hour", "minute", "needed", "fits"),
    [
        (21, 59, 1, False),
        (22, 0, 1, True),
        (1, 0, 30, True),
        (1, 45, 30, False),
        (22, 10, 600, True),
        (23, 0, 600, False),
    ],
)
def test_a_run_starts_only_if_it_ends_in_the_window_or_never_could(settings, hour, minute, needed, fits):
    settings.TIME_ZONE = "UTC"
    now = datetime(2030, 1, 1, hour, minute, tzinfo=UTC)

    assert Schedule(window_hour=22, window_hours=4).has_room(now, timedelta(minutes=needed)) is fits


def test_a_run_that_keeps_breaking_off_stops_for_a_person(pool, operator, use_vault, vault):
    use_vault(vault)
    Job.objects.all().delete()
    job = runs.request_run(operator, pool)
    with pytest.raises(ValidationError, match="already"):
        runs.request_run(operator, pool, thorough=True)
    Job.objects.update(attempts=10)

    # No engine is behind this pool.
    run_jobs(CheckPool.name)

    job.refresh_from_db()
    assert (job.state, job.error[:25]) == ("failed", "The run could not finish.")


def test_the_schedule_is_set_by_page_and_api_under_one_rule(security, client_for, api_for):
    form = {"max_age_days": 3, "window_hour": 22, "window_hours": 4}
    assert client_for(security).post("/proof/schedule/", form | {"window_hour": 24}).status_code == 200
    assert api_for(security).patch("/api/v1/check-schedule/", {"window_hour": 24}).status_code == 400

    client_for(security).post("/proof/schedule/", form)

    saved = api_for(security).patch("/api/v1/check-schedule/", {"thorough": True}).json()
    assert saved == form | {"thorough": True}


def test_a_run_is_compared_with_the_first_pass_until_security_picks_a_baseline(pool, security, api_for):
    first = make_run(pool)
    upgrade(pool)
    second, failed = make_run(pool), make_run(pool, "fail")
    api, url = api_for(security), "/api/v1/proofs/shared/runs/{0.pk}/".format

    before = api.get(url(failed)).json()["comparison"]
    assert [api.post(f"{url(run)}baseline/").status_code for run in (failed, first, second)] == [400, 200, 200]
    after = api.get(url(failed)).json()["comparison"]

    assert (before["baseline"], [change["name"] for change in before["fingerprint"]]) == (first.pk, ["engine"])
    assert (after["baseline"], after["fingerprint"]) == (second.pk, [])
    assert after["verdicts"] == [{"name": "Cache: controls", "before": "pass", "now": "fail"}]
