"""Endpoints that had passed go on serving, and calls that had failed are stopped."""

import uuid
from typing import Any

from django.db import migrations

from tenancy_gateway.engine_check import settings_of

AGAIN = "Check the pool again, which names the part at fault and reopens the rest."
LEAKS = ("Cache", "Access", "Exposure")


def admit(apps: Any, schema_editor: Any) -> None:
    for endpoint in apps.get_model("catalog", "Endpoint").objects.all():
        endpoint.admission_id = uuid.uuid4()
        verdict, run, lead = _latest(endpoint, before=None)
        if verdict == "fail":
            endpoint.state, endpoint.state_reason = "failed", lead["reason"]
            _, passed, _ = _latest(endpoint, before=run)
            found = {"area": lead["area"], "reason": lead["reason"], "remedy": AGAIN, "run": run.pk}
            since = passed.finished_at if passed else endpoint.pool.created_at
            endpoint.pool.faults.create(
                part="engine", endpoint=endpoint.url, stops_calls=False, exposed_since=since, **found
            )
        elif verdict:
            facts = endpoint.facts
            endpoint.state, endpoint.admitted_at = "serving", run.finished_at
            endpoint.state_reason = "It passed its check."
            if verdict == "accepted":
                endpoint.accepted_settings = settings_of(facts["version"], facts["block_size"], facts["prefix_caching"])
        endpoint.save()


def _latest(endpoint: Any, before: Any) -> tuple[str, Any, Any]:
    """Its latest verdict that counts, the run and a result. Before a run that failed, only a pass counts."""
    runs = endpoint.pool.runs.defer("measurements").order_by("-pk")
    for run in (runs.filter(pk__lt=before.pk) if before else runs).iterator(chunk_size=20):
        here = [each for each in run.findings if each.get("endpoint") == endpoint.url]
        fail = next((each for each in here if each["verdict"] == "fail"), None)
        if fail and not before:
            return "fail", run, fail
        if not fail and any(each["area"] == "Cache" for each in here):
            if all(each["verdict"] == "pass" for each in here):
                return "pass", run, None
            if run.checks.exclude(accepted_by=None).exists():
                return "accepted", run, None
    return "", None, None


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
                    "remedy": AGAIN,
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
