from datetime import date

from django.core.exceptions import ValidationError
from django.utils import timezone

from apps.audit.actions import Action
from apps.audit.services import record
from apps.common.locks import serial
from apps.common.permissions import Actor, Permission, require
from apps.common.validation import require_plausible, save_changes
from apps.tenants.models import Tenant


@serial()
def set_cost_centre(actor: Actor, tenant: Tenant, code: str, *, starts_on: date) -> None:
    """For finance, who may backdate it. An owner changes it with a request, from the day of its approval."""
    require(actor, Permission.MANAGE_BILLING)
    require_plausible(starts_on, "starts_on")
    if starts_on > timezone.localdate():
        raise ValidationError({"starts_on": "A cost centre can change from today or from an earlier day."})
    tenant.refresh_from_db()
    before = tenant.cost_centre
    if code == before and not tenant.former_cost_centres.filter(replaced_on__gt=starts_on).exists():
        return
    keep_former(tenant, before, replaced_on=starts_on)
    save_changes(tenant, {"cost_centre": code})
    changes = {"cost_centre": [before, code]}
    record(actor, Action.BILLING_CONTACT_SET, tenant, tenant=tenant.slug, changes=changes, starts_on=starts_on)


def keep_former(tenant: Tenant, latest: str, *, replaced_on: date) -> None:
    """Earlier days keep what they had. A change that was dated later gives way to this one."""
    later = tenant.former_cost_centres.filter(replaced_on__gte=replaced_on)
    code = former.code if (former := later.first()) else latest
    later.delete()
    tenant.former_cost_centres.create(code=code, replaced_on=replaced_on)
