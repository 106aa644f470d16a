"""Membership through identity-provider groups. The settings name `follow` and `describe` to apps.accounts."""

from collections.abc import Collection

from django.core.exceptions import ValidationError

from apps.accounts.models import User
from apps.audit.actions import Action
from apps.audit.services import record
from apps.common.locks import serial
from apps.common.permissions import Actor, Permission, require
from apps.tenants.models import MemberGroup, Membership, Tenant
from apps.tenants.services.members import known_role, require_manager, store_membership, strongest


@serial()
def add_group(actor: Actor, tenant: Tenant, *, group: str, role: str) -> MemberGroup:
    """People join at their next sign-in, when the provider has said that they are still in the group.

    It is for security alone, because a mapped group lets its people into the portal.
    """
    require(actor, Permission.CONTROL_TENANTS)
    mapping = MemberGroup(tenant=tenant, group=group.strip(), role=known_role(role))
    if tenant.member_groups.filter(group=mapping.group).exists():
        raise ValidationError({"group": "This group is here already. To change its role, remove it first."})
    mapping.full_clean()
    mapping.save()
    record(actor, Action.GROUP_MAPPED, mapping, tenant=tenant.slug, group=mapping.group, role=role)
    return mapping


@serial()
def remove_group(actor: Actor, mapping: MemberGroup) -> None:
    """People lose what it gave at once."""
    tenant = mapping.tenant
    require_manager(actor, tenant)
    if not tenant.member_groups.filter(pk=mapping.pk).delete()[0]:
        raise ValidationError("This group has been removed already.")
    record(actor, Action.GROUP_UNMAPPED, mapping, tenant=tenant.slug, group=mapping.group, role=mapping.role)
    affected = tenant.memberships.exclude(group_role="").filter(user__identity__groups__contains=[mapping.group])
    for membership in affected.select_related("user__identity"):
        left = _roles_for(membership.user.identity.groups).get(tenant, "")
        # Never a stronger role than before: these groups are only what the provider said last time.
        kept = membership.group_role if strongest(left, membership.group_role) == left else left
        store_membership(actor, membership, given=membership.given_role, from_group=kept)


def follow(actor: Actor, user: User, groups: Collection[str]) -> None:
    roles = _roles_for(groups)
    held = {membership.tenant: membership for membership in user.memberships.select_related("tenant")}
    for tenant in {**held, **roles}:
        membership = held.get(tenant) or Membership(tenant=tenant, user=user)
        store_membership(actor, membership, given=membership.given_role, from_group=roles.get(tenant, ""))


def describe(groups: Collection[str]) -> list[str]:
    return sorted(f"{role.capitalize()} of {tenant}" for tenant, role in _roles_for(groups).items())


def _roles_for(groups: Collection[str]) -> dict[Tenant, str]:
    roles: dict[Tenant, str] = {}
    for mapping in MemberGroup.objects.filter(group__in=groups).select_related("tenant"):
        roles[mapping.tenant] = strongest(roles.get(mapping.tenant, ""), mapping.role)
    return roles
