"""Tenants, keys, models and pools are named by text, so a record can be stored before or after they exist."""

from django.db import models
from django.utils import timezone


class Record(models.Model):
    """A `UsageRecord` as it arrived. The table has one partition for each UTC day."""

    pk = models.CompositePrimaryKey("time", "id")
    id = models.UUIDField()
    time = models.DateTimeField()
    gateway = models.TextField()
    route = models.TextField()
    status = models.SmallIntegerField()
    outcome = models.TextField()
    duration_ms = models.FloatField()
    tenant = models.TextField()
    key = models.TextField()
    model = models.TextField()
    pool = models.TextField()
    cause = models.TextField()
    stream = models.BooleanField()
    input_tokens = models.IntegerField(null=True)
    cached_tokens = models.IntegerField(null=True)
    output_tokens = models.IntegerField(null=True)
    estimated = models.BooleanField()
    ttft_ms = models.FloatField(null=True)
    salt_version = models.IntegerField(null=True)
    sent_salt = models.BooleanField()
    probe = models.BooleanField()

    class Meta:
        indexes = [models.Index(name="usage_record_of_tenant", fields=["tenant", "time"])]

    def __str__(self) -> str:
        return f"Request {self.id}"


class PromptBand(models.IntegerChoices):
    """Each value is the fewest input tokens in its band."""

    UNKNOWN = -1
    TINY = 0, "Under 256"
    SHORT = 256, "256 to 1K"
    MEDIUM = 1024, "1K to 4K"
    LONG = 4096, "4K to 16K"
    VERY_LONG = 16384, "16K to 64K"
    HUGE = 65536, "64K or more"


class CacheUse(models.TextChoices):
    HIT = "hit"
    MISS = "miss"
    UNKNOWN = "unknown"


class RollUp(models.Model):
    """`Totals`, stored. Probes are in none, and no cost is: tokens are priced on reading."""

    # Empty where the request was refused before they were known.
    tenant = models.TextField()
    key = models.TextField()
    model = models.TextField()
    pool = models.TextField()
    day = models.DateField()

    requests = models.BigIntegerField()
    refused = models.BigIntegerField()
    failed = models.BigIntegerField()
    unknown = models.BigIntegerField()
    cached_unknown = models.BigIntegerField()
    estimated = models.BigIntegerField()
    input_tokens = models.BigIntegerField()
    cached_tokens = models.BigIntegerField()
    output_tokens = models.BigIntegerField()
    ttft = models.JSONField()
    last_at = models.DateTimeField()

    class Meta:
        abstract = True


class HourlyUsage(RollUp):
    pk = models.CompositePrimaryKey("tenant", "hour", "day", "key", "model", "pool", "outcome", "prompt_band", "cache")
    hour = models.DateTimeField()
    outcome = models.TextField()
    prompt_band = models.IntegerField(choices=PromptBand)
    cache = models.TextField(choices=CacheUse)

    class Meta:
        indexes = [models.Index(name="usage_hourly_of_fleet", fields=["hour"])]

    def __str__(self) -> str:
        return f"Usage of {self.tenant} from {self.hour}"


class DailyUsage(RollUp):
    pk = models.CompositePrimaryKey("tenant", "day", "key", "model", "pool")

    class Meta:
        indexes = [models.Index(name="usage_daily_of_fleet", fields=["day"])]

    def __str__(self) -> str:
        return f"Usage of {self.tenant} on {self.day}"


class RejectedLine(models.Model):
    """What could not be counted, kept for someone to look at."""

    # Of the whole line, so that one shipped twice is kept once.
    digest = models.CharField(max_length=64, unique=True)
    beginning = models.BinaryField()
    reason = models.TextField()
    received_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.reason
