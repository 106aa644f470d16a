import hashlib
import json
from datetime import UTC

from django.db import models

from apps.audit.actions import Action

FIRST_HASH = "0" * 64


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

    class Meta:
        ordering = ["-number"]
        indexes = [models.Index(fields=["target_type", "target_id"])]
        verbose_name_plural = "entries"

    def __str__(self) -> str:
        return f"Audit entry {self.number}"

    @property
    def summary(self) -> str:
        return Action(self.action).label if self.action in Action.values else self.action

    def hash_after(self, previous: str) -> str:
        content = [
            previous,
            self.number,
            self.time.astimezone(UTC).isoformat(timespec="microseconds"),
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
