import pytest
from django.core.exceptions import ValidationError

from apps.catalog.boundaries import Boundary
from apps.jobs.models import Job
from apps.tenants.jobs import Provision
from apps.tenants.models import Tenant
from tests.support.factories import make_pool, make_tenant

pytestmark = pytest.mark.django_db


def test_a_new_tenant_waits_for_its_provisioning_job(owner):
    tenant = make_tenant(owner=owner, live=False)

    assert tenant.state == "provisioning"
    assert tenant.owners == [owner]
    assert [grant.state for grant in tenant.grants.all()] == ["verifying"]
    assert Job.objects.filter(kind=Provision.name, tenant=tenant.slug).count() == 1


def test_a_placement_against_the_policy_stores_nothing():
    with pytest.raises(ValidationError, match="Restricted data needs “MIG slice” or stronger"):
        make_tenant(sensitivity="restricted")

    assert not Tenant.objects.exists()


def test_a_dedicated_pool_takes_one_tenant():
    pool = make_pool("own", boundary=Boundary.OWN_GPU)
    make_tenant("alpha", pool=pool)

    with pytest.raises(ValidationError, match=r"dedicated to another tenant. \(Alpha\)"):
        make_tenant("beta", pool=pool)


def test_a_move_to_another_pool_keeps_the_old_grant_until_the_new_one_opens():
    make_tenant()
    tenant = make_tenant(pool=make_pool("other"), live=False)

    assert [(grant.pool.slug, grant.state) for grant in tenant.grants.all()] == [
        ("shared", "live"),
        ("other", "verifying"),
    ]


def test_new_terms_on_the_same_pool_keep_the_old_grant_until_the_new_one_is_checked():
    make_tenant()
    tenant = make_tenant(requests_per_minute=5, live=False)

    assert tenant.requests_per_minute == 5
    assert [grant.state for grant in tenant.grants.all()] == ["live", "verifying"]
