"""What needs one person today."""

from apps.accounts.models import User
from apps.common.permissions import Permission
from apps.operations.attention import alerts, billing, duties, infrastructure, isolation, policy, tenants
from apps.operations.attention.items import Group

SOURCES = (
    ("Audit log", "bad", Permission.VIEW_AUDIT, infrastructure.audit_head),
    ("Broken", "bad", Permission.VIEW_INFRASTRUCTURE, infrastructure.broken),
    ("Isolation", "bad", Permission.VIEW_ISOLATION, isolation.unproven),
    ("Isolation", "bad", None, isolation.own_faults),
    ("Suspended", "warn", None, tenants.suspended),
    ("Alerts", "warn", None, alerts.unacknowledged),
    ("Requests to review", "busy", Permission.REVIEW_REQUESTS, policy.to_review),
    ("Policy", "warn", Permission.SET_POLICY, policy.policy),
    ("Recurring tasks", "warn", None, duties.due),
    ("People who have left", "warn", Permission.CONTROL_TENANTS, tenants.left_behind),
    ("Log imports", "warn", Permission.IMPORT_LOGS, billing.unassigned_calls),
    ("Pools with no rate", "warn", Permission.SET_RATES, billing.unpriced),
    ("Month end", "busy", Permission.MANAGE_BILLING, billing.month_end),
    ("Your requests", "busy", None, tenants.own_requests),
    ("Your tenants", "warn", None, tenants.own_tenants),
)


def needs_attention(user: User) -> list[Group]:
    groups = (
        Group(title, tone, list(find(user))) for title, tone, needed, find in SOURCES if not needed or user.can(needed)
    )
    return [group for group in groups if group.items]
