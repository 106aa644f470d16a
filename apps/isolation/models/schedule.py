from datetime import datetime, timedelta

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Q
from django.utils import timezone

HOURS_A_DAY = 24


class Schedule(models.Model):
    """When a proof is too old, and when a run may renew it. There is one row at most."""

    EDITABLE = ("max_age_days", "window_hour", "window_hours", "thorough")

    id = models.PositiveSmallIntegerField(primary_key=True, default=1)
    max_age_days = models.PositiveSmallIntegerField(
        "greatest age of a proof, in days", default=7, validators=[MinValueValidator(1), MaxValueValidator(365)]
    )
    window_hour = models.PositiveSmallIntegerField(
        "hour at which the window opens",
        default=2,
        validators=[MaxValueValidator(HOURS_A_DAY - 1)],
        help_text="From 0 to 23, every day, in the billing time zone.",
    )
    window_hours = models.PositiveSmallIntegerField(
        "length of the window, in hours",
        default=4,
        validators=[MinValueValidator(1), MaxValueValidator(HOURS_A_DAY)],
        help_text="24 allows any time.",
    )
    thorough = models.BooleanField("scheduled runs are thorough", default=False)

    class Meta:
        constraints = [models.CheckConstraint(name="one_check_schedule", condition=Q(id=1))]

    def __str__(self) -> str:
        return "Schedule of checks"

    @classmethod
    def load(cls) -> "Schedule":
        return cls.objects.first() or cls()

    @property
    def max_age(self) -> timedelta:
        return timedelta(days=self.max_age_days)

    @property
    def window(self) -> str:
        if self.window_hours == HOURS_A_DAY:
            return "at any time"
        return f"between {self.window_hour:02}:00 and {(self.window_hour + self.window_hours) % HOURS_A_DAY:02}:00"

    def has_room(self, now: datetime, needed: timedelta) -> bool:
        """Whether a run that starts now ends in the window. One that cannot fit may start in its first half hour."""
        if self.window_hours == HOURS_A_DAY:
            return True
        local = timezone.localtime(now, timezone.get_default_timezone())
        open_for = timedelta(hours=(local.hour - self.window_hour) % HOURS_A_DAY, minutes=local.minute)
        return open_for < max(timedelta(hours=self.window_hours) - needed, timedelta(minutes=30))
