import hashlib
import json
from collections.abc import Iterator
from datetime import UTC

from django.db import models
from django.urls import reverse

from apps.audit.actions import Action

FIRST_HASH = "0" * 64
BATCH_SIZE = 2000
_LABELS = dict(Action.choices)


class EntryQuerySet(models.QuerySet["Entry"]):
    def oldest_first(self) -> Iterator["Entry"]:
        """In batches, so that a log of any length takes little memory and holds no transaction open."""
        rest = ordered = self.order_by("number")
        while batch := list(rest[:BATCH_SIZE]):
            yield from batch
            if len(batch) < BATCH_SIZE:
                return
            rest = ordered.filter(number__gt=batch[-1].number)


class Entry(models.Model):
    """One change. A trigger refuses updates and deletes, and each hash covers the one before it.

    It names people and objects by text and not by foreign key, so it reads the same after they change.
    """

    number = models.BigIntegerField(primary_key=True)
    time = models.DateTimeField(db_index=True)
    actor = models.TextField()
    actor_id = models.BigIntegerField(null=True)
    action = models.CharField(max_length=60, db_index=True)
    target = models.TextField()
    target_type = models.CharField(max_length=60)
    target_id = models.CharField(max_length=200)
    tenant = models.CharField(max_length=50, blank=True, db_index=True)
    details = models.JSONField(default=dict)
    hash = models.CharField(max_length=64)

    objects = EntryQuerySet.as_manager()

    class Meta:
        ordering = ["-number"]
        indexes = [models.Index(fields=["target_type", "target_id"])]
        verbose_name_plural = "entries"

    def __str__(self) -> str:
        return f"Audit entry {self.number}"

    def get_absolute_url(self) -> str:
        return reverse("audit-entry", args=[self.number])

    @property
    def exact_time(self) -> str:
        """As it is hashed."""
        return self.time.astimezone(UTC).isoformat(timespec="microseconds")

    @property
    def summary(self) -> str:
        return _LABELS.get(self.action, self.action)

    def hash_after(self, previous: str) -> str:
        content = [
            previous,
            self.number,
            self.exact_time,
            self.actor,
            self.actor_id,
            self.action,
            self.target,
            self.target_type,
            self.target_id,
            self.tenant,
            self.details,
        ]
        return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
