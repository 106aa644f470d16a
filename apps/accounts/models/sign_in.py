from datetime import timedelta
from functools import cached_property

from django.contrib.postgres.fields import ArrayField
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.utils import timezone

from apps.accounts.models.people import User
from apps.accounts.roles import Role


class SignInPolicy(models.Model):
    """One row, and the defaults until it is saved."""

    id = models.PositiveSmallIntegerField(primary_key=True, default=1)
    require_second_factor = models.BooleanField(
        "require a second factor for staff roles",
        default=False,
        help_text="For everyone who has a role and a password. Single sign-on leaves this to the provider.",
    )
    admit_everyone = models.BooleanField(
        "let in everyone whom the identity provider knows",
        default=False,
        help_text="With no role, to request access. Otherwise it takes an invitation or a mapped group.",
    )
    token_lapse_days = models.PositiveSmallIntegerField(
        "days without a single sign-on before API tokens lapse",
        default=30,
        validators=[MinValueValidator(1), MaxValueValidator(365)],
        help_text="The portal learns that someone has left only when they stop signing in.",
    )

    class Meta:
        constraints = [models.CheckConstraint(name="one_sign_in_policy", condition=models.Q(id=1))]
        verbose_name_plural = "sign-in policies"

    def __str__(self) -> str:
        return "Sign-in policy"

    @classmethod
    def current(cls) -> "SignInPolicy":
        return cls.objects.first() or cls()

    @classmethod
    def binds(cls, user: User) -> bool:
        """Whether this person must have a second factor."""
        return bool(user.roles) and user.has_usable_password() and cls.current().require_second_factor


class Identity(models.Model):
    """Who a person is to the identity provider, and what it said at their last sign-in."""

    user = models.OneToOneField(User, models.PROTECT, related_name="identity")
    # A subject is unique only within its issuer.
    issuer = models.TextField()
    subject = models.TextField()
    groups = ArrayField(models.TextField(), default=list, blank=True)
    groups_withheld = models.BooleanField(default=False)
    seen_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(name="one_person_an_identity", fields=["issuer", "subject"])]
        verbose_name_plural = "identities"

    def __str__(self) -> str:
        return f"{self.subject} at {self.issuer}"

    @cached_property
    def is_stale(self) -> bool:
        return self.seen_at + timedelta(days=SignInPolicy.current().token_lapse_days) <= timezone.now()


class GroupRole(models.Model):
    """Everyone in an identity-provider group holds a role."""

    group = models.CharField(max_length=300)
    role = models.CharField(max_length=20, choices=Role)

    class Meta:
        ordering = ["group", "role"]
        constraints = [models.UniqueConstraint(name="one_group_role", fields=["group", "role"])]

    def __str__(self) -> str:
        return f"{self.group} as {self.role}"
