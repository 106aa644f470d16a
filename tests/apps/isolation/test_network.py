from datetime import timedelta

import pytest
from django.utils import timezone

from apps.audit.models import Entry
from apps.isolation.models import NetworkProbe, ProbeToken
from apps.isolation.pool_evidence import results_for, standings, unmet_demand
from apps.isolation.services import network_probes
from apps.isolation.services.network_probes import ask_for_probes, set_addresses
from apps.jobs.models import Job
from apps.tenants.jobs import Provision
from tests.support.api import CheckedClient
from tests.support.factories import data_class, make_tenant

NETWORK, PROBING = "/api/v1/pools/shared/network/", "/api/v1/network-probe/"


def bearing(pool, sensitivity):
    return [result.verdict for result in results_for(pool, [data_class(sensitivity)])]


def states(pool):
    return [standing.state for standing in standings(pool)]


def age(days):
    NetworkProbe.objects.update(created_at=timezone.now() - timedelta(days=days))


def subjects(user, word):
    return list(user.notifications.filter(subject__contains=word).values_list("subject", flat=True))


def test_addresses_are_normalised_and_audited(pool, operator, api_for):
    sent = ["Node-2.example:29500", "[FD00:0::2]:6379", "node-2.example:29500"]

    reply = api_for(operator).put(NETWORK, {"addresses": sent})

    assert sorted(reply.json()["addresses"]) == ["[fd00::2]:6379", "node-2.example:29500"]
    assert Entry.objects.get(action="network.addresses_set").details["changes"]["addresses"][0] == []


def test_a_bad_address_is_named_and_changes_nothing(pool, operator, api_for):
    set_addresses(operator, pool, ["node.example:1"])
    api = api_for(operator)

    for bad in ("node", "node:0", "node:65536", "http://node:1", "192.0.2.256:1", "192.0.2:1", "0.0.0.0:1", "[:]:1"):
        assert bad in api.put(NETWORK, {"addresses": ["fine.example:1", bad]}).json()["addresses"][0]

    assert api.get(NETWORK).json()["addresses"] == ["node.example:1"]


def test_a_probe_token_opens_one_route_until_it_is_used(pool, operator, api_for, monkeypatch):
    monkeypatch.setattr(network_probes, "is_up", lambda url: True)
    issued = api_for(operator).post(f"{NETWORK}tokens/", {"vantage": "tenant"}).json()
    host = CheckedClient(issued["token"])
    [address] = host.get(PROBING).json()["addresses"]

    def send(address=address, **more):
        seen = [{"address": address, "seen": "open", "ips": ["192.0.2.7"]}]
        return host.post(PROBING, {"host": "app-7", "observations": seen, **more})

    assert host.get(NETWORK).status_code == 401
    assert send("elsewhere.example:1").status_code == send(verdict="pass").status_code == 400
    assert send().json()["verdict"] == "fail"
    assert send().status_code == host.get(PROBING).status_code == 401
    assert Entry.objects.get(action="network.probed").actor == operator.email


@pytest.mark.parametrize("change", ["expired", "issuer left", "issuer lost the role"])
def test_a_probe_token_ends(pool, operator, change):
    host = CheckedClient(network_probes.issue_token(operator, pool, "tenant").token)
    assert host.get(PROBING).status_code == 200

    if change == "expired":
        ProbeToken.objects.update(expires_at=timezone.now())
    else:
        operator.is_active, operator.roles = (False, operator.roles) if change == "issuer left" else (True, [])
        operator.save()

    assert host.get(PROBING).status_code == 401


def test_absence_bears_on_the_verdict_only_where_a_class_demands_a_probe(pool, upload):
    assert states(pool) == ["not checked", "not checked"]
    assert (bearing(pool, "confidential"), unmet_demand(pool, data_class("confidential"))) == ([], "")
    assert bearing(pool, "restricted") == ["inconclusive", "inconclusive"]

    upload(pool, "tenant")
    assert "passed from a monitoring host." in unmet_demand(pool, data_class("restricted"))

    upload(pool, "monitoring")
    assert (bearing(pool, "restricted"), unmet_demand(pool, data_class("restricted"))) == ([], "")


def test_the_demo_demands_no_probe(db, settings):
    settings.DEMO = True

    assert not data_class("restricted").needs_network_probe


def test_a_pass_goes_out_of_date_with_its_addresses_and_with_age(pool, operator, upload):
    upload(pool, "tenant")
    upload(pool, "monitoring")
    age(89)
    assert states(pool) == ["pass", "pass"]

    set_addresses(operator, pool, ["node.example:29500"])
    assert states(pool) == ["out of date", "pass"]

    age(91)
    assert states(pool) == ["out of date", "out of date"]
    assert (bearing(pool, "restricted"), bearing(pool, "internal")) == (["inconclusive"] * 2, [])


def test_a_fail_alerts_security_and_only_a_pass_clears_it(pool, operator, security, upload):
    make_tenant(pool=pool)

    upload(pool, seen="open")
    assert subjects(security, "network probe") == ["Shared failed a network probe from a tenant-side host"]
    assert Job.objects.filter(subject=pool.job_subject, arguments__pool=pool.pk).exists()

    assert upload(pool, up=False).verdict == "inconclusive"
    set_addresses(operator, pool, ["node.example:29500"])
    age(400)
    assert bearing(pool, "public") == ["fail"]

    upload(pool)
    assert bearing(pool, "public") == []
    assert subjects(security, "cleared")


def test_the_last_demanded_pass_lets_provisioning_go_on(slice_pool, upload):
    make_tenant(pool=slice_pool, sensitivity="restricted", live=False)
    provisioning = Job.objects.filter(kind=Provision.name)
    provisioning.update(state="failed")

    upload(slice_pool, "tenant")
    assert provisioning.get().state == "failed"

    upload(slice_pool, "monitoring")
    assert provisioning.get().state == "waiting"


def test_people_are_asked_once_for_a_demanded_probe_and_before_it_lapses(pool, slice_pool, operator, security, upload):
    make_tenant("beta", pool=pool)
    make_tenant(pool=slice_pool, sensitivity="restricted", live=False)
    upload(slice_pool, "tenant")
    age(80)

    ask_for_probes()
    ask_for_probes()

    for person in (operator, security):
        assert sorted(subjects(person, "network probe")) == [
            "Slice needs a network probe from a monitoring host",
            "Slice will soon need a new network probe from a tenant-side host",
        ]
