from datetime import date
from decimal import Decimal

from django.core.exceptions import ValidationError

from apps.audit.actions import Action
from apps.audit.services import record
from apps.catalog.models import Pool, Rate, ServedModel
from apps.common.locks import serial
from apps.common.permissions import Actor, Permission, require
from apps.common.validation import save_changes
from apps.jobs.kinds import JobKind
from apps.jobs.services import enqueue, push_config


@serial()
def set_rate(
    actor: Actor,
    pool: Pool,
    *,
    starts_on: date,
    input: Decimal,  # noqa: A002
    cached_input: Decimal,
    output: Decimal,
    model: ServedModel | None = None,
) -> Rate:
    """A second rate for the same day corrects the first."""
    require(actor, Permission.SET_RATES)
    if model and not pool.priceable_models().contains(model):
        raise ValidationError({"model": f"{pool} does not serve {model}."})
    which = {"pool": pool, "model": model, "starts_on": starts_on}
    rate = Rate.objects.filter(**which).first() or Rate(**which)
    if changes := save_changes(rate, {"input": input, "cached_input": cached_input, "output": output}):
        record(actor, Action.RATE_SET, rate, model=model, changes=changes)
        push_config()
        enqueue(JobKind.REPRICE, "budgets", actor=actor)
    return rate
