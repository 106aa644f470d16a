from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from apps.approvals.models import AccessRequest, Revision
from apps.gateways.models import Key
from apps.isolation.models import CheckRun
from apps.salts.models import CacheScope, SaltVersion
from apps.tenants.models import Grant, Membership, Tenant
from tests.support.factories import data_class, make_pool, model
from tests.support.runs import make_run


@pytest.fixture
def crowd(owner, security):
    """Adds live tenants in bulk, each with a row in every table that a list reads."""
    pool, later = make_pool(), timezone.now() + timedelta(days=99)
    run = make_run(pool)

    def add(count):
        first, terms = Tenant.objects.count(), {"data_class": data_class("internal")}
        slugs = [f"tenant-{number}" for number in range(first, first + count)]
        tenants = Tenant.objects.bulk_create(Tenant(slug=slug, name=slug, state="live", **terms) for slug in slugs)
        Membership.objects.bulk_create(Membership(tenant=each, user=owner, role="owner") for each in tenants)
        approver = Tenant.approvers.through
        approver.objects.bulk_create(approver(tenant=each, user=security) for each in tenants)
        granted = {"model": model(), "pool": pool, "request_number": 0, "live_at": timezone.now(), "expires_at": later}
        grants = Grant.objects.bulk_create(Grant(tenant=each, **granted) for each in tenants)
        CheckRun.objects.bulk_create(
            CheckRun(grant=each, run=run, verdict="pass", salt_version=1, evidence=[]) for each in grants
        )
        scopes = CacheScope.objects.bulk_create(CacheScope(tenant=each) for each in tenants)
        written = {"number": 1, "state": "in_use", "written_at": timezone.now() - timedelta(days=12)}
        SaltVersion.objects.bulk_create(SaltVersion(scope=each, **written) for each in scopes)
        keyed = {"tenant": Tenant.objects.get(slug="tenant-0"), "created_by": owner, "expires_at": later}
        Key.objects.bulk_create(Key(digest=slug, **keyed) for slug in slugs)
        asked = {"requester": owner, "owner": owner, "is_change": True, "state": "submitted"}
        requests = AccessRequest.objects.bulk_create(
            AccessRequest(tenant=each, slug=each.slug, **asked) for each in tenants
        )
        for request in requests:
            request.revision = Revision(request=request, number=1, author=owner, name=request.slug, **terms)
        Revision.objects.bulk_create(request.revision for request in requests)
        AccessRequest.objects.bulk_update(requests, ["revision"])
        # As autovacuum would. Without statistics the planner takes every table to be tiny.
        connection.cursor().execute("ANALYZE")

    return add
