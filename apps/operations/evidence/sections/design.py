from apps.approvals.models import Approval, Note, NoteKind
from apps.catalog.boundaries import Boundary
from apps.catalog.models import DataClass
from apps.operations.evidence.exhibits import Section, Table
from apps.operations.periods import Period
from apps.tenants.breaches import find_breaches
from apps.tenants.models import PolicyException, Separation, Sharer

DESIGN = (
    "vLLM's prefix cache is common to all its callers, so a prompt that someone else has sent is answered faster "
    "(CVE-2025-46570). On a shared pool the gateway therefore adds a secret cache salt to every request: one for each "
    "tenant, or for each approved sharing group. A client cannot choose, remove or read it, and a request for which "
    "the gateway has no salt is refused. Salts are kept in Vault and in the gateways' memory.",
    "A salt separates prefix-cache reuse and nothing else. Tenants on a shared pool still share model weights, GPU "
    "memory and a scheduler. A tenant's data class sets the weakest boundary that its pool may have.",
    "Nobody approves their own request. A grant goes live after a check has passed, or security has accepted an "
    "inconclusive one on the record.",
)


def section(period: Period) -> Section:
    boundaries = ((boundary.label, boundary.meaning) for boundary in Boundary)
    return Section(
        "Isolation design and decisions",
        DESIGN,
        [
            Table("design/boundaries.csv", "Boundaries, weakest first", ["Boundary", "What it gives"], boundaries),
            _classes(),
            _approvals(period),
            _denials(period),
            _sharing(period),
            _separations(),
            _exceptions(period),
            _breaches(),
        ],
    )


def _classes() -> Table:
    columns = {
        "name": "Class",
        "weakest_boundary": "Weakest boundary",
        "needs_tee": "Needs a TEE",
        "needs_network_probe": "Needs a network probe",
        "may_share_cache": "May share a cache",
        "max_salt_age_days": "Salt age, days",
        "max_key_age_days": "Key age, days",
        "grant_term_days": "Grant term, days",
        "approvers": "Approvers",
        "suspend_on_failed_check": "A failed check suspends",
    }
    return Table.of("design/data-classes.csv", "Data classes, when built", DataClass.objects.all(), columns)


def _approvals(period: Period) -> Table:
    approvals = (
        Approval.objects.filter(period.holds("created_at"))
        .select_related("revision__request__requester", "reviewer", "data_class")
        .prefetch_related("placements__model", "placements__pool")
    )
    return Table(
        "design/approvals.csv",
        "Approvals given in the period",
        ["When", "Request", "Revision", "Tenant", "Requester", "Reviewer", "Class", "Placement", "Reason"],
        (
            (
                *(each.created_at, each.revision.request_id, each.revision.number, each.revision.request.slug),
                *(each.revision.request.requester, each.reviewer, each.data_class),
                *(list(each.placements.all()), each.reason),
            )
            for each in approvals
        ),
    )


def _denials(period: Period) -> Table:
    denials = Note.objects.filter(period.holds("created_at"), kind=NoteKind.DENIAL)
    columns = {
        "created_at": "When",
        "revision__request": "Request",
        "revision__name": "Team",
        "author__email": "Reviewer",
        "text": "Reason",
    }
    return Table.of("design/denials.csv", "Requests denied in the period", denials, columns)


def _sharing(period: Period) -> Table:
    sharers = Sharer.objects.filter(period.overlaps("joined_at", "left_at"))
    columns = {
        "group__name": "Group",
        "tenant__slug": "Tenant",
        "consented_by__email": "Consent of",
        "group__approved_by__email": "Approved by",
        "joined_at": "From",
        "left_at": "Until",
        "group__purpose": "Purpose",
    }
    return Table.of("design/sharing.csv", "Tenants that shared a cache in the period", sharers, columns)


def _separations() -> Table:
    columns = {"first__slug": "Tenant", "second__slug": "Kept apart from", "kind": "Never share a", "reason": "Reason"}
    return Table.of(
        "design/separations.csv", "Never-share pairs, when built", Separation.objects.order_by("pk"), columns
    )


def _exceptions(period: Period) -> Table:
    standing = PolicyException.objects.filter(period.overlaps("created_at", "withdrawn_at"), until__gte=period.start)
    columns = {
        "tenant__slug": "Tenant",
        "description": "Breach",
        "granted_by__email": "Granted by",
        "created_at": "From",
        "until": "Until",
        "withdrawn_at": "Withdrawn",
        "reason": "Reason",
    }
    return Table.of("design/exceptions.csv", "Policy exceptions in force in the period", standing, columns)


def _breaches() -> Table:
    rows = ((breach.tenant.slug, breach.description, breach.state) for breach in find_breaches())
    return Table("design/breaches.csv", "Breaches of policy, when built", ["Tenant", "Breach", "State"], rows)
