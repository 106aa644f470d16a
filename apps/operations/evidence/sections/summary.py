from apps.audit.actions import Action
from apps.audit.models import Entry
from apps.isolation.models import PoolRun
from apps.isolation.proofs import proofs
from apps.operations.evidence.exhibits import Section, Table
from apps.operations.models import Completion, Duty
from apps.operations.periods import Period
from apps.operations.register.facts import pools_in_use
from apps.operations.register.models import DutyState
from apps.operations.releases.queries import uncovered_pools
from apps.tenants.breaches import find_breaches
from tenancy_probe.verdict import Verdict

_COUNTED = {
    "Requests approved": Action.REQUEST_APPROVED,
    "Requests denied": Action.REQUEST_DENIED,
    "Suspensions": Action.TENANT_SUSPENDED,
    "Policy exceptions granted": Action.EXCEPTION_GRANTED,
    "Inconclusive checks accepted": Action.CHECK_ACCEPTED,
    "Salts written": Action.SALT_WRITTEN,
    "Keys revoked": Action.KEY_REVOKED,
}


def section(period: Period) -> Section:
    entries, runs = Entry.objects.filter(period.holds("time")), PoolRun.objects.filter(period.holds("finished_at"))
    states = [duty.state for duty in Duty.objects.register()]
    done = list(Completion.objects.filter(period.holds("done_at")))
    during = {
        **{f"Check runs: {verdict}": runs.filter(verdict=verdict).count() for verdict in Verdict},
        **{label: entries.filter(action=action).count() for label, action in _COUNTED.items()},
        "Recurring tasks done": len(done),
        "Recurring tasks done late": sum(each.days_late > 0 for each in done),
    }
    in_use = proofs(pools_in_use())
    open_now = {
        "Pools with tenants whose proof is missing, or not a pass": sum(p.verdict != Verdict.PASS for p in in_use),
        "Pools with tenants whose proof is stale": sum(bool(proof.why_stale) for proof in in_use),
        "Breaches of policy with no exception": sum(not breach.exception for breach in find_breaches()),
        "Pools on an engine release that is not signed off": len(uncovered_pools()),
        "Recurring tasks with no owner": states.count(DutyState.UNOWNED),
        "Recurring tasks overdue": states.count(DutyState.OVERDUE),
    }
    return Section(
        "Summary",
        [],
        [
            Table("summary/period.csv", "In the period", ["What", "Count"], during.items()),
            Table("summary/open.csv", "Open when the pack was built", ["What", "Count"], open_now.items()),
        ],
    )
