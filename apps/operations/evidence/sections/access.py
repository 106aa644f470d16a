from apps.accounts.models import ApiToken, User
from apps.gateways.models import Key
from apps.operations.evidence.exhibits import Section, Table
from apps.operations.periods import Period
from apps.tenants.models import Grant, MemberGroup, Membership, Suspension


def section(period: Period) -> Section:
    people = {"email": "Person", "name": "Name", "roles": "Roles", "is_active": "Active", "last_login": "Last sign-in"}
    members = {"tenant__slug": "Tenant", "user__email": "Person", "role": "Role", "user__is_active": "Active"}
    groups = {"tenant__slug": "Tenant", "group": "Group", "role": "Role"}
    return Section(
        "Access lists",
        ["Keys and tokens are listed by name. Neither they nor their digests are in this pack."],
        [
            _grants(period),
            _suspensions(period),
            _keys(period),
            _tokens(period),
            Table.of("access/people.csv", "People with a role, when built", User.objects.exclude(roles=[]), people),
            Table.of("access/members.csv", "Members, when built", Membership.objects.order_by("tenant", "pk"), members),
            Table.of("access/groups.csv", "Sign-on groups of tenants, when built", MemberGroup.objects.all(), groups),
        ],
    )


def _grants(period: Period) -> Table:
    grants = Grant.objects.filter(period.overlaps("created_at", "ended_at")).select_related("tenant", "model", "pool")
    return Table(
        "access/grants.csv",
        "Grants in force in the period",
        ["Tenant", "Model", "Pool", "Request", "Approved by", "Live from", "Expires", "Ended", "Why it ended"],
        (
            (
                *(each.tenant.slug, each.model, each.pool.slug, each.request_number, list(each.approvers.all())),
                *(each.live_at, each.expires_at, each.ended_at, each.end_reason),
            )
            for each in grants.prefetch_related("approvers")
        ),
    )


def _suspensions(period: Period) -> Table:
    suspensions = Suspension.objects.filter(period.overlaps("started_at", "ended_at"))
    columns = {
        "tenant__slug": "Tenant",
        "started_at": "From",
        "ended_at": "Until",
        "suspended_by__email": "By, if a person",
        "reason": "Reason",
    }
    return Table.of("access/suspensions.csv", "Suspensions in the period", suspensions, columns)


def _keys(period: Period) -> Table:
    keys = Key.objects.filter(period.overlaps("created_at", "revoked_at", "expires_at"), pending=False)
    columns = {
        "tenant__slug": "Tenant",
        "id": "Key id",
        "name": "Name",
        "created_by__email": "Made by",
        "created_at": "Made",
        "expires_at": "Expires",
        "revoked_at": "Revoked",
        "replaced_by": "Rotated to",
    }
    return Table.of("access/keys.csv", "Keys valid in the period", keys.order_by("tenant", "created_at"), columns)


def _tokens(period: Period) -> Table:
    tokens = ApiToken.objects.filter(period.overlaps("created_at", "revoked_at", "expires_at"))
    columns = {
        "user__email": "Person",
        "name": "Name",
        "read_only": "Read-only",
        "created_at": "Made",
        "expires_at": "Expires",
        "revoked_at": "Revoked",
    }
    return Table.of("access/tokens.csv", "Tokens for the portal's API valid in the period", tokens, columns)
