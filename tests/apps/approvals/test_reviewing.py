from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import IntegrityError, connection, transaction

from apps.accounts.roles import Role
from apps.approvals import services
from apps.approvals.models import AccessRequest, Approval, Revision
from apps.approvals.selectors import waiting_for
from apps.audit.models import Entry
from apps.catalog.boundaries import Boundary
from apps.catalog.services import save_data_class
from apps.jobs.models import Job
from apps.tenants.models import Tenant
from tests.support.factories import answers, approve, data_class, make_pool, make_tenant, make_user, submit_for


@pytest.fixture
def own_gpu(pool):
    return make_pool("own", boundary=Boundary.OWN_GPU)


@pytest.fixture
def restricted(owner, own_gpu):
    request = services.start_request(owner, **answers(data_class=data_class("restricted")))
    services.submit(owner, request)
    return request


def test_approval_with_changes_gives_the_tenant_securitys_terms(owner, security, submitted, pool):
    approve(security, submitted, pool, data_class=data_class("confidential"), requests_per_minute=30)

    tenant = submitted.tenant
    assert (tenant.data_class.slug, tenant.requests_per_minute, tenant.owners) == ("confidential", 30, [owner])
    assert (list(tenant.approvers.all()), tenant.isolation_reason) == ([security], "It fits.")
    assert Job.objects.filter(kind="provision", tenant=tenant.slug).exists()
    assert Entry.objects.get(action="request.approved").details["pools"] == {"smol": "Shared"}


@pytest.mark.parametrize(
    ("terms", "message"),
    [({"text": " "}, "Say why"), ({"placements": {}}, "at least one model"), ({"untrusted": True}, "time-slicing")],
)
def test_a_faulty_approval_stores_nothing(security, submitted, pool, terms, message):
    with pytest.raises(ValidationError, match=message):
        approve(security, submitted, pool, **terms)

    assert (Approval.objects.count(), Tenant.objects.count()) == (0, 0)


def test_only_security_decides(submitted, pool):
    everything_else = make_user("busy@example.com", *(role for role in Role if role != Role.SECURITY))

    with pytest.raises(PermissionDenied):
        approve(everything_else, submitted, pool)


@pytest.fixture(params=["requester", "owner", "co-owner"])
def own_request(request, security, pool):
    """A request that is the security fixture's own, in each of the ways that it can be."""
    security.roles = list(Role)
    security.save()
    colleague = make_user("colleague@example.com", Role.OPERATOR)
    if request.param == "co-owner":
        tenant = make_tenant(owner=colleague, purpose="p", data_description="d")
        tenant.memberships.create(user=security, role="owner")
        services.submit(colleague, change := services.start_change(colleague, tenant))
        return change
    requester, owner = (security, colleague) if request.param == "requester" else (colleague, security)
    return submit_for(requester, owner, **answers())


def test_nobody_decides_their_own_request_whatever_roles_they_hold(security, own_request, pool):
    assert not waiting_for(security).exists()
    with pytest.raises(PermissionDenied, match="your own"):
        approve(security, own_request, pool)
    with pytest.raises(PermissionDenied, match="your own"):
        services.deny(security, own_request, revision=1, text="No.")


def test_the_database_itself_refuses_self_approval(security, own_request):
    revision = own_request.current

    with pytest.raises(IntegrityError, match="Nobody approves their own request"):
        Approval.objects.create(revision=revision, reviewer=security, reason="Trust me.", **revision.terms())


def test_the_database_keeps_a_decision_and_what_it_was_about_as_they_were(owner, security, submitted, pool):
    approve(security, submitted, pool)

    for tamper in (
        lambda: Approval.objects.update(reviewer=owner),
        lambda: Revision.objects.update(purpose="Something else."),
        lambda: AccessRequest.objects.update(requester=security),
    ):
        with pytest.raises(IntegrityError, match="cannot"), transaction.atomic():
            tamper()


def test_a_decision_binds_to_the_revision_that_was_read(owner, security, submitted, pool):
    services.save_draft(owner, submitted, data_description="Health records, too.")
    services.submit(owner, submitted)

    with pytest.raises(ValidationError, match="amended while you read it"):
        approve(security, submitted, pool, revision=1)


def test_a_class_can_demand_two_different_approvers(security, second, restricted, own_gpu):
    approve(security, restricted, own_gpu)
    assert (restricted.state, list(waiting_for(security)), list(waiting_for(second))) == ("submitted", [], [restricted])
    with pytest.raises(ValidationError, match="A second person"):
        approve(security, restricted, own_gpu)

    approve(second, restricted, own_gpu)

    assert set(restricted.tenant.grants.get().approvers.all()) == {security, second}


def test_two_approvals_count_only_on_the_same_terms(security, second, restricted, own_gpu):
    approve(security, restricted, own_gpu)
    approve(second, restricted, own_gpu, requests_per_minute=5)
    assert (restricted.state, list(waiting_for(security)), list(waiting_for(second))) == ("submitted", [restricted], [])

    approve(security, restricted, own_gpu, requests_per_minute=5)

    assert restricted.tenant.requests_per_minute == 5


def test_lowering_the_class_does_not_do_away_with_the_second_approver(security, restricted, pool):
    approve(security, restricted, pool, data_class=data_class("public"))

    assert restricted.state == "submitted"


def test_understating_the_class_does_not_do_away_with_the_second_approver(owner, security, pool):
    understated = answers(data_class=data_class("public"), data_kinds=data_class("restricted").kinds[:1])
    services.submit(owner, request := services.start_request(owner, **understated))

    approve(security, request, pool)

    assert request.state == "submitted"


def test_editing_the_class_does_not_do_away_with_the_second_approver(security, second, restricted, own_gpu):
    save_data_class(security, data_class("restricted"), approvers=1)

    approve(security, restricted, own_gpu)

    assert restricted.state == "submitted"
    assert second.notifications.filter(subject="The data class Restricted was changed").exists()


def test_an_amendment_voids_the_approval_given_so_far(owner, security, second, restricted, own_gpu):
    approve(security, restricted, own_gpu)
    services.save_draft(owner, restricted, purpose="Something else.")
    services.submit(owner, restricted)

    approve(second, restricted, own_gpu)

    assert (restricted.state, list(waiting_for(security))) == ("submitted", [restricted])


def test_the_approval_of_someone_who_has_since_left_does_not_count(security, second, restricted, own_gpu):
    approve(security, restricted, own_gpu)
    security.is_active = False
    security.save()

    approve(second, restricted, own_gpu)

    assert restricted.state == "submitted"


def at_once(*acts):
    barrier = Barrier(len(acts))

    def run(act):
        barrier.wait()
        try:
            act()
        except ValidationError:
            return "refused"
        finally:
            connection.close()
        return "done"

    with ThreadPoolExecutor(len(acts)) as threads:
        return sorted(threads.map(run, acts))


@pytest.mark.django_db(transaction=True)
def test_reviewers_clicking_at_once_make_one_decision(security, second, submitted, pool):
    copies = [AccessRequest.objects.get() for _ in range(3)]

    outcomes = at_once(
        lambda: approve(security, copies[0], pool),
        lambda: approve(second, copies[1], pool),
        lambda: services.deny(second, copies[2], revision=1, text="No."),
    )

    assert outcomes == ["done", "refused", "refused"]
    assert Entry.objects.filter(action__in=["request.approved", "request.denied"]).count() == 1


@pytest.mark.django_db(transaction=True)
def test_two_requests_racing_for_one_dedicated_pool_do_not_both_get_it(owner, security, second, submitted, own_gpu):
    other = services.start_request(owner, **answers(name="Other"))
    services.submit(owner, other)

    outcomes = at_once(lambda: approve(security, submitted, own_gpu), lambda: approve(second, other, own_gpu))

    assert (outcomes, own_gpu.grants.count()) == (["done", "refused"], 1)
