"""The way into an empty installation."""

from django.conf import settings
from django.core.exceptions import ValidationError
from django.urls import reverse

from apps.accounts.models import SetupLink, User
from apps.accounts.roles import Role
from apps.accounts.secrets import digest, new_secret
from apps.accounts.services.passwords import store_password
from apps.accounts.services.people import add_person
from apps.audit.actions import Action
from apps.audit.services import record
from apps.common.locks import serial
from apps.common.permissions import SYSTEM

# Enough to do all of the first set-up. Approving their own request stays impossible.
FIRST_ROLES = (Role.ADMINISTRATOR, Role.OPERATOR, Role.FINANCE, Role.SECURITY)


@serial()
def issue_setup_link() -> str | None:
    """Voids any earlier link. None once there is an administrator."""
    SetupLink.objects.all().delete()
    if User.objects.filter(roles__contains=[Role.ADMINISTRATOR]).exists():
        return None
    secret = new_secret()
    record(SYSTEM, Action.SETUP_LINK_ISSUED, SetupLink.objects.create(digest=digest(secret)))
    return settings.PORTAL_URL + reverse("setup", args=[secret])


@serial()
def create_first_administrator(secret: str, *, email: str, name: str, password: str) -> User:
    used, _ = SetupLink.objects.filter(digest=digest(secret)).delete()
    if not used:
        raise ValidationError("This link has been used or replaced. Sign in instead.")
    user = add_person(SYSTEM, email=email, name=name, roles=FIRST_ROLES)
    store_password(user, password)
    return user
