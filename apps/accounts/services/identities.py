"""Single sign-on: whose account an identity opens."""

from dataclasses import dataclass

from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.utils import timezone

from apps.accounts.claims import Claims
from apps.accounts.models import Identity, SignInPolicy, User
from apps.accounts.services.alerts import alert_person
from apps.accounts.services.groups import follow_groups, memberships_for, roles_for
from apps.accounts.services.links import void_links
from apps.accounts.services.people import create_person, find_person
from apps.audit.actions import Action
from apps.audit.services import record
from apps.common.locks import serial
from apps.common.permissions import Actor, Permission, System, require
from apps.notifications.services import notify

PROVIDER = System("identity provider")
GROUPS_WITHHELD = (
    "The identity provider left out this account's groups, as Entra ID does for someone in too many groups. "
    "Roles and tenants that come from groups are out of use until it sends them. An administrator can have it send "
    "only the groups that are assigned to the portal, or app roles."
)


@dataclass(frozen=True)
class Preview:
    """What a sign-in would do. With neither a person nor a refusal, it would add a person."""

    user: User | None
    refusal: str
    roles: list[str]
    memberships: list[str]


@serial()
def sign_on(claims: Claims) -> User:
    """Finds, links or adds the person, and brings their roles and memberships into line with their groups."""
    user = _account_for(claims) or create_person(PROVIDER, email=claims.email, name=claims.name)
    _store(user, claims)
    return user


def record_refusal(claims: Claims, reason: str) -> None:
    """Apart from `sign_on`, whose transaction a refusal rolls back."""
    identity = Identity(issuer=claims.issuer, subject=claims.subject)
    record(PROVIDER, Action.SIGN_IN_REFUSED, _holder(claims) or identity, email=claims.email, reason=reason)


def preview_sign_on(actor: Actor, claims: Claims) -> Preview:
    require(actor, Permission.MANAGE_PEOPLE)
    try:
        user, refusal = _account_for(claims), ""
    except ValidationError as error:
        user, refusal = None, " ".join(error.messages)
    return Preview(user, refusal, roles_for(claims.groups), memberships_for(claims.groups))


@serial()
def link_identity(user: User, claims: Claims) -> None:
    """For someone who is signed in and has just given their password, which stops working."""
    user.refresh_from_db()
    if user.uses_single_sign_on:
        raise ValidationError("Your account uses single sign-on already.")
    if _holder(claims):
        raise ValidationError("That identity belongs to another account here.")
    user.set_unusable_password()
    user.save(update_fields=["password"])
    _store(user, claims)
    alert_person(user, user, "Your account now uses single sign-on in place of its password")


def _holder(claims: Claims) -> User | None:
    return User.objects.filter(identity__issuer=claims.issuer, identity__subject=claims.subject).first()


def _account_for(claims: Claims) -> User | None:
    """None for a newcomer who may come in. Raises if this identity may not."""
    user = _holder(claims) or _invited(claims)
    if user and not user.is_active:
        raise ValidationError("This account is deactivated. An administrator can reactivate it.")
    if not (user or _is_welcome(claims)):
        if claims.groups_withheld:
            raise ValidationError(GROUPS_WITHHELD)
        raise ValidationError(
            f"{claims.email} has no invitation and is in no group that gives access. Ask an administrator."
        )
    return user


def _invited(claims: Claims) -> User | None:
    # A newcomer's address must be verified too: what is later given to that address goes to its account.
    if not claims.email_verified:
        raise ValidationError("The identity provider did not send a verified e-mail address.")
    validate_email(claims.email)
    user = find_person(claims.email)
    if user is None:
        return None
    if user.uses_single_sign_on:
        raise ValidationError(
            f"The account of {user.email} belongs to another identity. An administrator can reset it."
        )
    if user.given_roles or not user.is_unclaimed:
        raise ValidationError(
            f"The account of {user.email} does not use single sign-on yet. Sign in with its password or its "
            "invitation, then switch to single sign-on on the account page."
        )
    return user


def _is_welcome(claims: Claims) -> bool:
    return bool(SignInPolicy.current().admit_everyone or roles_for(claims.groups) or memberships_for(claims.groups))


def _store(user: User, claims: Claims) -> None:
    if claims.groups_withheld and not Identity.objects.filter(user=user, groups_withheld=True).exists():
        subject = f"The groups of {user.email} cannot be read"
        notify(
            User.objects.holding(Permission.MANAGE_PEOPLE), subject, link=user.get_absolute_url(), body=GROUPS_WITHHELD
        )
    _, is_new = Identity.objects.update_or_create(
        user=user,
        issuer=claims.issuer,
        subject=claims.subject,
        defaults={"groups": list(claims.groups), "groups_withheld": claims.groups_withheld, "seen_at": timezone.now()},
    )
    if is_new:
        # Or an invitation that is still about could give the account a password.
        void_links(user)
        record(
            user,
            Action.IDENTITY_LINKED,
            user,
            issuer=claims.issuer,
            subject=claims.subject,
            email=claims.email,
        )
    if claims.name and claims.name != user.name:
        user.name = claims.name
        user.save(update_fields=["name"])
    follow_groups(PROVIDER, user, claims.groups)
