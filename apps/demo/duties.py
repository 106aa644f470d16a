"""The sample organisation's work after go-live: people are named, one task is late, and a release is on staging."""

from datetime import timedelta

import msgspec
from django.utils import timezone

from apps.catalog.models import Pool
from apps.common.locks import serial
from apps.compliance import services as compliance_services
from apps.compliance.models import Duty, Release, ReleaseState
from apps.compliance.recurring_tasks import DutyKind
from apps.demo.organisation import SHARED_POOL
from apps.demo.seeding import person
from tenancy_probe.findings import SHARED_POOL_FLOOR, known_version

# Who is accountable, and in how many days it is due.
NAMED = {
    DutyKind.RELEASE_REVIEW: ("security", 2),
    DutyKind.ALLOWLIST_CHECK: ("operator", 19),
    DutyKind.MONITORING: ("operator", 0),
    DutyKind.SALT_ROTATION: ("security", 0),
    DutyKind.KEY_ROTATION: ("second-reviewer", 12),
    DutyKind.RETEST: ("operator", 24),
    DutyKind.LOG_RETENTION: ("operator", 61),
    DutyKind.ACCESS_RECERTIFICATION: ("security", -3),
}
DONE = {
    DutyKind.MONITORING: "Read this week's alerts and jobs. Nothing needs a change.",
    DutyKind.SALT_ROTATION: "No salt is overdue, and no rotation has failed.",
}
# Made up, like the release that has them. Nothing ever calls this address.
STAGING_URL = "http://vllm-staging.example.com:8000"
NEW_ROUTES = ("POST /v1/sample/batches", "GET /sample/cache_stats")


@serial()
def add_duties() -> None:
    if not Duty.objects.exists():
        _add_register()
        _add_releases()


def _add_register() -> None:
    for kind, (handle, days) in NAMED.items():
        compliance_services.assign_task(person("administrator"), kind, accountable=person(handle))
        # The service takes no date in the past.
        Duty.objects.filter(pk=kind).update(due_on=timezone.localdate() + timedelta(days=days))
        if kind in DONE:
            compliance_services.record_done(person(handle), kind, note=DONE[kind])


def _add_releases() -> None:
    compliance_services.notice_releases()
    for release in Release.objects.filter(state=ReleaseState.WAITING):
        note = "Read the release notes and the advisories. Nothing touches the salt."
        compliance_services.review_release(person("security"), release, decision=ReleaseState.SIGNED_OFF, note=note)

    pool = Pool.objects.get(slug=SHARED_POOL)
    running = pool.endpoints.all()[0].engine
    version = known_version(running.version) or SHARED_POOL_FLOOR
    following = msgspec.structs.replace(
        running, version=f"{version.major}.{version.minor + 1}.0", routes=(*running.routes, *NEW_ROUTES)
    )
    compliance_services.record_staging(person("operator"), url=STAGING_URL, facts=following, pool=pool)
