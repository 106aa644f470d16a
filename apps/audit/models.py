import hashlib
import json
from collections.abc import Iterator
from datetime import UTC

from django.contrib.postgres.indexes import GinIndex, OpClass
from django.db import models
from django.db.models import OuterRef, Subquery, Value
from django.db.models.functions import Cast, Coalesce, Concat, Upper
from django.urls import reverse

from apps.audit.actions import Action

FIRST_HASH = "0" * 64
BATCH_SIZE = 2000
_LABELS = dict(Action.choices)

_SPACE = Value(" ")
SEARCHED_TEXT = Concat(
    *("actor", _SPACE, "action", _SPACE, "target", _SPACE, "tenant", _SPACE),
    Cast("details", models.TextField()),
    output_field=models.TextField(),
)


class EntryQuerySet(models.QuerySet["Entry"]):
    def with_previous_hash(self) -> "EntryQuerySet":
        previous = Entry.objects.filter(number__lt=OuterRef("number")).order_by("-number").values("hash")[:1]
        return self.annotate(previous_hash=Coalesce(Subquery(previous), Value(FIRST_HASH)))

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

    # Added by `with_previous_hash`.
    previous_hash: str

    objects = EntryQuerySet.as_manager()

    class Meta:
        ordering = ["-number"]
        indexes = [
            models.Index(fields=["target_type", "target_id"]),
            GinIndex(OpClass(Upper(SEARCHED_TEXT), name="gin_trgm_ops"), name="audit_entry_search"),
        ]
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
