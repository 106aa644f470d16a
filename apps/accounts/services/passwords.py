from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError

from apps.accounts.models import AccountLink, LinkPurpose, User
from apps.accounts.services.alerts import alert_person
from apps.accounts.services.invitations import email_invitation
from apps.accounts.services.links import email_link, void_links
from apps.accounts.services.people import end_access, find_person
from apps.audit.actions import Action
from apps.audit.services import record
from apps.common.locks import serial
from apps.common.permissions import System

VISITOR = System("someone not signed in")


@serial()
def use_link(secret: str, *, password: str, name: str = "") -> User:
    """Accepts an invitation or resets a password. A second factor is still asked for afterwards."""
    link = AccountLink.objects.opened_by(secret).select_related("user").first()
    if link is None or link.user.uses_single_sign_on:
        raise ValidationError("This link has been used or has run out.")
    user = link.user
    if user.is_unclaimed:
        user.name = name or user.name
        record(user, Action.INVITATION_ACCEPTED, user, link_shown_to=link.shown_to)
    else:
        record(user, Action.PASSWORD_CHANGED, user, by_link=True)
        alert_person(user, user, "Your password was reset")
    store_password(user, password)
    # Whoever knew the old password may have left themselves a way back in.
    end_access(user, user)
    return user


@serial()
def change_password(user: User, password: str) -> None:
    """For someone who has just given the old one. Their other sessions end."""
    user.refresh_from_db()
    if not user.has_usable_password():
        raise ValidationError("Your account has no password to change.")
    store_password(user, password)
    void_links(user)
    record(user, Action.PASSWORD_CHANGED, user, by_link=False)
    alert_person(user, user, "Your password was changed")


@serial()
def request_reset(email: str) -> None:
    """Says nothing of whether there is such an account."""
    user = find_person(email)
    if user is None or not user.is_active:
        return
    if user.has_usable_password():
        body = "Someone asked to reset your password. If it was not you, ignore this: nothing has changed."
        email_link(user, LinkPurpose.RESET, "Reset your Tenancy Admin password", body)
    elif user.is_unclaimed:
        email_invitation(user)
    else:
        return
    record(VISITOR, Action.PASSWORD_RESET_REQUESTED, user, email=user.email)


def store_password(user: User, password: str) -> None:
    try:
        validate_password(password, user)
    except ValidationError as error:
        raise ValidationError({"password": error.messages}) from error
    user.set_password(password)
    user.save(update_fields=["password", "name"])
