import re
import uuid
from dataclasses import dataclass

from django.db import models
from django.urls import reverse
from django.utils import timezone

from apps.jobs.registry import DEFINITIONS, Step
from tenancy_gateway.logs import request_id


class JobState(models.TextChoices):
    WAITING = "waiting"
    RUNNING = "running"
    RETRYING = "retrying"
    DONE = "done"
    FAILED = "failed"


UNFINISHED = (JobState.WAITING, JobState.RUNNING, JobState.RETRYING)


def current_request_id() -> str:
    """A job that a schedule or a command made begins an id of its own."""
    return request_id.get() or uuid.uuid4().hex


@dataclass(frozen=True)
class StepProgress:
    label: str
    state: str
    note: str
    is_next: bool


class Job(models.Model):
    kind = models.CharField(max_length=40)
    arguments = models.JSONField(default=dict)
    # What the job works on, in words. Jobs with one subject never run at the same time.
    subject = models.CharField(max_length=200)
    tenant = models.CharField(max_length=50, blank=True, db_index=True)
    requested_by = models.TextField()
    # Of the web request that led to it, directly or through other jobs. Its log lines carry this.
    request_id = models.CharField(max_length=32, default=current_request_id)
    state = models.CharField(max_length=10, choices=JobState, default=JobState.WAITING)
    # The note of each finished step, by its name.
    notes = models.JSONField(default=dict)
    error = models.TextField(blank=True)
    attempts = models.PositiveIntegerField(default=0)
    created_at = models.DateTimeField(default=timezone.now)
    # When the sweeper sends it to a worker, if it is not finished by then.
    due_at = models.DateTimeField(default=timezone.now)
    finished_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ["-pk"]
        indexes = [models.Index(name="job_due", fields=["due_at"], condition=models.Q(state__in=UNFINISHED))]

    def __str__(self) -> str:
        return f"{self.title}: {self.subject}"

    def get_absolute_url(self) -> str:
        return reverse("job", args=[self.pk])

    @property
    def title(self) -> str:
        return DEFINITIONS[self.kind].kind.title

    @property
    def finished(self) -> bool:
        return self.state not in UNFINISHED

    @property
    def error_without_addresses(self) -> str:
        return re.sub(r"https?://\S*\w", "its address", self.error)

    @property
    def next_step(self) -> Step | None:
        return next((step for step in DEFINITIONS[self.kind].steps if step.name not in self.notes), None)

    @property
    def steps(self) -> list[StepProgress]:
        def progress(step: Step) -> StepProgress:
            if step.name in self.notes:
                return StepProgress(step.label, JobState.DONE, self.notes[step.name], is_next=False)
            is_next = step is self.next_step
            return StepProgress(step.label, self.state if is_next else JobState.WAITING, "", is_next)

        return [progress(step) for step in DEFINITIONS[self.kind].steps]


class Timer(models.Model):
    """When a schedule runs next. Claiming it by a conditional update keeps two beats from doubling it."""

    name = models.CharField(max_length=100, primary_key=True)
    due_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.name
