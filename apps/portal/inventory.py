"""One row for each tenant, with what several apps know of it, in a fixed number of queries."""

from typing import Any

import django_filters
from django.db.models import OuterRef, Prefetch, QuerySet, Subquery
from django.db.models.functions import Coalesce

from apps.accounts.models import User
from apps.catalog.boundaries import Boundary
from apps.catalog.models import DataClass
from apps.common.lists import Search
from apps.isolation.models import CheckRun
from apps.salts.models import SaltState, SaltVersion
from apps.tenants.models import Grant, ShownState, Tenant


def inventory(user: User) -> QuerySet[Tenant]:
    """Adds `shown_state`, `current_grants`, `salt_since`, `last_verdict` and `last_checked_at`."""
    salts = SaltVersion.objects.filter(state=SaltState.IN_USE).values("written_at")
    of_group = salts.filter(scope__group__sharers__tenant=OuterRef("pk"), scope__group__sharers__left_at=None)
    checks = CheckRun.objects.filter(grant__tenant=OuterRef("pk"))
    # One grant's pass must not hide another's fail. By their names, the verdicts sort worst first.
    worst = CheckRun.objects.standing().filter(grant__tenant=OuterRef("pk")).order_by("verdict")
    grants = Grant.objects.current().select_related("model", "pool")
    return (
        Tenant.objects.visible_to(user)
        .with_shown_state()
        .select_related("data_class")
        .prefetch_related("memberships__user", "approvers", Prefetch("grants", grants, "current_grants"))
        .annotate(
            salt_since=Coalesce(Subquery(of_group[:1]), Subquery(salts.filter(scope__tenant=OuterRef("pk"))[:1])),
            last_verdict=Coalesce(Subquery(worst.values("verdict")[:1]), Subquery(checks.values("verdict")[:1])),
            last_checked_at=Subquery(checks.values("created_at")[:1]),
        )
    )


class TenantFilter(django_filters.FilterSet):
    q = Search("name", "slug", "cost_centre", "memberships__user__email", "memberships__user__name")
    state = django_filters.ChoiceFilter("shown_state", label="State", choices=ShownState.choices)
    data_class = django_filters.ModelChoiceFilter(queryset=DataClass.objects.all(), to_field_name="slug")
    model = django_filters.ChoiceFilter("model__name", label="Model", method="by_grant")
    pool = django_filters.ChoiceFilter("pool__slug", label="Pool", method="by_grant")
    boundary = django_filters.ChoiceFilter(
        "pool__boundary", label="Boundary", method="by_grant", choices=Boundary.choices
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # From the viewer's own rows, since a pool's name may say whose it is.
        grants = Grant.objects.current().filter(tenant__in=self.queryset.values("pk")).distinct()

        def choices(value: str, label: str) -> QuerySet:
            return grants.order_by(label).values_list(value, label)

        self.filters["model"].extra["choices"] = lambda: choices("model__name", "model__name")
        self.filters["pool"].extra["choices"] = lambda: choices("pool__slug", "pool__name")

    def by_grant(self, tenants: QuerySet[Tenant], field: str, value: str) -> QuerySet[Tenant]:
        return tenants.filter(pk__in=Grant.objects.current().filter(**{field: value}).values("tenant"))
