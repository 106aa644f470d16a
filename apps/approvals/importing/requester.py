"""Who asks, when a command files requests."""

from django.core.management import CommandError

from apps.accounts.models import User
from apps.accounts.services.people import find_person
from apps.common.permissions import Permission
from apps.gateways.management.base import WRONG_CALL

HELP = "the person who answers for the requests, and so cannot approve them; only --dry-run does without"


def named_requester(email: str | None) -> User:
    if email is None:
        message = "Every request needs a person who answers for it. Give an address with --as EMAIL, or use --dry-run."
        raise CommandError(message, returncode=WRONG_CALL)
    if (user := find_person(email)) and user.can(Permission.IMPORT_TENANTS):
        return user
    raise CommandError(f"{email} is not someone whose roles let them import tenants.", returncode=WRONG_CALL)
