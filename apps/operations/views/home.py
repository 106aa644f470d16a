from decimal import Decimal
from typing import Any

from django.db.models import Count
from django.utils import timezone

from apps.approvals.models import AccessRequest
from apps.common.permissions import Permission
from apps.common.views import Page
from apps.operations.attention import needs_attention
from apps.operations.first_steps import first_steps
from apps.tenants.models import ShownState, Tenant
from apps.usage.selectors import month_by_tenant


class Home(Page):
    title = "Home"
    template_name = "operations/home.html"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        usage = month_by_tenant(timezone.localdate())
        own = Tenant.objects.of(self.user).current().with_shown_state()
        context = super().get_context_data(
            first_steps=first_steps(self.user),
            groups=needs_attention(self.user),
            own=[(tenant, usage.get(tenant.slug)) for tenant in own],
            pending=AccessRequest.objects.visible_to(self.user)
            .under_review()
            .filter(owner=self.user)
            .select_related("revision"),
        )
        if self.user.can(Permission.VIEW_TENANTS):
            states = dict(Tenant.objects.with_shown_state().order_by().values_list("shown_state").annotate(Count("pk")))
            context["fleet"] = {
                "live": states.get(ShownState.LIVE, 0),
                "starting": states.get(ShownState.PROVISIONING, 0) + states.get(ShownState.VERIFYING, 0),
                "suspended": states.get(ShownState.SUSPENDED, 0),
                "requests": sum(each.requests for each in usage.values()),
                "cost": sum((each.cost for each in usage.values()), Decimal(0)),
            }
        return context
