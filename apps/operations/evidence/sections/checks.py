from django.db.models import Q

from apps.audit.actions import Action
from apps.audit.models import Entry
from apps.isolation.exports import evidence_between, runs_between
from apps.isolation.models import CheckRun, Declaration, NetworkProbe, PoolAcceptance, PoolRun
from apps.operations.evidence.exhibits import Document, Section, Table
from apps.operations.periods import Period
from tenancy_probe.verdict import Verdict


def section(period: Period) -> Section:
    around = evidence_between(period.start, period.end)
    runs = runs_between(period.start, period.end)
    return Section(
        "Check runs",
        [
            "A check run measures a pool through the tenants' endpoint. It shows what held when it ran. Inconclusive "
            "means that it could not have seen a leak. An operator's declaration is what they say, and is not measured."
        ],
        [
            _runs(period),
            _by_tenant(period),
            _accepted(period),
            _accepted_pools(period),
            _probes(period),
            _declarations(period),
        ],
        [
            Document.json_lines("checks/runs.jsonl", "Each run, with its fingerprint and raw samples", runs),
            Document.json("checks/surroundings.json", "Network probes, declarations and load tests in full", around),
        ],
    )


def _runs(period: Period) -> Table:
    runs = PoolRun.objects.filter(period.holds("finished_at")).without_samples().select_related("pool")
    return Table(
        "checks/runs.csv",
        "Runs in the period, newest first",
        ["Run", "Pool", "Finished", "Occasion", "Verdict", "Checks", "Those that did not pass"],
        (
            (
                *(run.pk, run.pool.slug, run.finished_at, run.occasion, run.verdict, len(run.results)),
                list(dict.fromkeys(f"{r.name}: {r.reason}" for r in run.results if r.verdict != Verdict.PASS)),
            )
            for run in runs.iterator(chunk_size=100)
        ),
    )


def _by_tenant(period: Period) -> Table:
    of_each = ("grant__tenant__slug", "grant__model__name", "grant__pool__slug")
    latest = CheckRun.objects.filter(period.holds("created_at")).order_by(*of_each, "-pk").distinct(*of_each)
    columns = dict(zip(of_each, ("Tenant", "Model", "Pool"), strict=True))
    columns |= {"created_at": "Checked", "salt_version": "Salt version", "verdict": "Verdict"}
    return Table.of("checks/tenants.csv", "Each tenant's last check in the period", latest, columns)


def _accepted(period: Period) -> Table:
    """With those of an earlier day that were accepted in the period, which the last pack may have come too soon for."""
    entries = Entry.objects.filter(period.holds("time"), action=Action.CHECK_ACCEPTED, target_type="isolation.checkrun")
    accepted_then = Q(pk__in=list(entries.values_list("target_id", flat=True)))
    checks = CheckRun.objects.filter(period.holds("created_at") | accepted_then).exclude(accepted_by=None)
    columns = {
        "created_at": "Checked",
        "grant__tenant__slug": "Tenant",
        "grant__pool__slug": "Pool",
        "accepted_by__email": "Accepted by",
        "acceptance_reason": "Reason",
    }
    return Table.of("checks/accepted.csv", "Inconclusive checks that security accepted", checks, columns)


def _accepted_pools(period: Period) -> Table:
    standing = PoolAcceptance.objects.filter(period.overlaps("accepted_at", "withdrawn_at"))
    columns = {
        "pool__slug": "Pool",
        "accepted_by__email": "Accepted by",
        "accepted_at": "From",
        "withdrawn_at": "Until",
        "reason": "Reason",
    }
    return Table.of("checks/accepted-pools.csv", "Pools accepted with prefix caching off", standing, columns)


def _probes(period: Period) -> Table:
    columns = {
        "created_at": "When",
        "pool__slug": "Pool",
        "vantage": "From",
        "host": "Host",
        "run_by__email": "Run by",
        "verdict": "Verdict",
    }
    probes = NetworkProbe.objects.filter(period.holds("created_at"))
    return Table.of("checks/network-probes.csv", "Network probes in the period", probes, columns)


def _declarations(period: Period) -> Table:
    columns = {
        "pool__slug": "Pool",
        "wording": "Statement",
        "signed_by__email": "Signed by",
        "signed_at": "From",
        "ended_at": "Until",
    }
    signed = Declaration.objects.filter(period.overlaps("signed_at", "ended_at"))
    return Table.of("checks/statements.csv", "Operators' declarations: stated, not measured", signed, columns)
