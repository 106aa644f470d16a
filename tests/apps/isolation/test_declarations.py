import json
from datetime import timedelta

import pytest
from django.core.exceptions import ValidationError
from django.utils import timezone

from apps.audit.models import Entry
from apps.catalog import services as catalog_services
from apps.catalog.models import Accelerator
from apps.isolation.exports import evidence_between
from apps.isolation.models import NetworkProbe, Topic
from apps.isolation.pool_evidence import declared
from apps.isolation.services import declarations
from apps.isolation.services.network_probes import set_addresses
from tests.support.factories import engine_facts

URL = "/api/v1/pools/shared/declarations/"


def sign(operator, pool, topic=Topic.KV):
    return declarations.sign(operator, pool, topic=topic.value, wording=topic.wording(pool), basis="The manifest.")


def states(pool):
    return {each.topic.value: each.state for each in declared(pool)}


def run_version(pool, version):
    catalog_services.store_reading(pool, {pool.endpoints.get().url: engine_facts(version=version)})


def test_only_the_exact_wording_is_signed_and_the_log_keeps_it(pool, operator, api_for):
    api = api_for(operator)
    wording = api.get(f"{URL}topics/").json()[-1]["wording"]
    signature = {"topic": "kv", "wording": wording, "basis": "The manifest."}

    assert wording in api.post(URL, signature | {"wording": "All is well."}).json()["wording"][0]
    signed = api.post(URL, signature).json()

    assert (signed["state"], signed["signed_by"]) == ("stated", operator.email)
    assert Entry.objects.get(action="declaration.signed").details["wording"] == wording
    assert "still stands" in api.post(URL, signature).json()["non_field_errors"][0]


def test_mig_is_asked_only_of_a_pool_on_slices(pool, slice_pool, operator):
    assert ("mig" in states(pool), "mig" in states(slice_pool)) == (False, True)
    with pytest.raises(ValidationError, match="does not run on MIG"):
        sign(operator, pool, Topic.MIG)


def test_an_upgrade_ends_a_declaration_for_good(pool, operator, security):
    sign(operator, pool)
    run_version(pool, "0.32.0")
    declarations.record_lapses()
    assert states(pool)["kv"] == "stated"

    run_version(pool, "0.33.0")
    assert states(pool)["kv"] == "lapsed"
    declarations.record_lapses()
    run_version(pool, "0.32.0")

    assert states(pool)["kv"] == "lapsed"
    for person in (operator, security):
        assert person.notifications.get(subject__contains="declaration").body == "The pool's engines changed."


def test_hardware_ends_all_declarations_and_addresses_only_that_on_the_network(pool, operator):
    gpu = Accelerator.objects.create(name="a", node="n", gpu_model="H100", count=1, memory_gb=80)
    pool.accelerators.add(gpu)
    sign(operator, pool)
    sign(operator, pool, Topic.NETWORK)

    set_addresses(operator, pool, ["node.example:1"])
    assert states(pool) == {"network": "lapsed", "kv": "stated"}

    Accelerator.objects.update(node="elsewhere")
    assert states(pool)["kv"] == "lapsed"
    sign(operator, pool)
    assert states(pool)["kv"] == "stated"


def test_a_declaration_is_withdrawn_once_and_security_hears(pool, operator, security, api_for):
    api, url = api_for(operator), f"{URL}{sign(operator, pool).pk}/withdraw/"

    assert api.post(url, {"reason": "LMCache is on."}).json()["state"] == "withdrawn"
    assert api.post(url, {"reason": "Again."}).status_code == 400
    assert security.notifications.get(subject__contains="declaration").body == "LMCache is on."


def test_a_renamed_pool_makes_the_signer_read_again(pool, operator, client_for):
    browser, url = client_for(operator), "/pools/shared/declarations/sign/kv/"
    filled = {"wording": Topic.KV.wording(pool), "basis": "The manifest.", "agreed": "on"}
    pool.name = "Renamed"
    pool.save()

    form = browser.post(url, filled).context["form"]

    assert (list(form.errors), form["basis"].value()) == (["wording"], "The manifest.")
    assert browser.post(url, filled | {"wording": form["wording"].value()}).status_code == 302


def test_the_export_holds_what_counted_in_the_period(pool, operator, upload):
    now, day = timezone.now(), timedelta(days=1)
    _, counted = upload(pool), upload(pool, seen="open")
    NetworkProbe.objects.update(created_at=now - 200 * day)
    inside = upload(pool)
    declarations.withdraw(operator, sign(operator, pool), "Unsure.")

    present = json.loads(json.dumps(evidence_between(now - day, now + day)))
    later = evidence_between(now + day, now + 2 * day)

    assert [probe["id"] for probe in present["network_probes"]] == [inside.pk, counted.pk]
    assert [each["wording"] for each in present["declarations"]] == [Topic.KV.wording(pool)]
    assert ([probe["id"] for probe in later["network_probes"]], later["declarations"]) == ([inside.pk], [])
