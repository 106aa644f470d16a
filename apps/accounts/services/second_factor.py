"""Authenticator apps and recovery codes. allauth stores them and checks the codes."""

from allauth.mfa import app_settings
from allauth.mfa.models import Authenticator
from allauth.mfa.recovery_codes.internal.auth import RecoveryCodes
from allauth.mfa.totp.internal.auth import TOTP
from django.core.exceptions import ValidationError

from apps.accounts.models import SignInPolicy, User
from apps.accounts.services.alerts import alert_person
from apps.accounts.services.people import end_sessions
from apps.audit.actions import Action
from apps.audit.services import record
from apps.common.locks import serial


def lacks_second_factor(user: User) -> bool:
    return SignInPolicy.binds(user) and not user.has_second_factor


def recovery_codes_left(user: User) -> int:
    codes = user.authenticator_set.filter(type=Authenticator.Type.RECOVERY_CODES).first()
    # Counted from the mask, which needs no decrypting.
    return app_settings.RECOVERY_CODE_COUNT - codes.data["used_mask"].bit_count() if codes else 0


@serial()
def add_second_factor(user: User, secret: str) -> list[str]:
    """Returns the recovery codes. Sessions end, since none of them gave a code."""
    user.refresh_from_db()
    if user.has_second_factor:
        raise ValidationError("You have a second factor already.")
    TOTP.activate(user, secret)
    end_sessions(user)
    record(user, Action.SECOND_FACTOR_ADDED, user)
    alert_person(user, user, "A second factor was added to your account")
    return RecoveryCodes.activate(user).get_unused_codes()


@serial()
def replace_recovery_codes(user: User) -> list[str]:
    _require_one(user)
    user.authenticator_set.filter(type=Authenticator.Type.RECOVERY_CODES).delete()
    record(user, Action.RECOVERY_CODES_REPLACED, user)
    alert_person(user, user, "Your recovery codes were replaced")
    return RecoveryCodes.activate(user).get_unused_codes()


@serial()
def remove_second_factor(user: User) -> None:
    """Allowed under the policy too, for moving to a new phone: nothing opens until there is another."""
    _require_one(user)
    user.authenticator_set.all().delete()
    record(user, Action.SECOND_FACTOR_REMOVED, user)
    alert_person(user, user, "The second factor was removed from your account")


def _require_one(user: User) -> None:
    if not user.has_second_factor:
        raise ValidationError("You have no second factor.")
