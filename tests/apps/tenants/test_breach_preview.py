import pytest
from django.forms import model_to_dict
from django.utils import timezone

from apps.audit.models import Entry
from apps.catalog.boundaries import Boundary
from apps.catalog.models import DataClass, Pool
from apps.jobs.models import Job
from apps.tenants.services import policy
from apps.tenants.services.policy import WouldBreach
from tests.apps.tenants.policy_helpers import acknowledged, in_days, start_group, states, told
from tests.support.factories import data_class, make_pool, make_tenant, model

pytestmark = pytest.mark.django_db


@pytest.fixture
def tenants():
    """Alpha is internal on a shared pool. Vault is restricted, and untrusted, in a TEE of its own."""
    DataClass.objects.filter(pk=data_class("restricted").pk).update(weakest_boundary="own_process", needs_tee=True)
    own = make_pool("own", boundary=Boundary.OWN_PROCESS, tee=True)
    return make_tenant("alpha"), make_tenant("vault", pool=own, sensitivity="restricted", untrusted=True)


@pytest.mark.parametrize(
    ("role", "path", "change", "expected"),
    [
        ("security", "data-classes/internal", {"weakest_boundary": "own_gpu"}, [("alpha", "weak_boundary")]),
        ("security", "data-classes/internal", {"needs_tee": True}, [("alpha", "no_tee")]),
        ("security", "data-classes/internal", {"rank": 99}, [("alpha", "model_not_cleared")]),
        ("security", "models/{}", {"cleared_for": "internal"}, [("vault", "model_not_cleared")]),
        (
            "security",
            "models/{}",
            {"retires_on": "2020-01-01"},
            [("alpha", "model_retired"), ("vault", "model_retired")],
        ),
        (
            "security",
            "models/{}",
            {"retires_on": f"{timezone.localdate().year + 9}-01-01"},
            [("alpha", "model_retired"), ("vault", "model_retired")],
        ),
        ("operator", "pools/own", {"tee": False}, [("vault", "no_tee"), ("vault", "untrusted")]),
        ("operator", "pools/own", {"boundary": "shared_process"}, [("vault", "weak_boundary"), ("vault", "untrusted")]),
    ],
)
def test_an_edit_is_saved_only_once_its_breaches_are_acknowledged(
    request, api_for, tenants, role, path, change, expected
):
    api, url = api_for(request.getfixturevalue(role)), f"/api/v1/{path.format(model().pk)}/"
    before = api.get(url).json(), Entry.objects.count(), Job.objects.count()

    preview = api.patch(url, change)
    assert preview.status_code == 409
    assert [(each["tenant"], each["rule"]) for each in preview.json()["breaches"]] == expected
    assert api.patch(url, change | {"acknowledgement": "yes"}).status_code == 409
    assert (api.get(url).json(), Entry.objects.count(), Job.objects.count()) == before

    saved = api.patch(url, change | {"acknowledgement": preview.json()["acknowledgement"]})
    assert saved.json().items() >= change.items()
    assert [(each["tenant"], each["rule"]) for each in api.get("/api/v1/breaches/").json()["results"]] == expected
    edit = Entry.objects.filter(details__has_key="affected").first()
    assert [line.split(":")[0] for line in edit.details["affected"]] == [slug for slug, _ in expected]


def test_the_page_shows_who_is_affected_and_asks_again_if_the_list_changes(client_for, security, tenants):
    client, url = client_for(security), "/data-classes/internal/edit/"
    form = model_to_dict(data_class("internal")) | {"weakest_boundary": "mig_slice", "name": "Staff"}

    first = client.post(url, form)
    assert "This change would put 1 tenant in breach. Nothing was saved." in first.text
    assert "Edit Internal" in first.text
    assert 'value="Staff"' in first.text
    assert "Tick the box" not in first.text
    assert "Tick the box" in client.post(url, form | {"previewed": "1"}).text

    make_tenant("beta")
    second = client.post(url, form | {"acknowledgement": first.context["preview"].acknowledgement})
    assert "The list has changed" in second.text
    assert "Beta" in second.text
    assert states() == []

    client.post(url, form | {"acknowledgement": second.context["preview"].acknowledgement})
    assert states() == [("alpha", "weak_boundary", "breach"), ("beta", "weak_boundary", "breach")]


def test_affected_owners_and_security_are_told_once(security, operator, tenants):
    alpha, vault = tenants

    acknowledged(policy.change_pool, operator, Pool.objects.get(slug="own"), tee=False)

    (message,) = told(vault.owners[0], "in breach")
    assert "needs confidential computing" in message.body
    assert [each.link for each in told(security, "1 tenant in breach")] == ["/breaches/"]
    assert told(alpha.owners[0], "in breach") == []


def test_an_edit_that_adds_no_breach_needs_no_acknowledgement(security, tenants):
    acknowledged(policy.change_data_class, security, data_class("internal"), weakest_boundary="own_host")

    policy.change_data_class(security, data_class("internal"), name="Staff", weakest_boundary="own_gpu")

    assert states() == [("alpha", "weak_boundary", "breach")]


def test_a_retirement_brought_forward_is_previewed_and_one_put_off_is_not(security):
    make_tenant()
    acknowledged(policy.change_model, security, model(), retires_on=in_days(60))
    assert states() == [("alpha", "model_retired", "upcoming")]

    policy.change_model(security, model(), retires_on=in_days(90))
    with pytest.raises(WouldBreach):
        policy.change_model(security, model(), retires_on=in_days(89))


def test_a_class_that_may_no_longer_share_shows_its_groups(security):
    start_group(make_tenant("alpha"), make_tenant("beta", sensitivity="public"))

    with pytest.raises(WouldBreach) as refusal:
        policy.change_data_class(security, data_class("internal"), may_share_cache=False)

    assert [each.description for each in refusal.value.breaches] == [
        "Sharing group Handbook: Internal data may not share a cache."
    ]


def test_a_pool_with_several_tenants_cannot_be_raised_on_paper(api_for, operator):
    make_tenant("alpha")
    beta = make_tenant("beta", live=False)
    api, change = api_for(operator), {"boundary": "own_process"}

    (refusal,) = api.patch("/api/v1/pools/shared/", change).json()["boundary"]
    assert "2 tenants run in this pool's process (Alpha, Beta)" in refusal
    assert Pool.objects.get().shared

    make_tenant(beta.slug, pool=make_pool("other"))
    assert api.patch("/api/v1/pools/shared/", change).status_code == 200


def test_a_breach_is_listed_until_its_tenant_has_moved(client_for, security, auditor):
    make_tenant("alpha"), make_tenant("beta")
    acknowledged(policy.change_data_class, security, data_class("internal"), weakest_boundary="own_process")
    client = client_for(auditor)

    found = client.get("/breaches/?q=ALPHA&sort=-tenant&export=csv").getvalue().decode().splitlines()
    assert len(found) == 2
    assert found[1].startswith("Alpha,breach,smol on Shared,")
    assert "Nothing matches." in client.get("/breaches/?state=excepted").text

    make_tenant("alpha", pool=make_pool("own", boundary=Boundary.OWN_PROCESS))
    assert states() == [("beta", "weak_boundary", "breach")]
