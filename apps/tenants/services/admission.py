"""Turns security's decision into a tenant and its grants. No other path makes either."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from django.core.exceptions import ValidationError
from django.utils import timezone

from apps.accounts.models import User
from apps.audit.actions import Action
from apps.audit.services import record
from apps.catalog.models import Pool, ServedModel
from apps.common.locks import serial
from apps.common.permissions import Permission, require
from apps.common.validation import save_changes
from apps.jobs.kinds import JobKind
from apps.jobs.services import enqueue, push_config
from apps.tenants.fleet import Fleet, site_of_sharer
from apps.tenants.models import Grant, MemberRole, Profile, Sharer, Tenant, Terms
from apps.tenants.services.cost_centres import keep_former
from apps.tenants.services.grants import end_grant, stop_breaches

Placements = Mapping[ServedModel, Pool]


@dataclass(frozen=True)
class Admission:
    slug: str
    owner: User
    profile: Profile
    terms: Terms
    placements: Placements
    approvers: Sequence[User]
    reason: str
    request_number: int
    requester: User


def check_placements(slug: str, terms: Terms, placements: Placements) -> None:
    if not placements:
        raise ValidationError("Choose a pool for at least one model, or deny the request.")
    fleet = Fleet()
    models = ServedModel.objects.select_related("cleared_for").in_bulk([model.pk for model in placements])
    refusals = [
        f"{model} on {pool}: {reason.with_neighbours}"
        for model, pool in placements.items()
        for reason in fleet.reasons(slug, terms, models[model.pk], pool)
    ]
    if sharer := Sharer.objects.active().filter(tenant__slug=slug).first():
        group = [each.tenant for each in sharer.group.sharers.active()]
        refusals += [
            f"It must first leave the sharing group {sharer.group}. {reason.with_neighbours}"
            for reason in fleet.reasons_against_sharing(slug, terms, group)
            if not fleet.exception(site_of_sharer(slug, sharer.group), reason)
        ]
    if refusals:
        raise ValidationError(refusals)


@serial()
def admit(actor: User, admission: Admission) -> Tenant:
    """Creates the tenant, or changes it. What the new terms permit goes on until a job has checked the new grants."""
    require(actor, Permission.REVIEW_REQUESTS)
    check_placements(admission.slug, admission.terms, admission.placements)
    tenant = Tenant.objects.filter(slug=admission.slug).first() or Tenant(slug=admission.slug)
    if tenant.offboarded:
        raise ValidationError(f"{tenant} has been offboarded, so its terms cannot change.")

    is_new = tenant.pk is None
    values = admission.profile.profile() | admission.terms.terms() | {"isolation_reason": admission.reason}
    changes = save_changes(tenant, values)
    tenant.approvers.set(admission.approvers)
    if is_new:
        tenant.memberships.create(user=admission.owner, role=MemberRole.OWNER)
        record(actor, Action.TENANT_CREATED, tenant, tenant=tenant.slug, owner=admission.owner, **values)
    else:
        record(actor, Action.TENANT_CHANGED, tenant, tenant=tenant.slug, changes=changes)
        if "cost_centre" in changes:
            keep_former(tenant, changes["cost_centre"][0], replaced_on=timezone.localdate())

    _replace_grants(actor, tenant, admission)
    if not is_new:
        stop_breaches(actor)
    enqueue(JobKind.PROVISION, tenant.job_subject, actor=actor, tenant=tenant.slug)
    push_config()
    return tenant


def _replace_grants(actor: User, tenant: Tenant, admission: Admission) -> None:
    why = f"Replaced by request {admission.request_number}"
    for old in [*tenant.grants.verifying(), *tenant.grants.live().exclude(model__in=admission.placements)]:
        end_grant(actor, old, why)

    expires_at = timezone.now() + timedelta(days=tenant.data_class.grant_term_days)
    for model, pool in admission.placements.items():
        grant = Grant.objects.create(
            tenant=tenant,
            model=model,
            pool=pool,
            request_number=admission.request_number,
            requester=admission.requester,
            expires_at=expires_at,
        )
        grant.approvers.set(admission.approvers)
