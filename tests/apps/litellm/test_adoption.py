from apps.accounts.services.people import deactivate
from apps.approvals.forms import ReviewForm
from apps.approvals.models import AccessRequest
from apps.common.permissions import SYSTEM
from apps.litellm import adoption
from apps.litellm.client import Actual, Member, Team
from tests.support.factories import make_litellm, make_pool, make_tenant, make_user, model


def test_teams_of_one_name_become_requests_of_their_own_with_an_active_owner(operator, owner, monkeypatch):
    gateway = make_litellm()
    make_pool("behind", gateway=gateway)
    make_tenant("search")
    deactivate(SYSTEM, make_user("gone@example.com"), "Left")
    admins = {"a": "New@example.com", "b": "gone@example.com", "c": None}
    teams = {key: Team(key, None, "search", members_with_roles=[Member("admin", admins[key])]) for key in admins}
    monkeypatch.setattr(adoption, "_read", lambda gateway: Actual(teams))

    found = adoption.import_teams(operator, gateway, owner=owner.email)

    requests = [AccessRequest.objects.get(pk=each.request) for each in found]
    assert [(each.current.name, each.slug, each.owner.email) for each in requests] == [
        ("search (2)", "search-2", "new@example.com"),
        ("search (3)", "search-3", owner.email),
        ("search (4)", "search-4", owner.email),
    ]
    assert list(requests[0].current.served_models.all()) == [model()]


def test_the_review_suggests_a_pool_that_the_teams_keys_can_reach(operator, owner, monkeypatch):
    gateway = make_litellm()
    make_pool("another")
    make_pool("behind", gateway=gateway)
    monkeypatch.setattr(adoption, "_read", lambda gateway: Actual({"a": Team("a", None, "search")}))
    (team,) = adoption.import_teams(operator, gateway, owner=owner.email)

    form = ReviewForm(access_request=AccessRequest.objects.get(pk=team.request))

    assert form[f"pool_for_{model().pk}"].value() == "behind"
