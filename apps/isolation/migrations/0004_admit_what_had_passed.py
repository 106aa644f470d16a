"""Endpoints that had passed go on serving, and calls that had failed are stopped."""

import uuid
from typing import Any

from django.db import migrations
from django.utils import timezone

from tenancy_gateway.engine_check import settings_of

LEAKS = ("Cache", "Access", "Exposure")


def admit(apps: Any, schema_editor: Any) -> None:
    for endpoint in apps.get_model("catalog", "Endpoint").objects.all():
        endpoint.admission_id = uuid.uuid4()
        if run := _pass_of(endpoint):
            facts = endpoint.facts
            endpoint.state, endpoint.state_reason = "serving", "It passed its check."
            endpoint.admitted_at, endpoint.state_since = run.finished_at, timezone.now()
            # Until its next run, a gateway that cannot repeat the proof takes the old one's word.
            endpoint.accepted_settings = settings_of(facts["version"], facts["block_size"], facts["prefix_caching"])
        endpoint.save()


def _pass_of(endpoint: Any) -> Any:
    """The latest run that passed it or was accepted, unless a later one failed it."""
    for run in endpoint.pool.runs.defer("measurements").order_by("-pk").iterator(chunk_size=20):
        here = [each for each in run.findings if each.get("endpoint") == endpoint.url]
        verdicts = {each["verdict"] for each in here}
        if "fail" in verdicts:
            return None
        if any(each["area"] == "Cache" for each in here) and (
            verdicts == {"pass"} or run.checks.exclude(accepted_by=None).exists()
        ):
            return run
    return None


def stop_failed_calls(apps: Any, schema_editor: Any) -> None:
    for grant in apps.get_model("tenants", "Grant").objects.filter(ended_at=None).exclude(live_at=None):
        last = grant.checks.exclude(verdict="inconclusive", clears_fail=False).order_by("-pk").first()
        leaks = [each for each in last.evidence if each["verdict"] == "fail" and each["area"] in LEAKS] if last else []
        if leaks:
            passed = grant.checks.filter(verdict="pass").order_by("-pk").first()
            grant.pool.faults.get_or_create(
                part="gateway",
                tenant=grant.tenant.slug,
                defaults={
                    "stops_calls": True,
                    "area": leaks[0]["area"],
                    "reason": f"{leaks[0]['reason']} That run could not tell the gateway's fault from an engine's.",
                    "remedy": "Check the pool again, which names the part at fault and reopens the rest.",
                    "exposed_since": passed.created_at if passed else grant.live_at,
                    "found_at": last.created_at,
                    "run": last.run_id,
                },
            )


class Migration(migrations.Migration):
    dependencies = [("isolation", "0003_asked_again"), ("catalog", "0004_endpoint_admission")]

    operations = [
        migrations.RunPython(admit, migrations.RunPython.noop),
        migrations.RunPython(stop_failed_calls, migrations.RunPython.noop),
    ]
