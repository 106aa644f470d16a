import hashlib

from django.core.exceptions import ValidationError
from django.urls import reverse

from apps.accounts.models import User
from apps.accounts.services.people import ensure_all_invited
from apps.approvals.importing.planning import Planner
from apps.approvals.importing.plans import Line, Plan, Upload
from apps.approvals.importing.reading.grid import Unreadable, tidy
from apps.approvals.importing.reading.table import Table, read_table
from apps.approvals.models import RequestState
from apps.approvals.services.requesting import Submission, submit_all
from apps.audit.actions import Action
from apps.audit.services import record
from apps.common.locks import serial
from apps.common.permissions import Actor, Permission, System, require
from apps.notifications.services import notify


def preview(actor: Actor, upload: Upload) -> Plan:
    require(actor, Permission.IMPORT_TENANTS)
    try:
        return Planner(actor, read_table(upload.content, upload.sheet)).make()
    except Unreadable as unreadable:
        return Plan(errors=unreadable.errors)


def import_tenants(actor: User, upload: Upload, *, previewed: str = "", through: System | None = None) -> Plan:
    """Submits a request for each new row, or for none if the plan has errors.

    `previewed` is the fingerprint of a preview that this must match. `through` is the command, if one runs it.
    """
    require(actor, Permission.IMPORT_TENANTS)
    try:
        # Before the lock, which every other change waits for.
        table = read_table(upload.content, upload.sheet)
    except Unreadable as unreadable:
        return Plan(errors=unreadable.errors)
    return _store(actor, upload, table, previewed, through)


@serial()
def _store(actor: User, upload: Upload, table: Table, previewed: str, through: System | None) -> Plan:
    plan = Planner(actor, table).make()
    if plan.errors or not plan.new:
        return plan
    if previewed and previewed != plan.fingerprint:
        raise ValidationError("The import would no longer do what the preview showed, so nothing was stored.")

    name = " ".join(tidy(upload.name.encode(errors="replace").decode()).split())[:200]
    by = f"the {through}" if through else actor.email
    owners = ensure_all_invited(actor, (line.owner for line in plan.new))
    requests = submit_all(actor, [_submission(line, owners[line.owner], f"{name} by {by}") for line in plan.new])
    for line, request in zip(plan.new, requests, strict=True):
        line.request = request.pk
    record(
        through or actor,
        Action.TENANTS_IMPORTED,
        requests[0],
        file=name,
        sha256=hashlib.sha256(upload.content).hexdigest(),
        requester=actor,
        requests=len(requests),
        last_request=requests[-1].pk,
        invited=len(plan.invitees),
    )
    subject = f"{len(requests):,} imported request{' needs' if len(requests) == 1 else 's need'} a decision"
    link = f"{reverse('requests')}?state={RequestState.SUBMITTED}"
    # A command can name anyone as the requester, so that person hears of it too.
    readers = [user for user in User.objects.holding(Permission.REVIEW_REQUESTS) if user != actor]
    named = [actor] if through else []
    notify([*readers, *named], subject, link=link, body=f"From {name}, by {by}. The requester is {actor}.")
    return plan


def _submission(line: Line, owner: User, origin: str) -> Submission:
    answers = {
        "name": line.name,
        "kind": line.kind,
        "purpose": f"Imported from row {line.row} of {origin}.",
        "data_description": f"The spreadsheet gives only the class, {line.data_class}.",
        "data_class": line.data_class,
        "served_models": line.models,
        "monthly_budget": line.monthly_budget,
        "cost_centre": line.cost_centre,
    }
    return Submission(owner, answers, line.slug)
