"""Identity-provider groups, and the roles that they give. What was given by hand is never touched."""

from collections.abc import Collection

from django.conf import settings
from django.core.exceptions import ValidationError
from django.urls import reverse
from django.utils.module_loading import import_string

from apps.accounts.models import GroupRole, User
from apps.accounts.services.alerts import alert_security
from apps.accounts.services.roles import require_an_administrator, store_roles
from apps.audit.actions import Action
from apps.audit.services import record
from apps.common.locks import serial
from apps.common.permissions import Actor, Permission, require


def roles_for(groups: Collection[str]) -> list[str]:
    return sorted(set(GroupRole.objects.filter(group__in=groups).values_list("role", flat=True)))


def memberships_for(groups: Collection[str]) -> list[str]:
    """In words, such as "Owner of Search"."""
    return [line for path in settings.GROUP_DESCRIBERS for line in import_string(path)(groups)]


def follow_groups(actor: Actor, user: User, groups: Collection[str]) -> None:
    """Gives what these groups give, and takes away what other groups gave."""
    store_roles(actor, user, given=user.given_roles, from_groups=roles_for(groups))
    for path in settings.GROUP_FOLLOWERS:
        import_string(path)(actor, user, groups)


@serial()
def map_group(actor: Actor, *, group: str, role: str) -> GroupRole:
    """People get the role at their next sign-in, when the provider says that they are still in the group."""
    require(actor, Permission.MANAGE_PEOPLE)
    mapping = GroupRole(group=group.strip(), role=role)
    if GroupRole.objects.filter(group=mapping.group, role=role).exists():
        raise ValidationError({"group": "This group has that role already."})
    mapping.full_clean()
    mapping.save()
    record(actor, Action.GROUP_MAPPED, mapping, group=mapping.group, role=role)
    alert_security(actor, f"The group {mapping.group} now gives the role {role}", link=reverse("single-sign-on"))
    return mapping


@serial()
def unmap_group(actor: Actor, mapping: GroupRole) -> None:
    """People lose the role at once, unless they have it another way."""
    require(actor, Permission.MANAGE_PEOPLE)
    if not GroupRole.objects.filter(pk=mapping.pk).delete()[0]:
        raise ValidationError("This mapping has been removed already.")
    record(actor, Action.GROUP_UNMAPPED, mapping, group=mapping.group, role=mapping.role)
    had_administrator = User.objects.holding(Permission.MANAGE_PEOPLE).exists()
    for user in User.objects.filter(identity__groups__contains=[mapping.group]).select_related("identity"):
        kept = set(user.group_roles) & set(roles_for(user.identity.groups))
        store_roles(actor, user, given=user.given_roles, from_groups=kept)
    if had_administrator:
        require_an_administrator()
