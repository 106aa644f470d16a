from collections.abc import Iterable

from django.core.exceptions import ValidationError

from apps.accounts.models import User
from apps.accounts.roles import Role
from apps.accounts.services.alerts import alert_person, alert_security
from apps.audit.actions import Action
from apps.audit.services import record
from apps.common.locks import serial
from apps.common.permissions import Actor, Permission, require


@serial()
def set_roles(actor: Actor, user: User, roles: Iterable[str]) -> None:
    """Replaces the roles given by hand. Those that groups give stay."""
    require(actor, Permission.MANAGE_PEOPLE)
    user.refresh_from_db()
    was_administrator = user.can(Permission.MANAGE_PEOPLE)
    store_roles(actor, user, given=known_roles(roles), from_groups=user.group_roles)
    if was_administrator:
        require_an_administrator()


def store_roles(actor: Actor, user: User, *, given: Iterable[str], from_groups: Iterable[str]) -> None:
    given, from_groups, before = sorted(set(given)), sorted(set(from_groups)), user.roles
    if (given, from_groups) == (user.given_roles, user.group_roles):
        return
    user.given_roles, user.group_roles, user.roles = given, from_groups, sorted({*given, *from_groups})
    user.save(update_fields=["given_roles", "group_roles", "roles"])
    record(actor, Action.ROLES_CHANGED, user, email=user.email, before=before, given=given, groups=from_groups)
    if user.roles != before:
        subject = f"{user.email} now has {in_words(user.roles)}, and had {in_words(before)}"
        alert_security(actor, subject, link=user.get_absolute_url())
        # The person hears too, so that taking the security role away first hides nothing.
        alert_person(actor, user, f"You now have {in_words(user.roles)}, and had {in_words(before)}")


def known_roles(roles: Iterable[str]) -> list[str]:
    names = sorted({str(role) for role in roles})
    if unknown := [name for name in names if name not in Role.values]:
        raise ValidationError({"roles": f"{unknown[0]} is not a role. Choose from {', '.join(Role.values)}."})
    return names


def in_words(roles: list[str]) -> str:
    return f"the role{'s' if len(roles) > 1 else ''} {', '.join(roles)}" if roles else "no role"


def require_an_administrator() -> None:
    """Call it after a change. Raising rolls the change back."""
    if not User.objects.holding(Permission.MANAGE_PEOPLE).exists():
        raise ValidationError("That would leave no administrator. Give someone else the role first.")
