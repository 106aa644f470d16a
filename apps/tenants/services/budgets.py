from decimal import Decimal

from django.core.exceptions import ValidationError
from django.utils import timezone

from apps.audit.actions import Action
from apps.audit.services import record
from apps.common.locks import serial
from apps.common.permissions import Actor, Permission, require
from apps.common.templatetags.ui import money
from apps.jobs.services import push_config
from apps.notifications.services import notify
from apps.tenants.models import Tenant, TopUp


@serial()
def top_up(actor: Actor, tenant: Tenant, *, amount: Decimal, reason: str) -> TopUp:
    """For an emergency, and for this month only. A lasting change is a request."""
    require(actor, Permission.TOP_UP_BUDGETS)
    tenant.require_outsider(actor, "top up its budget")
    tenant.refresh_from_db()
    if tenant.offboarded or tenant.monthly_budget is None:
        raise ValidationError(f"{tenant} has no budget to top up.")
    extra = TopUp(tenant=tenant, month=timezone.localdate().replace(day=1), amount=amount, reason=reason)
    extra.full_clean()
    extra.save()
    record(actor, Action.BUDGET_TOPPED_UP, extra, tenant=tenant.slug, amount=amount, reason=reason)
    subject = f"The budget of {tenant} is raised by {money(amount)} this month"
    notify(tenant.owners, subject, body=reason, link=tenant.get_absolute_url())
    push_config()
    return extra
