"""How people come to hold an account. A link is returned only to someone who manages people."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from django.core.exceptions import ValidationError

from apps.accounts.models import Identity, LinkPurpose, SetupLink, User
from apps.accounts.roles import Role
from apps.accounts.services.alerts import alert_person, alert_security
from apps.accounts.services.groups import follow_groups
from apps.accounts.services.links import email_links, issue_link
from apps.accounts.services.people import (
    create_person,
    end_access,
    find_person,
    new_person,
    reactivate,
    store_people,
    stored_address,
)
from apps.accounts.services.roles import in_words, store_roles
from apps.audit.actions import Action
from apps.audit.services import new_entry, record, record_all
from apps.common.locks import serial
from apps.common.permissions import Actor, Permission, System, require
from apps.common.validation import required


@dataclass(frozen=True)
class Invitation:
    user: User
    link: str = field(repr=False)


@serial()
def invite(actor: Actor, *, email: str, name: str = "", roles: Iterable[str] = ()) -> Invitation:
    require(actor, Permission.MANAGE_PEOPLE)
    user = create_person(actor, email=email, name=name, roles=roles)
    record(actor, Action.PERSON_INVITED, user, email=user.email, link_shown=True)
    alert_security(actor, f"{user.email} is invited with {in_words(user.roles)}", link=user.get_absolute_url())
    email_invitation(user, by=actor)
    return Invitation(user, issue_link(user, LinkPurpose.INVITATION, shown_to=actor))


def ensure_invited(actor: Actor, email: str) -> User:
    return ensure_all_invited(actor, [email])[email]


@serial()
def ensure_all_invited(actor: Actor, emails: Iterable[str]) -> dict[str, User]:
    """Finds each person, who may be deactivated, or invites them with no role.

    The caller has checked its own permission. A link is only e-mailed: its holder can take the account.
    """
    addresses = {email: stored_address(email) for email in emails}
    people = User.objects.in_bulk(addresses.values(), field_name="email")
    if new := [new_person(address) for address in dict.fromkeys(addresses.values()) if address not in people]:
        store_people(actor, new)
        record_all([new_entry(actor, Action.PERSON_INVITED, user, email=user.email, link_shown=False) for user in new])
        _email_invitations(new, actor)
        people |= {user.email: user for user in new}
    return {email: people[address] for email, address in addresses.items()}


@serial()
def reset_sign_in(actor: Actor, user: User, reason: str) -> Invitation:
    """Invites someone afresh: their invitation ran out, or they lost their password, phone or identity."""
    require(actor, Permission.MANAGE_PEOPLE)
    reason = required(reason, "reason", "Say why this person needs a new link.")
    user.refresh_from_db()
    if actor.pk == user.pk:
        # Otherwise a stolen session or token could be turned into a password.
        raise ValidationError("You cannot reset your own sign-in. Ask another administrator.")
    if not user.is_active:
        raise ValidationError(f"{user} is deactivated. Reactivate them first.")
    if not user.is_unclaimed:
        alert_person(actor, user, "Your sign-in was reset")
    _unclaim(actor, user)
    record(actor, Action.SIGN_IN_RESET, user, email=user.email, roles=user.roles, reason=reason)
    alert_security(actor, f"A link to the account of {user.email} was issued", link=user.get_absolute_url())
    email_invitation(user, by=actor)
    return Invitation(user, issue_link(user, LinkPurpose.INVITATION, shown_to=actor))


@serial()
def recover_administrator(actor: System, email: str) -> Invitation:
    """For whoever holds the installation, when no administrator can sign in."""
    user = find_person(email) or create_person(actor, email=email)
    if not user.is_active:
        reactivate(actor, user, "To recover administrator access")
    _unclaim(actor, user)
    store_roles(actor, user, given=[*user.given_roles, Role.ADMINISTRATOR.value], from_groups=[])
    SetupLink.objects.all().delete()
    record(actor, Action.ACCESS_RECOVERED, user, email=user.email)
    alert_security(actor, f"Administrator access was recovered as {user.email}", link=user.get_absolute_url())
    return Invitation(user, issue_link(user, LinkPurpose.RESET, shown_to=actor))


def email_invitation(user: User, *, by: Actor | None = None) -> None:
    _email_invitations([user], by)


def _email_invitations(people: Iterable[User], by: Actor | None) -> None:
    opening = f"{by.email} invited you" if isinstance(by, User) else "You are invited"
    body = f"{opening} to Tenancy Admin, where teams request and manage their access to language models."
    email_links(people, LinkPurpose.INVITATION, "Your invitation to Tenancy Admin", body)


def _unclaim(actor: Actor, user: User) -> None:
    end_access(actor, user)
    user.authenticator_set.all().delete()
    Identity.objects.filter(user=user).delete()
    follow_groups(actor, user, [])
    user.set_unusable_password()
    user.last_login = None
    user.save(update_fields=["password", "last_login"])
    user.refresh_from_db()
