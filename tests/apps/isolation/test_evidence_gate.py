from apps.catalog.models import DataClass
from tests.support.factories import run_jobs


def test_a_demanded_probe_cannot_be_waived_opens_the_grant_and_suspends_when_it_fails(
    platform, upload, security, api_for
):
    DataClass.objects.filter(slug="confidential").update(needs_network_probe=True)
    tenant = platform.provision(sensitivity="confidential")

    def state_after(*probes):
        for probe in probes:
            upload(platform.pool, *probe)
        run_jobs()
        tenant.refresh_from_db()
        return tenant.state

    check = tenant.grants.get().checks.first()
    waiver = api_for(security).post(f"/api/v1/tenants/alpha/checks/{check.pk}/accept/", {"reason": "In a hurry."})

    assert "only after a network probe" in waiver.json()["non_field_errors"][0]
    assert state_after(["tenant"]) == "verifying"
    assert state_after(["monitoring"]) == "live"
    assert state_after(["tenant", "open"]) == "suspended"
