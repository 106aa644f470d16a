from django.db import models
from django.db.models import Q
from django.urls import reverse

from apps.accounts.models import User
from apps.catalog.models import Pool
from apps.common.permissions import Permission
from apps.tenants.models import MemberRole, Membership, Tenant


class AlertKind(models.TextChoices):
    BUDGET = "budget", "Budget"
    OBJECTIVE = "objective", "TTFT objective"
    SLOWDOWN = "slowdown", "Sudden slowdown"
    FEED = "feed", "Log feed"
    ENDPOINT = "endpoint", "Endpoint down"
    BYPASS = "bypass", "Traffic round the gateway"
    PROBING = "probing", "Signs of probing"


# A tenant's own people see these, so they never speak of a pool or a neighbour.
TENANTS_OWN = (AlertKind.BUDGET, AlertKind.OBJECTIVE, AlertKind.SLOWDOWN)
# These still need a look after they have stopped.
LASTING = (AlertKind.BYPASS, AlertKind.PROBING)


class AlertQuerySet(models.QuerySet["Alert"]):
    def visible_to(self, user: User) -> "AlertQuerySet":
        own = Q(tenant__in=Tenant.objects.of(user))
        if user.can(Permission.VIEW_INFRASTRUCTURE):
            # Whatever their roles, nobody learns that their own tenant is under suspicion.
            return self.exclude(own & Q(kind=AlertKind.PROBING))
        seen = own & Q(kind__in=TENANTS_OWN)
        return self.filter(seen | Q(kind=AlertKind.BUDGET) if user.can(Permission.VIEW_COSTS) else seen)

    def answerable_by(self, user: User) -> "AlertQuerySet":
        if user.can(Permission.ACKNOWLEDGE_ALERTS):
            return self.visible_to(user)
        owned = Membership.objects.filter(user=user, role=MemberRole.OWNER).values("tenant")
        return self.filter(tenant__in=owned, kind__in=TENANTS_OWN)

    def concerning(self, user: User) -> "AlertQuerySet":
        """Those to put before this person. Other people's budgets would bury what security and operators act on."""
        budgets = Q(kind=AlertKind.BUDGET)
        answerable = Q(pk__in=self.answerable_by(user).values("pk"))
        if user.can(Permission.MANAGE_BILLING):
            return self.filter(answerable | budgets)
        return self.filter(answerable, ~budgets | Q(tenant__in=Tenant.objects.of(user)))

    def ongoing(self) -> "AlertQuerySet":
        return self.filter(ended_at=None)

    def waiting(self) -> "AlertQuerySet":
        """For someone to acknowledge them."""
        return self.filter(Q(ended_at=None) | Q(kind__in=LASTING), acknowledged_at=None)


class Alert(models.Model):
    """One episode of one condition. Its evidence is that of the moment when it was raised."""

    kind = models.CharField(max_length=12, choices=AlertKind)
    # What tells it from other episodes of its kind that go on at the same time.
    subject = models.CharField(max_length=100)
    tenant = models.ForeignKey(Tenant, models.PROTECT, null=True, blank=True, related_name="+")
    pool = models.ForeignKey(Pool, models.SET_NULL, null=True, blank=True, related_name="+")
    title = models.TextField()
    advice = models.TextField()
    # Pairs of a label and a value, for people.
    evidence = models.JSONField()
    # For the detector's next run.
    memo = models.JSONField(default=dict)
    raised_at = models.DateTimeField()
    last_seen_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True, blank=True)
    acknowledged_at = models.DateTimeField(null=True, blank=True)
    acknowledged_by = models.ForeignKey(User, models.PROTECT, null=True, blank=True, related_name="+")
    note = models.TextField(blank=True)

    objects = AlertQuerySet.as_manager()

    class Meta:
        ordering = ["-pk"]
        constraints = [
            models.UniqueConstraint(name="one_alert_an_episode", fields=["kind", "subject"], condition=Q(ended_at=None))
        ]

    def __str__(self) -> str:
        return f"Alert {self.pk}"

    def get_absolute_url(self) -> str:
        return reverse("alert", args=[self.pk])

    @property
    def tenants_own(self) -> bool:
        return self.kind in TENANTS_OWN

    @property
    def whose_budget(self) -> str:
        """Of a budget alert: a tenant's slug, or the `spend.subject` of a key."""
        return self.subject.partition(" ")[0]

    @property
    def state(self) -> str:
        if self.acknowledged_at:
            return "acknowledged"
        return "ended" if self.ended_at and self.kind not in LASTING else "needs attention"
