"""The names that logs give to tenants."""

from django.core.exceptions import ValidationError

from apps.audit.actions import Action
from apps.audit.services import record
from apps.common.locks import serial
from apps.common.permissions import SYSTEM, Actor, Permission, require
from apps.common.validation import save_changes
from apps.jobs.kinds import JobKind
from apps.jobs.models import Job
from apps.jobs.services import enqueue
from apps.tenants.models import Tenant
from apps.usage.importing.directory import Directory
from apps.usage.importing.models import Alias, WaitingRecord


@serial()
def assign(actor: Actor, name: str, tenant: Tenant | None) -> Alias:
    """For the calls that wait and those of later imports. With no tenant they count as unattributed."""
    require(actor, Permission.IMPORT_LOGS)
    name = name.strip()
    if Tenant.objects.filter(slug=name).exists():
        raise ValidationError({"name": f"`{name}` is a tenant's own short name."})
    alias = Alias.objects.filter(name=name).first() or Alias(name=name)
    before = alias.tenant.slug if alias.tenant else None
    save_changes(alias, {"tenant": tenant})
    record(actor, Action.ALIAS_SET, alias, tenant=tenant.slug if tenant else "", before=before)
    _count_waiting(actor)
    return alias


@serial()
def remove(actor: Actor, alias: Alias) -> None:
    """Calls that were counted stay where they are."""
    require(actor, Permission.IMPORT_LOGS)
    if Alias.objects.filter(pk=alias.pk).exists():
        record(actor, Action.ALIAS_REMOVED, alias, tenant=alias.tenant.slug if alias.tenant else "")
        alias.delete()


def matched_teams() -> list[str]:
    """Those that wait although their name is now known."""
    if not (waiting := list(WaitingRecord.objects.values_list("team", "label").distinct())):
        return []
    named = Directory().tenant_named
    return sorted({team for team, label in waiting if named(team) is not None or named(label) is not None})


def notice_new_tenants() -> None:
    if matched_teams():
        _count_waiting(SYSTEM)


def _count_waiting(actor: Actor) -> Job:
    return enqueue(JobKind.ASSIGN_USAGE, "waiting usage", actor=actor)
