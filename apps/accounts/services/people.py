from collections.abc import Iterable

from apps.accounts.models import User
from apps.accounts.roles import Role
from apps.audit.actions import Action
from apps.audit.services import record
from apps.common.locks import serial
from apps.common.permissions import Actor, Permission, require


@serial()
def add_person(actor: Actor, *, email: str, name: str = "", roles: Iterable[Role] = ()) -> User:
    """The person has no password yet."""
    require(actor, Permission.MANAGE_PEOPLE)
    user = User(email=email.strip().lower(), name=name, roles=sorted(roles))
    user.set_unusable_password()
    user.full_clean()
    user.save()
    record(actor, Action.PERSON_CREATED, user, email=user.email, roles=user.roles)
    return user
