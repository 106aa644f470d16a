"""Nothing here holds any of a file's text, since a log may hold prompts."""

from django.db import models
from django.urls import reverse
from django.utils import timezone

from apps.catalog.models import validate_slug
from apps.jobs.models import Job, JobState
from apps.tenants.models import Tenant


class Format(models.TextChoices):
    OWN = "tenancy", "Tenancy Admin's own"
    CALLBACK = "litellm-callback", "LiteLLM callback records"
    SPEND = "litellm-spend", "LiteLLM spend rows"
    MAPPED = "mapped", "Through a field map"


class LogImport(models.Model):
    """One file. Its counts move in the transaction that stores each batch."""

    name = models.CharField(max_length=200)
    format = models.CharField(max_length=20, choices=Format, blank=True)
    # The format, and for a field map which columns it reads. Within one source a call always has the same id.
    source = models.CharField(max_length=50)
    gateway = models.CharField(max_length=50, blank=True)
    pool = models.CharField(max_length=50, blank=True)
    requested_by = models.TextField()
    # None for the command line.
    job = models.ForeignKey(Job, models.SET_NULL, null=True, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)
    finished_at = models.DateTimeField(null=True)
    error = models.TextField(blank=True)

    # Known beforehand only for an upload.
    total = models.PositiveBigIntegerField(null=True)
    stored = models.PositiveBigIntegerField(default=0)
    duplicates = models.PositiveBigIntegerField(default=0)
    rejected = models.PositiveBigIntegerField(default=0)
    waiting = models.PositiveBigIntegerField(default=0, help_text="Of those stored: their tenant is unknown.")
    without_pool = models.PositiveBigIntegerField(default=0, help_text="Of those stored: they cannot be priced.")
    covered = models.PositiveBigIntegerField(default=0, help_text="Of the duplicates: another source had given them.")
    unmatched = models.PositiveBigIntegerField(
        default=0, help_text="Of those stored: another source has calls of their gateway and hour, but not these."
    )
    first_at = models.DateTimeField(null=True)
    last_at = models.DateTimeField(null=True)

    audit_type = "usage.logimport"

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("log-import", args=[self.pk])

    @property
    def read(self) -> int:
        return self.stored + self.duplicates + self.rejected

    @property
    def state(self) -> str:
        if self.finished_at:
            return JobState.FAILED if self.error else JobState.DONE
        # A command that was killed cannot be told from one that still runs.
        return self.job.state if self.job else "unfinished"

    @property
    def warnings(self) -> list[str]:
        said = {
            "Left out, since the live feed or another format has given the same calls": self.covered,
            "Taken as new, though another source has calls of this gateway in the same hours": self.unmatched,
            "Waiting until their team is assigned to a tenant": self.waiting,
            "With no pool, and so no price": self.without_pool,
        }
        return [f"{text}: {count:,}." for text, count in said.items() if count]


class StagedBatch(models.Model):
    """An upload's records on their way from the portal to a worker, which may be on another host."""

    log = models.ForeignKey(LogImport, models.CASCADE, related_name="staged")
    packed = models.BinaryField()

    def __str__(self) -> str:
        return f"Batch of {self.log}"


class BadLine(models.Model):
    log = models.ForeignKey(LogImport, models.CASCADE, related_name="bad_lines")
    # In a JSON array, the record's place in it.
    number = models.PositiveBigIntegerField()
    reason = models.TextField()

    class Meta:
        ordering = ["-log_id", "number"]

    def __str__(self) -> str:
        return f"Line {self.number}: {self.reason}"


class SourceHour(models.Model):
    """An hour in which an imported source gave calls of a gateway. Only there must other sources look for twins."""

    pk = models.CompositePrimaryKey("gateway", "hour", "source")
    gateway = models.TextField()
    hour = models.DateTimeField()
    source = models.CharField(max_length=50)

    def __str__(self) -> str:
        return f"{self.source} for {self.gateway} from {self.hour}"


class Twin(models.Model):
    """A call that was left out because another source had given it."""

    pk = models.CompositePrimaryKey("time", "id")
    id = models.UUIDField()
    time = models.DateTimeField()
    source = models.CharField(max_length=50)
    # The record that was kept. It stands for one call of each source at most.
    of_id = models.UUIDField(db_index=True)

    def __str__(self) -> str:
        return f"Twin of request {self.of_id}"


class Alias(models.Model):
    name = models.CharField("name in the logs", max_length=100, unique=True)
    # None counts the calls as unattributed.
    tenant = models.ForeignKey(Tenant, models.PROTECT, null=True, blank=True, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)

    audit_type = "usage.alias"

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


class SavedMap(models.Model):
    name = models.CharField(max_length=50, unique=True, validators=[validate_slug])
    # Those of a `FieldMap`.
    settings = models.JSONField()

    audit_type = "usage.savedmap"

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("field-map", args=[self.name])
