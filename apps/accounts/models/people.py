from functools import cached_property
from typing import Any, ClassVar

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models.functions import Lower
from django.urls import reverse
from django.utils import timezone
from django.utils.crypto import salted_hmac

from apps.accounts.roles import PERMISSIONS, Role, roles_with
from apps.common.permissions import Permission

# The requester of what release 0.1.0 imported in nobody's name. It is no e-mail address, so nobody can be invited
# under it, and a trigger keeps the account deactivated.
COMMAND_LINE = "command line"


class PersonState(models.TextChoices):
    INVITED = "invited"
    ACTIVE = "active"
    DEACTIVATED = "deactivated"


class UserManager(BaseUserManager["User"]):
    def holding(self, permission: Permission) -> models.QuerySet["User"]:
        return self.filter(is_active=True, roles__overlap=roles_with(permission))

    def for_listing(self) -> models.QuerySet["User"]:
        return self.exclude(email=COMMAND_LINE).select_related("identity").prefetch_related("authenticator_set")


class User(AbstractBaseUser):
    """Has a password or a single-sign-on identity, never both: a password would get round the provider."""

    email = models.EmailField(
        "e-mail address", unique=True, error_messages={"unique": "Someone has this address already."}
    )
    name = models.CharField(max_length=150, blank=True)
    # The two below together. `services.roles` keeps it so.
    roles = ArrayField(models.CharField(max_length=20, choices=Role), default=list, blank=True)
    given_roles = ArrayField(models.CharField(max_length=20, choices=Role), default=list, blank=True)
    group_roles = ArrayField(models.CharField(max_length=20, choices=Role), default=list, blank=True)
    is_active = models.BooleanField(default=True)
    # A session is good only while this is what it was at sign-in.
    session_generation = models.PositiveIntegerField(default=0)
    created_at = models.DateTimeField(default=timezone.now)

    objects: ClassVar[UserManager] = UserManager()

    # allauth's, which has no types.
    authenticator_set: ClassVar[models.Manager[Any]]

    USERNAME_FIELD = "email"

    class Meta:
        ordering = ["email"]
        constraints = [models.CheckConstraint(name="email_is_lower_case", condition=models.Q(email=Lower("email")))]

    def __str__(self) -> str:
        return self.name or self.email

    def get_absolute_url(self) -> str:
        return reverse("person", args=[self.pk])

    def can(self, permission: Permission) -> bool:
        return self.is_active and any(permission in PERMISSIONS[role] for role in self.roles)

    def get_session_auth_hash(self) -> str:
        content = f"{self.session_generation} {self.password}"
        return salted_hmac("accounts.session", content, algorithm="sha256").hexdigest()

    @property
    def state(self) -> PersonState:
        if not self.is_active:
            return PersonState.DEACTIVATED
        return PersonState.ACTIVE if self.last_login else PersonState.INVITED

    @property
    def sign_in_method(self) -> str:
        if self.uses_single_sign_on:
            return "Single sign-on"
        return "Password" if self.has_usable_password() else ""

    @property
    def uses_single_sign_on(self) -> bool:
        return hasattr(self, "identity")

    @property
    def is_unclaimed(self) -> bool:
        """Nobody has shown yet that this account is theirs."""
        return not (self.last_login or self.has_usable_password() or self.uses_single_sign_on)

    @property
    def has_second_factor(self) -> bool:
        """Recovery codes exist only beside an authenticator app."""
        return self.authenticator_set.exists()

    @cached_property
    def unread_notifications(self) -> int:
        return self.notifications.filter(read_at=None).count()
