"""Who asks, when an import is run from the command line in nobody's name."""

from apps.accounts.models import User
from apps.accounts.models.people import COMMAND_LINE
from apps.accounts.roles import Role


def command_line_requester() -> User:
    """Unsaved until an import first needs it.

    The object holds an operator's permissions, which include no approving. The row holds none.
    """
    user = User.objects.filter(email=COMMAND_LINE).first() or _account()
    user.is_active, user.roles = True, [Role.OPERATOR]
    return user


def ensure_stored(requester: User) -> User:
    if requester.pk:
        return requester
    if not User.objects.filter(email=COMMAND_LINE).exists():
        _account().save()
    return command_line_requester()


def _account() -> User:
    user = User(email=COMMAND_LINE, name="Command line", is_active=False)
    user.set_unusable_password()
    return user
