from typing import Any

from django.db import models
from django.db.models import Q
from django.utils import timezone

from apps.accounts.models import User
from apps.catalog.boundaries import Boundary
from apps.catalog.models import Pool


class Topic(models.TextChoices):
    NETWORK = "network", "Inter-node network"
    MIG = "mig", "MIG"
    KV = "kv", "KV connectors and events"

    def wording(self, pool: Pool) -> str:
        return _WORDING[self].format(pool=pool.name)

    def applies_to(self, pool: Pool) -> bool:
        sliced = pool.boundary == Boundary.MIG_SLICE or any(gpu.mig_profile for gpu in pool.accelerators.all())
        return sliced or self is not Topic.MIG

    def setup(self, pool: Pool) -> dict[str, Any]:
        """What a declaration is made about, part by part, as JSON gives it back."""
        gpus = [[gpu.node, gpu.gpu_model, gpu.count, gpu.memory_gb, gpu.mig_profile] for gpu in pool.accelerators.all()]
        parts: dict[str, Any] = {
            "engines": {endpoint.url: endpoint.engine.version for endpoint in pool.endpoints.all()},
            "models": sorted(model.name for model in pool.served_models.all()),
            "hardware": {"boundary": str(pool.boundary), "tee": pool.tee, "accelerators": sorted(gpus)},
        }
        if self is Topic.NETWORK:
            parts["inter-node addresses"] = sorted(map(str, pool.inter_node_addresses.all()))
        return parts


_WORDING = {
    Topic.NETWORK: (
        "All traffic between the processes of the pool {pool}, for parallelism and for KV transfer, stays on one "
        "host or on an isolated network that no tenant can reach. Every fixed port that it uses is registered here."
    ),
    Topic.MIG: (
        "The engines of the pool {pool} run in MIG instances of the profile that is registered here, and no other "
        "workload runs in those instances."
    ),
    Topic.KV: (
        "No engine of the pool {pool} publishes KV events, uses suffix decoding, or uses a KV connector or external "
        "cache that leaves the cache salt out of its keys."
    ),
}


class DeclarationState(models.TextChoices):
    STATED = "stated"
    LAPSED = "lapsed"
    WITHDRAWN = "withdrawn"


class Declaration(models.Model):
    """An operator's signed word on what cannot be measured. It never counts towards a verdict."""

    pool = models.ForeignKey(Pool, models.PROTECT, related_name="declarations")
    topic = models.CharField(max_length=10, choices=Topic)
    wording = models.TextField()
    basis = models.TextField("how the signer knows")
    setup = models.JSONField()
    signed_by = models.ForeignKey(User, models.PROTECT, related_name="+")
    signed_at = models.DateTimeField(default=timezone.now)
    ended_at = models.DateTimeField(null=True, blank=True)
    end_reason = models.TextField(blank=True)
    # None where it lapsed.
    withdrawn_by = models.ForeignKey(User, models.PROTECT, null=True, blank=True, related_name="+")

    class Meta:
        ordering = ["-pk"]
        constraints = [
            models.UniqueConstraint(name="one_open_declaration", fields=["pool", "topic"], condition=Q(ended_at=None))
        ]

    def __str__(self) -> str:
        return f"Declaration on {self.pool}: {self.get_topic_display()}"

    @property
    def why_ended(self) -> str:
        """Empty while it stands. A change counts at once, before the timer has written it down."""
        if self.ended_at:
            return self.end_reason
        changed = [part for part, now in Topic(self.topic).setup(self.pool).items() if self.setup.get(part) != now]
        return f"The pool's {' and '.join(changed)} changed." if changed else ""

    @property
    def state(self) -> DeclarationState:
        if self.withdrawn_by_id:
            return DeclarationState.WITHDRAWN
        return DeclarationState.LAPSED if self.why_ended else DeclarationState.STATED
