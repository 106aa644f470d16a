"""Data classes, models and accelerators, in the browser and through the API."""

import pytest
from django.forms import model_to_dict

from apps.audit.models import Entry
from apps.catalog.models import Accelerator, DataClass, Pool
from tests.support.factories import data_class, make_pool, model

pytestmark = pytest.mark.django_db

SECRET = {"slug": "secret", "name": "Secret", "description": "Ours.", "rank": 50, "weakest_boundary": "own_host"}
GPUS = {"name": "a1", "node": "node-a", "gpu_model": "H100", "count": 1, "memory_gb": 80, "mig_profile": "3g.40gb"}


def test_security_adds_and_edits_a_class_in_the_browser(client_for, security):
    client = client_for(security)
    fields = client.get("/data-classes/new/").context["form"].fields
    form = {name: field.initial for name, field in fields.items() if field.initial} | SECRET

    client.post("/data-classes/new/", form)
    page = client.post("/data-classes/secret/edit/", form | {"approvers": 2, "slug": "other"}, follow=True)

    assert "Secret is saved." in page.text
    assert DataClass.objects.get(slug="secret").approvers == 2
    assert Entry.objects.first().details["changes"] == {"approvers": [1, 2]}


def test_saving_a_class_unchanged_records_nothing(client_for, security):
    form, client = model_to_dict(data_class("public")), client_for(security)
    entries = Entry.objects.count()

    assert client.post("/data-classes/public/edit/", form).status_code == 302
    assert Entry.objects.count() == entries


def test_a_class_through_the_api_keeps_its_short_name(api_for, security):
    api = api_for(security)

    assert api.post("/api/v1/data-classes/", SECRET).json()["grant_term_days"] == 365
    assert api.patch("/api/v1/data-classes/secret/", {"needs_tee": True, "rank": 50}).json()["needs_tee"] is True
    assert api.patch("/api/v1/data-classes/secret/", {"slug": "x"}).json().keys() == {"slug"}


@pytest.mark.parametrize(
    "wrong",
    [{"slug": "Not a slug"}, {"rank": 10}, {"name": "Public"}, {"approvers": 3}, {"max_salt_age_days": 0}],
)
def test_a_bad_class_is_refused_by_field(api_for, security, wrong):
    data_class("public")

    assert api_for(security).post("/api/v1/data-classes/", SECRET | wrong).json().keys() == wrong.keys()


@pytest.mark.parametrize(
    ("next_page", "followed"),
    [("/requests/?page=2", True), ("//example.com/", False), ("/\\example.com", False), ("home", False)],
)
def test_clearing_a_model_returns_only_to_a_page_of_the_portal(client_for, security, next_page, followed):
    make_pool()

    reply = client_for(security).post(
        f"/models/{model().pk}/edit/", {"cleared_for": data_class("public").pk}, query_params={"next": next_page}
    )

    assert reply.url == (next_page if followed else "/models/")
    assert model().cleared_for.slug == "public"


def test_an_operator_adds_and_edits_an_accelerator(client_for, api_for, operator):
    client_for(operator).post("/accelerators/new/", GPUS)

    reply = api_for(operator).patch(f"/api/v1/accelerators/{Accelerator.objects.get().pk}/", {"mig_profile": "1g.10gb"})

    assert reply.json()["slices_per_gpu"] == 7
    assert Entry.objects.filter(action="accelerator.saved").count() == 2


@pytest.mark.parametrize("wrong", [{"count": 0}, {"mig_profile": "5g.40gb"}, {"mig_profile": "3g.96gb"}])
def test_a_bad_accelerator_is_refused_by_field(api_for, operator, wrong):
    assert api_for(operator).post("/api/v1/accelerators/", GPUS | wrong).json().keys() == wrong.keys()


def test_neither_a_pool_nor_an_accelerator_can_undo_another_pools_claim(api_for, client_for, operator):
    make_pool("own"), make_pool("shared")
    api = api_for(operator)
    pk = api.post("/api/v1/accelerators/", GPUS).json()["id"]
    assert api.patch("/api/v1/pools/own/", {"boundary": "mig_slice", "accelerators": ["a1"]}).status_code == 200

    page = client_for(operator).post(f"/accelerators/{pk}/edit/", GPUS | {"mig_profile": ""})
    assert "Own claims a MIG slice, but a1 has no MIG profile." in page.text
    assert Accelerator.objects.get().mig_profile == "3g.40gb"

    api.patch("/api/v1/pools/own/", {"boundary": "own_gpu"})
    reply = api.patch("/api/v1/pools/shared/", {"accelerators": ["a1"]})
    assert reply.json() == {"accelerators": ["Own cannot have a1 as its own while Shared lists it."]}
    assert not Pool.objects.get(slug="shared").accelerators.exists()
