from typing import Any

from django.conf import settings

from apps.common.permissions import Permission
from apps.common.views import Page
from apps.gateways import delivery
from apps.gateways.models import BUILTIN
from apps.gateways.status import gateway_status


class GatewayPage(Page):
    title = "Gateways"
    intro = "A config counts as applied once every replica that holds a lease has confirmed it."
    template_name = "gateways/gateway.html"
    permission = Permission.VIEW_INFRASTRUCTURE

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        statuses = {name: gateway_status(name) for name in delivery.in_use()}
        builtin = statuses.pop(BUILTIN, None)
        return super().get_context_data(status=builtin, others=statuses.values(), gateway_url=settings.GATEWAY_URL)
