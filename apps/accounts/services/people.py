from collections.abc import Iterable, Sequence

from django.core.exceptions import ValidationError

from apps.accounts.models import User
from apps.accounts.roles import Role
from apps.accounts.services.alerts import alert_security
from apps.accounts.services.links import void_links
from apps.accounts.services.roles import known_roles, require_an_administrator
from apps.accounts.services.tokens import revoke_all_tokens
from apps.audit.actions import Action
from apps.audit.services import new_entry, record, record_all
from apps.common.locks import serial
from apps.common.permissions import Actor, Permission, require
from apps.common.validation import required


@serial()
def add_person(actor: Actor, *, email: str, name: str = "", roles: Iterable[Role] = ()) -> User:
    """The person has no password yet, and is not told."""
    require(actor, Permission.MANAGE_PEOPLE)
    return create_person(actor, email=email, name=name, roles=roles)


def create_person(actor: Actor, *, email: str, name: str = "", roles: Iterable[str] = ()) -> User:
    """For services that have checked a permission of their own."""
    user = new_person(email, name, roles)
    user.validate_unique()
    store_people(actor, [user])
    return user


def stored_address(email: str) -> str:
    """Full-width letters and the like become plain ones, or an address could be taken twice."""
    return User.normalize_username(email).strip().lower()


def new_person(email: str, name: str = "", roles: Iterable[str] = ()) -> User:
    """Valid but unsaved. It takes no query, so the address may be someone's already."""
    given = known_roles(roles)
    user = User(email=stored_address(email), name=name, roles=given, given_roles=given)
    user.set_unusable_password()
    user.clean_fields()
    return user


def store_people(actor: Actor, people: Sequence[User]) -> None:
    User.objects.bulk_create(people)
    record_all([new_entry(actor, Action.PERSON_CREATED, user, email=user.email, roles=user.roles) for user in people])


def find_person(email: str) -> User | None:
    return User.objects.filter(email=email.strip().lower()).first()


@serial()
def deactivate(actor: Actor, user: User, reason: str) -> None:
    """Roles and memberships stay on record, and count for nothing meanwhile."""
    require(actor, Permission.MANAGE_PEOPLE)
    reason = required(reason, "reason", "Say why this person is being deactivated.")
    user.refresh_from_db()
    was_administrator = user.can(Permission.MANAGE_PEOPLE)
    _set_active(user, False)
    if was_administrator:
        require_an_administrator()
    end_access(actor, user)
    record(actor, Action.PERSON_DEACTIVATED, user, email=user.email, reason=reason)
    alert_security(actor, f"{user.email} is deactivated", link=user.get_absolute_url())


@serial()
def reactivate(actor: Actor, user: User, reason: str) -> None:
    require(actor, Permission.MANAGE_PEOPLE)
    reason = required(reason, "reason", "Say why this person may come back.")
    _set_active(user, True)
    # A sign-in that was waiting for its second factor may have been finished since.
    end_sessions(user)
    record(actor, Action.PERSON_REACTIVATED, user, email=user.email, roles=user.roles, reason=reason)
    alert_security(actor, f"{user.email} is reactivated", link=user.get_absolute_url())


def end_access(actor: Actor, user: User) -> None:
    """Everything that lets someone in without signing in again."""
    end_sessions(user)
    revoke_all_tokens(actor, user)
    void_links(user)


def end_sessions(user: User) -> None:
    user.session_generation += 1
    user.save(update_fields=["session_generation"])


def _set_active(user: User, active: bool) -> None:
    changed = User.objects.filter(pk=user.pk, is_active=not active).update(is_active=active)
    user.refresh_from_db()
    if not changed:
        raise ValidationError(f"{user} is {user.state}, so nothing was changed.")
