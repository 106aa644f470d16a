from datetime import timedelta
from functools import cached_property

import msgspec
from django.db import models
from django.utils import timezone

from apps.catalog.models import Endpoint, Pool
from apps.monitoring.engines.metrics import Reading

SCRAPE_EVERY = timedelta(minutes=1)
# Over a longer gap, nobody can say in which hour the work was done.
LONGEST_GAP = timedelta(minutes=5)


class EngineState(models.Model):
    """An endpoint's latest reading, from which the next one's counters are measured."""

    endpoint = models.OneToOneField(Endpoint, models.CASCADE, primary_key=True, related_name="scrape")
    figures = models.JSONField(null=True)
    read_at = models.DateTimeField(null=True)
    # Why the latest try failed, if it did.
    error = models.TextField(blank=True)

    def __str__(self) -> str:
        return f"Metrics of {self.endpoint}"

    @cached_property
    def reading(self) -> Reading | None:
        return msgspec.convert(self.figures, Reading | None)

    @property
    def current(self) -> Reading | None:
        """None unless it still says what the engine is doing."""
        fresh = self.read_at and not self.error and timezone.now() - self.read_at <= LONGEST_GAP
        return self.reading if fresh else None


class Sample(models.Model):
    """What one endpoint did between two readings. Only the last days' are kept."""

    endpoint = models.ForeignKey(Endpoint, models.CASCADE, related_name="+")
    at = models.DateTimeField(db_index=True)
    prompt_tokens = models.BigIntegerField()
    # Running or waiting.
    open_calls = models.IntegerField()

    def __str__(self) -> str:
        return f"Sample of {self.endpoint} at {self.at}"


class PoolHour(models.Model):
    """A pool's readings in one hour, added up over its endpoints."""

    pool = models.ForeignKey(Pool, models.CASCADE, related_name="+")
    hour = models.DateTimeField(db_index=True)
    # When the earliest of its intervals began, which is usually just before the hour.
    since = models.DateTimeField()

    # Over `readings`, so the means and peaks are those of one endpoint.
    readings = models.IntegerField(default=0)
    running_sum = models.FloatField(default=0)
    waiting_sum = models.FloatField(default=0)
    waiting_peak = models.IntegerField(default=0)
    kv_readings = models.IntegerField(default=0)
    kv_sum = models.FloatField(default=0)
    kv_peak = models.FloatField(null=True)

    prompt_tokens = models.BigIntegerField(default=0)
    output_tokens = models.BigIntegerField(default=0)
    cache_queries = models.BigIntegerField(default=0)
    cache_hits = models.BigIntegerField(default=0)
    preemptions = models.BigIntegerField(default=0)
    extra_choices = models.BigIntegerField(default=0)
    restarts = models.IntegerField(default=0)

    # Input tokens that the hour's roll-ups lack: of checks, and of calls that began in the hour before.
    probe_tokens = models.BigIntegerField(default=0)
    carried_tokens = models.BigIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(name="one_row_a_pool_hour", fields=["pool", "hour"])]

    def __str__(self) -> str:
        return f"{self.pool} from {self.hour}"

    @property
    def running(self) -> float | None:
        return self.running_sum / self.readings if self.readings else None

    @property
    def waiting(self) -> float | None:
        return self.waiting_sum / self.readings if self.readings else None

    @property
    def kv_use(self) -> float | None:
        return self.kv_sum / self.kv_readings if self.kv_readings else None

    @property
    def hit_ratio(self) -> float | None:
        return self.cache_hits / self.cache_queries if self.cache_queries else None
