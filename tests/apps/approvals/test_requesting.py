from decimal import Decimal

import pytest
from django.core.exceptions import PermissionDenied, ValidationError

from apps.approvals import selectors, services
from apps.approvals.models import AccessRequest
from tests.support.factories import answers, approve, data_class, make_tenant, make_user, model, submit_for


def test_a_draft_needs_only_a_name_and_is_seen_by_nobody_else(owner, security, pool):
    request = services.start_request(owner, name="Later")

    assert list(AccessRequest.objects.visible_to(owner)) == [request]
    assert not AccessRequest.objects.visible_to(security).exists()
    with pytest.raises(ValidationError) as refusal:
        services.submit(owner, request)
    assert set(refusal.value.message_dict) == {"purpose", "data_description", "data_class", "served_models"}


def test_submitting_tells_those_who_can_decide(security, owner, submitted):
    assert (submitted.state, submitted.slug) == ("submitted", "help-desk")
    assert [each.subject for each in security.notifications.all()] == [f"{submitted} needs a decision"]
    with pytest.raises(ValidationError, match="submitted already"):
        services.submit(owner, submitted)


def test_the_class_is_worked_out_from_the_most_sensitive_kind_of_data(owner, pool):
    kinds = ["Our own source code", "Names or other personal data"]

    unsure = services.start_request(owner, **answers(data_class=None, data_kinds=kinds)).current
    hopeful = services.start_request(owner, **answers(data_class=data_class("public"), data_kinds=kinds)).current

    assert (unsure.data_class.slug, unsure.understates_class) == ("confidential", False)
    assert (hopeful.data_class.slug, hopeful.understates_class) == ("public", True)


def test_an_external_customer_is_untrusted_by_default(owner, draft):
    assert not draft.current.untrusted
    assert services.save_draft(owner, draft, kind="external").untrusted
    assert not services.save_draft(owner, draft, kind="internal").untrusted


def test_an_owner_cannot_shed_untrusted_by_changing_the_kind(owner, pool):
    tenant = make_tenant(owner=owner, purpose="p", data_description="d")
    type(tenant).objects.update(kind="external", untrusted=True)

    assert services.start_change(owner, tenant, kind="internal").current.untrusted


@pytest.mark.parametrize(
    ("name", "slug"), [("Help-Desk!", "help-desk-2"), ("営業部", "tenant"), ("Import", "import-2")]
)
def test_each_tenant_gets_a_slug_of_its_own(owner, submitted, name, slug):
    request = services.start_request(owner, **answers(name=name))
    services.submit(owner, request)

    assert request.slug == slug


def test_a_name_that_is_in_use_is_refused(owner, submitted):
    with pytest.raises(ValidationError, match="has this name"):
        services.submit(owner, services.start_request(owner, **answers(name="HELP DESK")))


def test_a_resubmission_never_takes_over_a_tenant_that_got_its_slug_meanwhile(owner, security, submitted, pool):
    services.withdraw(owner, submitted)
    other = make_tenant("help-desk", name="Someone else's")

    services.submit(owner, submitted)
    approve(security, submitted, pool)

    assert submitted.tenant.slug == "help-desk-2"
    assert owner not in other.owners


def test_a_question_waits_for_its_answer(owner, security, submitted):
    services.ask(security, submitted, revision=1, text="Any names?")
    assert submitted.state == "questioned"

    services.answer(owner, submitted, "None.")

    assert submitted.state == "submitted"
    assert security.notifications.first().body == "None."
    with pytest.raises(ValidationError, match="No question"):
        services.answer(owner, submitted, "Again.")


def test_reviewers_see_an_amendment_only_once_it_is_submitted(owner, submitted):
    services.save_draft(owner, submitted, purpose="Something else.")
    assert (submitted.current.number, submitted.current.purpose) == (1, "Drafts replies.")

    services.submit(owner, submitted)

    changed = [(each.before, each.text) for each in selectors.answers(submitted, submitted.current) if each.before]
    assert changed == [("Drafts replies.", "Something else.")]


def test_a_denied_request_stays_visible_and_can_be_resubmitted(owner, security, submitted):
    services.deny(security, submitted, revision=1, text="Too vague.")
    assert AccessRequest.objects.visible_to(owner).get().state == "denied"

    services.save_draft(owner, submitted, purpose="Drafts replies to billing questions.")
    services.submit(owner, submitted)

    assert [(event.what, event.text) for event in selectors.history(submitted)] == [
        ("submitted revision 1", ""),
        ("denied it", "Too vague."),
        ("submitted revision 2", ""),
    ]


def test_a_withdrawn_request_cannot_be_approved(owner, security, submitted, pool):
    services.withdraw(owner, submitted)

    with pytest.raises(ValidationError, match="withdrawn already"):
        approve(security, submitted, pool)


def test_discarding_removes_only_what_was_never_submitted(owner, submitted):
    services.discard_draft(owner, services.start_request(owner, name="Never mind"))
    services.save_draft(owner, submitted, purpose="Never mind.")
    services.discard_draft(owner, submitted)

    assert [request.revisions.count() for request in AccessRequest.objects.all()] == [1]


def test_nobody_else_can_touch_a_request(security, submitted):
    for act in (services.save_draft, services.submit, services.withdraw, services.discard_draft):
        with pytest.raises(PermissionDenied):
            act(security, submitted)
    with pytest.raises(PermissionDenied):
        submit_for(make_user("sly@example.com"), security, **answers(name="In your name"))


def test_a_change_shows_as_a_difference_and_alters_nothing_until_approved(owner, security, pool):
    tenant = make_tenant(owner=owner, purpose="p", data_description="d", monthly_budget=Decimal(10))
    change = services.start_change(owner, tenant, monthly_budget=Decimal(2500))
    services.submit(owner, change)
    tenant.refresh_from_db()

    changed = [
        (each.label, each.before, each.text) for each in selectors.answers(change, change.current) if each.before
    ]
    assert changed == [("Monthly budget", "10.00 USD", "2,500.00 USD")]
    assert (tenant.monthly_budget, tenant.grants.live().get().model) == (10, model())
    with pytest.raises(ValidationError, match="still under review"):
        services.start_change(owner, tenant)

    approve(security, change, pool)

    tenant.refresh_from_db()
    assert (tenant.monthly_budget, list(tenant.grants.verifying().get().approvers.all())) == (2500, [security])


def test_an_old_draft_cannot_undo_what_was_approved_since(owner, security, pool):
    tenant = make_tenant(owner=owner, purpose="p", data_description="d")
    old = services.start_change(owner, tenant, cost_centre="CC-2")
    services.submit(owner, newer := services.start_change(owner, tenant))
    approve(security, newer, pool, data_class=data_class("confidential"))

    with pytest.raises(ValidationError, match="would undo it"):
        services.submit(owner, old)
