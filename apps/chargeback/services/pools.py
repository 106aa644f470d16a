"""A pool's costs and method. A change that reaches into a settled month becomes an adjustment."""

from datetime import date
from typing import Any

from django.core.exceptions import ValidationError
from django.forms import model_to_dict

from apps.audit.actions import Action
from apps.audit.services import record
from apps.catalog.models import Pool
from apps.chargeback.models import PoolCost, PoolMethod
from apps.common.locks import serial
from apps.common.permissions import Actor, Permission, require
from apps.common.validation import save_changes


@serial()
def save_cost(actor: Actor, cost: PoolCost, **values: Any) -> PoolCost:
    require(actor, Permission.MANAGE_BILLING)
    if cost.pk:
        _require_present(cost)
    changes = save_changes(cost, values)
    for other in cost.pool.costs.filter(name__iexact=cost.name).exclude(pk=cost.pk):
        if other.starts_on <= (cost.last_day or date.max) and cost.starts_on <= (other.last_day or date.max):
            until = f"to {other.last_day:%-d %B %Y}" if other.last_day else "with no end"
            message = (
                f"These dates overlap those of “{other.name}”, which runs from {other.starts_on:%-d %B %Y} {until}. "
                "End that one first, or give this one another name."
            )
            raise ValidationError({"starts_on": message})
    if changes:
        record(actor, Action.POOL_COST_SAVED, cost, changes=changes)
    return cost


@serial()
def remove_cost(actor: Actor, cost: PoolCost) -> None:
    require(actor, Permission.MANAGE_BILLING)
    _require_present(cost)
    record(actor, Action.POOL_COST_REMOVED, cost, **model_to_dict(cost, PoolCost.EDITABLE))
    cost.delete()


@serial()
def set_method(actor: Actor, pool: Pool, *, starts_on: date, **values: Any) -> PoolMethod:
    """A second method for the same day replaces the first."""
    require(actor, Permission.MANAGE_BILLING)
    method = pool.methods.filter(starts_on=starts_on).first() or PoolMethod(pool=pool, starts_on=starts_on)
    defaults = {name: getattr(PoolMethod(), name) for name in PoolMethod.EDITABLE}
    if changes := save_changes(method, defaults | values):
        record(actor, Action.BILLING_METHOD_SET, method, changes=changes)
    return method


def _require_present(cost: PoolCost) -> None:
    if not PoolCost.objects.filter(pk=cost.pk).exists():
        raise ValidationError("Someone has removed this cost.")
