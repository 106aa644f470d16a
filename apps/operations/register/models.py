from datetime import date, datetime, timedelta

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.urls import reverse
from django.utils import timezone
from django.utils.text import capfirst

from apps.accounts.models import User
from apps.operations.register.kinds import GUIDES, DutyKind, Guide
from apps.tenants.models import Tenant

LONGEST_INTERVAL_DAYS = 366
LONGEST_NOTICE_DAYS = 7


class DutyState(models.TextChoices):
    UNOWNED = "unowned"
    OVERDUE = "overdue"
    DUE_SOON = "due soon"
    ON_TRACK = "on track"


_TONES = {DutyState.UNOWNED: "bad", DutyState.OVERDUE: "warn", DutyState.DUE_SOON: "busy", DutyState.ON_TRACK: "good"}


class DutyManager(models.Manager["Duty"]):
    def register(self) -> list["Duty"]:
        """Every task. One for which nobody was ever named has no row yet, and comes unsaved."""
        rows = self.select_related("accountable").annotate(latest=models.Max("completions__done_at")).in_bulk()
        return [rows.get(kind) or Duty(kind=kind, every_days=GUIDES[kind].every_days) for kind in DutyKind.values]

    def of_kind(self, kind: str) -> "Duty":
        for duty in self.register():
            if duty.kind == kind:
                return duty
        raise Duty.DoesNotExist(kind)


class Duty(models.Model):
    """A recurring task, the one person who answers for it, and when it is next due."""

    COLUMNS = ("Task", "State", "Accountable", "Due on", "Days between", "Last done")

    kind = models.CharField(max_length=30, primary_key=True, choices=DutyKind)
    accountable = models.ForeignKey(User, models.PROTECT, null=True, related_name="+")
    due_on = models.DateField(null=True)
    every_days = models.PositiveSmallIntegerField(
        validators=[MinValueValidator(1), MaxValueValidator(LONGEST_INTERVAL_DAYS)]
    )
    reminded_on = models.DateField(null=True, blank=True)

    objects = DutyManager()

    class Meta:
        verbose_name = "recurring task"

    def __str__(self) -> str:
        return capfirst(self.kind.replace("-", " "))

    def get_absolute_url(self) -> str:
        return reverse("duty", args=[self.kind])

    @property
    def guide(self) -> Guide:
        return GUIDES[self.kind]

    @property
    def last_done_at(self) -> datetime | None:
        """Of a task that `register` gave."""
        return getattr(self, "latest", None)

    def can_be_done_by(self, user: User) -> bool:
        return user.is_active and not set(user.roles).isdisjoint(self.guide.roles)

    @property
    def vacancy(self) -> str:
        """Why nobody answers for it, or empty."""
        if self.accountable is None:
            return "nobody is named"
        if not self.accountable.is_active:
            return f"{self.accountable} is deactivated"
        return "" if self.can_be_done_by(self.accountable) else f"{self.accountable} no longer has {self.guide.who}"

    @property
    def notice(self) -> timedelta:
        """Short for a frequent task, which would otherwise be due soon all the time."""
        return timedelta(days=min(LONGEST_NOTICE_DAYS, self.every_days // 4))

    @property
    def state(self) -> DutyState:
        today = timezone.localdate()
        if self.vacancy or self.due_on is None:
            return DutyState.UNOWNED
        if self.due_on < today:
            return DutyState.OVERDUE
        return DutyState.DUE_SOON if self.due_on - self.notice <= today else DutyState.ON_TRACK

    @property
    def tone(self) -> str:
        return _TONES[self.state]

    @property
    def due_if_done_today(self) -> date:
        return timezone.localdate() + timedelta(days=self.every_days)

    def as_row(self) -> tuple[object, ...]:
        person = self.accountable.email if self.accountable else ""
        return str(self), self.state.value, person, self.due_on, self.every_days, self.last_done_at


class Completion(models.Model):
    duty = models.ForeignKey(Duty, models.PROTECT, related_name="completions")
    done_by = models.ForeignKey(User, models.PROTECT, related_name="+")
    done_at = models.DateTimeField(default=timezone.now)
    was_due_on = models.DateField()
    note = models.TextField(max_length=2000)
    # The facts that needed attention at the time, so that "done" cannot hide them.
    left_open = models.JSONField(default=list)

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return f"{self.duty}, done by {self.done_by}"

    @property
    def days_late(self) -> int:
        return max((timezone.localdate(self.done_at) - self.was_due_on).days, 0)


class Recertification(models.Model):
    """A reviewer's word that a tenant's members, keys and grants, as copied here, are all still needed."""

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="recertifications")
    reviewer = models.ForeignKey(User, models.PROTECT, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)
    note = models.TextField(max_length=2000, blank=True)
    access = models.JSONField()

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return f"Recertification of {self.tenant}"
