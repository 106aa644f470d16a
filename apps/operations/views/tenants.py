from datetime import datetime
from typing import Any

import django_tables2 as tables
from django.db.models import BooleanField, QuerySet
from django.utils import timezone

from apps.common.lists import BadgeColumn, ListPage, NamesColumn, NumberColumn, YesNoColumn
from apps.common.views import Page
from apps.gateways.selectors import gateway_urls
from apps.isolation.models import CheckRun
from apps.isolation.services.acceptance import why_not_acceptable
from apps.jobs.kinds import JobKind
from apps.jobs.models import UNFINISHED, Job, JobState
from apps.operations.inventory import TenantFilter, inventory
from apps.salts.selectors import deadlines, salt_in_use, salts_in_use, versions_of
from apps.tenants.breaches import find_breaches
from apps.tenants.models import PROFILE_FIELDS, TERM_FIELDS, Grant, Tenant, TopUp, in_words
from apps.tenants.views.base import OneTenant
from apps.usage import selectors as usage_selectors
from tenancy_probe.verdict import Verdict

# The overview lists every field of the profile and the terms, apart from these.
_WORDED_IN_TEMPLATE = {
    *("name", "kind", "purpose", "data_description", "cost_centre", "ttft_objective_ms", "data_class", "untrusted"),
    *("requests_per_minute", "tokens_per_minute", "concurrent_requests", "monthly_budget", "budget_stops"),
}
_ON_OTHER_TABS = {"cache_mode", "requests_per_day", "typical_input_tokens", "typical_output_tokens"}


class GrantsColumn(NamesColumn):
    def __init__(self, label: str, part: str) -> None:
        super().__init__(label, accessor="current_grants")
        self.part = tables.A(part)

    def value(self, value: list[Grant]) -> str:
        return super().value([self.part.resolve(grant) for grant in value])


class TenantTable(tables.Table):
    name = tables.Column("Tenant", linkify=True)
    slug = tables.Column("Short name", visible=False)
    state = BadgeColumn("State", accessor="shown_state")
    data_class = tables.Column("Data class", order_by="data_class__rank")
    models = GrantsColumn("Models", "model")
    pools = GrantsColumn("Pool", "pool")
    boundaries = GrantsColumn("Boundary", "pool__get_boundary_display")
    owners = NamesColumn("Owner")
    approvers = NamesColumn("Approver")
    salt_since = NumberColumn("Salt age, days", order_by="-salt_since")
    last_verdict = BadgeColumn("Last check", order_by="last_checked_at")
    last_checked_at = tables.Column("Checked at", visible=False)
    cost_centre = tables.Column(visible=False)
    monthly_budget = tables.Column(visible=False)
    kind = tables.Column(visible=False)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """The export ends with the rest of the profile and the terms."""
        rest = []
        for name in (*PROFILE_FIELDS, *TERM_FIELDS):
            if name not in self.base_columns:
                column = YesNoColumn if isinstance(Tenant._meta.get_field(name), BooleanField) else tables.Column
                rest.append((name, column(visible=False, orderable=False)))
        super().__init__(*args, extra_columns=rest, **kwargs)

    def render_salt_since(self, value: datetime) -> int:
        return (timezone.now() - value).days

    value_salt_since = render_salt_since

    # A spreadsheet is read away from the portal, where a name alone is ambiguous.
    def value_owners(self, record: Tenant) -> str:
        return ", ".join(owner.email for owner in record.owners)

    def value_approvers(self, record: Tenant) -> str:
        return ", ".join(approver.email for approver in record.approvers.all())


class TenantList(ListPage):
    title = "Tenants"
    template_name = "operations/tenants.html"
    table_class = TenantTable
    filterset_class = TenantFilter
    empty = "No tenants yet. A tenant appears here when security approves a request."

    def get_queryset(self) -> QuerySet[Tenant]:
        return inventory(self.user)


class Overview(OneTenant, Page):
    template_name = "operations/tenant.html"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        tenant = self.tenant
        grants = list(tenant.grants.current().select_related("model", "pool"))
        job = Job.objects.filter(tenant=tenant.slug, kind__in=[JobKind.PROVISION, JobKind.OFFBOARD]).first()
        has_keys = tenant.keys.exists()
        latest_checks = filter(None, (grant.checks.first() for grant in grants if not grant.live_at))
        return super().get_context_data(
            tenant=tenant,
            grants=grants,
            # A finished job stays in view until the tenant is in use.
            job=job if job and (job.state != JobState.DONE or not has_keys or tenant.offboarded) else None,
            unpassed=[
                (check, not why_not_acceptable(check)) for check in latest_checks if check.verdict != Verdict.PASS
            ],
            has_keys=has_keys,
            suspension=tenant.suspensions.filter(ended_at=None).first(),
            breaches=[breach for breach in find_breaches() if breach.tenant == tenant],
            open_request=tenant.requests.under_review().first(),
            month=usage_selectors.summary(tenant.slug, *usage_selectors.this_month()),
            top_up=TopUp.objects.this_month().get(tenant.slug),
            endpoints=gateway_urls(tenant),
            other_profile=self.facts(PROFILE_FIELDS),
            other_terms=self.facts(TERM_FIELDS),
        )

    def facts(self, names: list[str]) -> list[tuple[str, str]]:
        listed = [name for name in names if name not in _WORDED_IN_TEMPLATE | _ON_OTHER_TABS]
        return [in_words(Tenant._meta.get_field(name), getattr(self.tenant, name)) for name in listed]


class Isolation(OneTenant, Page):
    template_name = "operations/isolation.html"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        tenant, salt = self.tenant, salt_in_use(self.tenant)
        subjects = {tenant.job_subject, salt.scope.job_subject} if salt else {tenant.job_subject}
        jobs = Job.objects.filter(subject__in=subjects)
        deadline = deadlines(salts_in_use()).get(salt.scope_id) if salt else None
        checks = CheckRun.objects.filter(grant__tenant=tenant).select_related("grant__model", "grant__pool")
        return super().get_context_data(
            tenant=tenant,
            salt=salt,
            deadline=deadline,
            overdue=deadline and deadline < timezone.now(),
            versions=versions_of(tenant)[:20],
            checks=checks[:20],
            job=jobs.filter(kind__in=[JobKind.ROTATE_SALT, JobKind.CHECK_TENANT]).first(),
            working=jobs.filter(state__in=UNFINISHED).exists(),
            groups=[sharer.group for sharer in tenant.sharing.filter(left_at=None).select_related("group")],
        )
