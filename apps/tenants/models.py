"""Tenants, their members, terms and grants, cache sharing, and exceptions to the policy."""

from collections import defaultdict
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import cached_property
from itertools import groupby
from typing import Any

from django.contrib.postgres.fields import ArrayField
from django.core.exceptions import PermissionDenied
from django.core.validators import MinValueValidator
from django.db import models
from django.db.models import Q
from django.db.models.functions import Least
from django.urls import reverse
from django.utils import timezone
from django.utils.text import capfirst

from apps.accounts.models import User
from apps.catalog.models import DataClass, Endpoint, Fault, Part, Pool, ServedModel, validate_slug
from apps.common.permissions import Actor, Permission
from apps.common.templatetags.ui import money

# The fields that a request asks for, an approval settles, and a tenant then has.
#
# Forms, the API, summaries, the tenant's page, its export and the audit log all take their fields from here.


def optional_count(label: str) -> "models.PositiveIntegerField[int | None, int | None]":
    return models.PositiveIntegerField(label, null=True, blank=True, validators=[MinValueValidator(1)])


def _values(instance: models.Model, part: type[models.Model]) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in part._meta.fields}


class TenantKind(models.TextChoices):
    INTERNAL = "internal", "Internal team"
    EXTERNAL = "external", "External customer"


class CacheMode(models.TextChoices):
    TENANT = "tenant", "One for the tenant"
    KEY = "key", "One for each key"
    END_USER = "end_user", "One for each end user"


class Profile(models.Model):
    """What the owner says of the tenant."""

    name = models.CharField("team", max_length=100)
    kind = models.CharField(max_length=10, choices=TenantKind, default=TenantKind.INTERNAL)
    purpose = models.TextField(max_length=2000, blank=True)
    data_description = models.TextField("data it sends", max_length=2000, blank=True)
    cost_centre = models.CharField(max_length=50, blank=True)
    requests_per_day = optional_count("requests a day")
    typical_input_tokens = optional_count("input tokens a request")
    typical_output_tokens = optional_count("output tokens a request")
    ttft_objective_ms = optional_count("TTFT objective at p95, in ms")

    class Meta:
        abstract = True

    def profile(self) -> dict[str, Any]:
        return _values(self, Profile)


class Limited(models.Model):
    """An empty limit is no limit."""

    requests_per_minute = optional_count("requests a minute")
    tokens_per_minute = optional_count("tokens a minute")
    concurrent_requests = optional_count("requests at once")
    monthly_budget = models.DecimalField(
        max_digits=12,
        decimal_places=2,
        null=True,
        blank=True,
        validators=[MinValueValidator(Decimal("0.01"))],
    )

    class Meta:
        abstract = True

    def limits(self) -> dict[str, Any]:
        return _values(self, Limited)

    @property
    def limit_summary(self) -> str:
        rates = {
            "requests a minute": self.requests_per_minute,
            "tokens a minute": self.tokens_per_minute,
            "at once": self.concurrent_requests,
        }
        parts = [f"{limit:,} {unit}" for unit, limit in rates.items() if limit]
        return ", ".join([*parts, f"{money(self.monthly_budget)} a month"] if self.monthly_budget else parts)


LIMIT_FIELDS = [field.name for field in Limited._meta.fields]


class Terms(Limited):
    """What security has the last word on."""

    data_class = models.ForeignKey(DataClass, models.PROTECT, related_name="+")
    untrusted = models.BooleanField("untrusted by other tenants", default=False)
    cache_mode = models.CharField("cache scope", max_length=10, choices=CacheMode, default=CacheMode.TENANT)
    budget_stops = models.BooleanField("stop at the budget", default=True)

    class Meta:
        abstract = True

    def terms(self) -> dict[str, Any]:
        return _values(self, Terms)


PROFILE_FIELDS = [field.name for field in Profile._meta.fields]
TERM_FIELDS = [field.name for field in Terms._meta.fields]


def in_words(field: Any, value: Any) -> tuple[str, str]:
    """A model field's label, and this value of it as a page shows it."""
    return capfirst(str(field.verbose_name)), _text(field, value)


def _text(field: models.Field, value: Any) -> str:
    if value is None or value == "":
        return ""
    if field.choices:
        return str(dict(field.flatchoices)[value])
    if isinstance(value, bool):
        return "Yes" if value else "No"
    if isinstance(value, list):
        return ", ".join(map(str, value))
    if field.name == "monthly_budget":
        return money(value)
    # Stored text may have either kind of line break.
    return f"{value:,}" if isinstance(value, int) else str(value).replace("\r\n", "\n")


# Tenants


# Without it someone could leave a tenant, have a colleague ask, decide, and come back.
COOLING_OFF = timedelta(days=30)


class TenantState(models.TextChoices):
    PROVISIONING = "provisioning"
    VERIFYING = "verifying"
    LIVE = "live"
    SUSPENDED = "suspended"
    OFFBOARDED = "offboarded"


class ShownState(models.TextChoices):
    """What people are told: the stored state, unless the grants say that calls would fare otherwise."""

    PROVISIONING = "provisioning"
    VERIFYING = "verifying"
    LIVE = "live"
    # A failed isolation check stops its calls to a pool.
    BLOCKED = "blocked"
    LAPSED = "lapsed"
    SUSPENDED = "suspended"
    OFFBOARDED = "offboarded"


class MemberRole(models.TextChoices):
    OWNER = "owner"
    MEMBER = "member"


class TenantQuerySet(models.QuerySet["Tenant"]):
    def visible_to(self, user: User) -> "TenantQuerySet":
        return self if user.can(Permission.VIEW_TENANTS) else self.of(user)

    def of(self, user: User) -> "TenantQuerySet":
        return self.filter(pk__in=Membership.objects.filter(user=user).values("tenant"))

    def current(self) -> "TenantQuerySet":
        return self.exclude(state=TenantState.OFFBOARDED)

    def with_shown_state(self) -> "models.QuerySet[Any]":
        """Adds `shown_state`. Every page, export, metric and API reply takes a tenant's state from here."""
        # By the clock, as the gateway judges it, since the job that ends an expired grant comes later.
        unexpired = models.Q(tenant=models.OuterRef("pk"), serves_until__gt=timezone.now())
        in_force = Grant.objects.current().with_last_moment().filter(unexpired)
        live = Grant.objects.live().with_last_moment().filter(unexpired)
        pool, faults = models.OuterRef("pool"), Fault.objects.open()
        none_left = models.Exists(faults.filter(pool=pool, part=Part.ENGINE)) & ~models.Exists(_admitted(pool))
        closed = models.Exists(faults.closing(pool, models.OuterRef(models.OuterRef("slug"))))
        blocked = models.Exists(live.filter(closed | none_left))
        return self.annotate(
            shown_state=models.Case(
                models.When(state__in=[TenantState.SUSPENDED, TenantState.OFFBOARDED], then="state"),
                models.When(~models.Exists(in_force), then=models.Value(ShownState.LAPSED.value)),
                models.When(
                    ~models.Exists(live),
                    state=TenantState.LIVE,
                    then=models.Value(ShownState.VERIFYING.value),
                ),
                models.When(blocked, then=models.Value(ShownState.BLOCKED.value)),
                default="state",
            )
        )

    def concerned_by(self, fault: Fault) -> "TenantQuerySet":
        """Those whose calls it may have touched, or now stops."""
        grants = Grant.objects.live().filter(pool=fault.pool_id)
        if fault.part == Part.ENGINE and _admitted(fault.pool_id).exists():
            grants = grants.filter(live_at__lte=fault.found_at) if fault.exposed_since else grants.none()
        return self.filter(pk__in=grants.values("tenant"), **({"slug": fault.tenant} if fault.tenant else {}))


def _admitted(pool: int | models.OuterRef) -> models.QuerySet[Endpoint]:
    return Endpoint.objects.filter(pool=pool).exclude(admitted_at=None)


class Tenant(Profile, Terms):
    # Logs and bills name a tenant by its slug, so it never changes and is never reused.
    slug = models.CharField("short name", max_length=50, unique=True, validators=[validate_slug])
    state = models.CharField(max_length=12, choices=TenantState, default=TenantState.PROVISIONING)
    approvers = models.ManyToManyField(User, related_name="+")
    isolation_reason = models.TextField("reason for the isolation decision")
    created_at = models.DateTimeField(default=timezone.now)

    objects = TenantQuerySet.as_manager()

    class Meta:
        ordering = ["name", "pk"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("tenant", args=[self.slug])

    @cached_property
    def shown_state(self) -> str:
        """Lists load it through `with_shown_state`."""
        return Tenant.objects.with_shown_state().get(pk=self.pk).shown_state

    @cached_property
    def open_faults(self) -> list[Fault]:
        faults = Fault.objects.open().filter(tenant__in=["", self.slug], pool__in=self.grants.live().values("pool"))
        itself = Tenant.objects.filter(pk=self.pk)
        return [fault for fault in faults.select_related("pool") if itself.concerned_by(fault).exists()]

    @property
    def offboarded(self) -> bool:
        return self.state == TenantState.OFFBOARDED

    @property
    def job_subject(self) -> str:
        return f"tenant {self.slug}"

    @property
    def owners(self) -> list[User]:
        """Lists prefetch `memberships__user`."""
        return [member.user for member in self.memberships.all() if member.role == MemberRole.OWNER]

    def granted_models(self) -> list[ServedModel]:
        """Those of the latest approval, even if they have expired since."""
        latest = self.grants.order_by("-pk").values("request_number")[:1]
        return list(ServedModel.objects.filter(grants__in=self.grants.filter(request_number=latest)).distinct())

    def is_owner(self, actor: Actor) -> bool:
        return actor.pk is not None and self.memberships.active_owners().filter(user=actor.pk).exists()

    def require_owner(self, actor: Actor, *, or_holder_of: Permission | None = None) -> None:
        if not (self.is_owner(actor) or (or_holder_of and actor.can(or_holder_of))):
            raise PermissionDenied(f"Only an owner of {self} can do this.")

    def is_insider(self, actor: Actor, raised_at: datetime | None = None) -> bool:
        """For a matter that was raised at this time, or else now."""
        conflict = conflict_of_interest(models.OuterRef("pk"), self.pk, raised_at or timezone.now())
        return User.objects.filter(conflict, pk=actor.pk or 0).exists()

    def require_outsider(self, actor: Actor, decision: str) -> None:
        if self.is_insider(actor):
            raise PermissionDenied(f"You belong to {self}, or did until recently, so someone else must {decision}.")


class MembershipQuerySet(models.QuerySet["Membership"]):
    def active_owners(self) -> "MembershipQuerySet":
        return self.filter(role=MemberRole.OWNER, user__is_active=True)

    def as_last_owner(self) -> "MembershipQuerySet":
        others = Membership.objects.active_owners().filter(tenant=models.OuterRef("tenant"))
        alone = ~models.Exists(others.exclude(pk=models.OuterRef("pk")))
        return self.active_owners().filter(alone).exclude(tenant__state=TenantState.OFFBOARDED)


class Membership(models.Model):
    """Owners manage keys and ask for changes. Members only look."""

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="memberships")
    user = models.ForeignKey(User, models.PROTECT, related_name="memberships")
    role = models.CharField(max_length=10, choices=MemberRole)
    # While an identity-provider group gives a role, `role` is the stronger of these two.
    group_role = models.CharField(max_length=10, choices=MemberRole, blank=True)
    role_without_group = models.CharField(max_length=10, choices=MemberRole, blank=True)

    objects = MembershipQuerySet.as_manager()

    class Meta:
        ordering = ["pk"]
        constraints = [models.UniqueConstraint(name="one_membership", fields=["tenant", "user"])]

    def __str__(self) -> str:
        return f"{self.user} in {self.tenant}"

    @property
    def given_role(self) -> str:
        """What was given by hand, if anything."""
        return self.role_without_group if self.group_role else self.role


class Departure(models.Model):
    """Someone left a tenant, or was removed from it."""

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="departures")
    user = models.ForeignKey(User, models.PROTECT, related_name="+")
    left_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"{self.user} left {self.tenant}"


def conflict_of_interest(
    person: int | models.OuterRef, tenant: int | models.OuterRef, raised_at: datetime | models.OuterRef
) -> models.Q:
    """Nobody decides for a tenant that they have belonged to, in any role, since shortly before the matter arose.

    The trigger on approvals says the same in SQL.
    """
    belongs = Membership.objects.filter(user=person, tenant=tenant)
    left = Departure.objects.filter(user=person, tenant=tenant, left_at__gt=raised_at - COOLING_OFF)
    return models.Q(models.Exists(belongs)) | models.Q(models.Exists(left))


class MemberGroup(models.Model):
    """Everyone in an identity-provider group belongs to a tenant."""

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="member_groups")
    group = models.CharField(max_length=300, db_index=True)
    role = models.CharField(max_length=10, choices=MemberRole)

    class Meta:
        ordering = ["group"]
        constraints = [models.UniqueConstraint(name="one_member_group", fields=["tenant", "group"])]

    def __str__(self) -> str:
        return f"{self.group} in {self.tenant}"


# Cost centres


class FormerCostCentre(models.Model):
    """Where a tenant's cost was booked before a day. From the last of these on, it is `Tenant.cost_centre`."""

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="former_cost_centres")
    code = models.CharField(max_length=50, blank=True)
    replaced_on = models.DateField()

    class Meta:
        ordering = ["replaced_on"]
        constraints = [models.UniqueConstraint(name="one_cost_centre_a_day", fields=["tenant", "replaced_on"])]

    def __str__(self) -> str:
        return f"{self.code} until {self.replaced_on}"


class CostCentres:
    """Every tenant's cost centre on any day, from two queries."""

    def __init__(self) -> None:
        self._current = dict(Tenant.objects.values_list("slug", "cost_centre"))
        self._former: dict[str, list[tuple[date, str]]] = defaultdict(list)
        for slug, until, code in FormerCostCentre.objects.values_list("tenant__slug", "replaced_on", "code"):
            self._former[slug].append((until, code))

    def __contains__(self, slug: str) -> bool:
        return slug in self._current

    def on(self, slug: str, day: date) -> str:
        for until, code in self._former.get(slug, ()):
            if day < until:
                return code
        return self._current.get(slug, "")

    def in_month(self, slug: str, month: date) -> list[str]:
        """In the order in which they held. The last is that of the month's end, and may be empty."""
        first = month.replace(day=1)
        changes = [day for day, _ in self._former.get(slug, ()) if day.replace(day=1) == first]
        return [code for code, _ in groupby(self.on(slug, day) for day in (first, *changes))]

    def matching(self, text: str, month: date) -> list[str]:
        """The slugs of those who had a cost centre with this text in it during the month."""
        return [
            slug for slug in self._current if any(text.lower() in code.lower() for code in self.in_month(slug, month))
        ]


# Grants


class GrantState(models.TextChoices):
    VERIFYING = "verifying"
    LIVE = "live"
    STOPPED = "stopped"
    ENDED = "ended"


class GrantQuerySet(models.QuerySet["Grant"]):
    def current(self) -> "GrantQuerySet":
        return self.filter(ended_at=None)

    def live(self) -> "GrantQuerySet":
        return self.current().exclude(live_at=None)

    def with_last_moment(self) -> "models.QuerySet[Any]":
        """Adds `serves_until`, which a gateway keeps to by its own clock."""
        return self.annotate(serves_until=Least("expires_at", "stops_at"))

    def verifying(self) -> "GrantQuerySet":
        return self.current().filter(live_at=None)


class Grant(models.Model):
    """One model on one pool, on the word of its approvers.

    Every approval makes new grants and ends the old ones, so the rows say who could reach what, and when.
    """

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="grants")
    model = models.ForeignKey(ServedModel, models.PROTECT, related_name="grants")
    pool = models.ForeignKey(Pool, models.PROTECT, related_name="grants")
    approvers = models.ManyToManyField(User, related_name="+")
    requester = models.ForeignKey(User, models.PROTECT, null=True, related_name="+")
    request_number = models.PositiveBigIntegerField()
    created_at = models.DateTimeField(default=timezone.now)
    live_at = models.DateTimeField(null=True, blank=True)
    expires_at = models.DateTimeField()
    # From when a breach of policy keeps calls from it: at once, or when the exception ends. See `stop_breaches`.
    stops_at = models.DateTimeField(null=True, blank=True)
    # When its owners were last reminded that it expires.
    reminded_at = models.DateTimeField(null=True, blank=True)
    ended_at = models.DateTimeField(null=True, blank=True)
    end_reason = models.CharField(max_length=200, blank=True)

    objects = GrantQuerySet.as_manager()

    class Meta:
        ordering = ["pk"]
        constraints = [
            models.UniqueConstraint(
                name="one_live_grant_a_model",
                fields=["tenant", "model"],
                condition=Q(ended_at=None, live_at__isnull=False),
            ),
            models.UniqueConstraint(
                name="one_verifying_grant_a_model",
                fields=["tenant", "model"],
                condition=Q(ended_at=None, live_at=None),
            ),
        ]

    def __str__(self) -> str:
        return f"{self.model} on {self.pool}"

    @property
    def state(self) -> GrantState:
        if self.ended_at:
            return GrantState.ENDED
        if not self.live_at:
            return GrantState.VERIFYING
        return GrantState.STOPPED if self.stops_at and self.stops_at <= timezone.now() else GrantState.LIVE


class Suspension(models.Model):
    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="suspensions")
    # None where the system did it.
    suspended_by = models.ForeignKey(User, models.PROTECT, null=True, related_name="+")
    reason = models.TextField()
    started_at = models.DateTimeField(default=timezone.now)
    ended_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ["pk"]
        constraints = [
            models.UniqueConstraint(name="one_open_suspension", fields=["tenant"], condition=Q(ended_at=None))
        ]

    def __str__(self) -> str:
        return f"Suspension of {self.tenant}"


# Budgets


class TopUpQuerySet(models.QuerySet["TopUp"]):
    def this_month(self) -> dict[str, Decimal]:
        return self.in_month(timezone.localdate())

    def in_month(self, day: date) -> dict[str, Decimal]:
        """Totals by tenant slug."""
        rows = self.filter(month=day.replace(day=1)).values_list("tenant__slug")
        return dict(rows.annotate(total=models.Sum("amount")))


class TopUp(models.Model):
    """Extra budget for one month."""

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="top_ups")
    # Its first day.
    month = models.DateField()
    amount = models.DecimalField(max_digits=12, decimal_places=2, validators=[MinValueValidator(Decimal("0.01"))])
    reason = models.TextField(max_length=2000)

    objects = TopUpQuerySet.as_manager()

    def __str__(self) -> str:
        return f"Top-up for {self.tenant}"


# Never-share pairs, and exceptions to the policy


class SeparationKind(models.TextChoices):
    CACHE = "cache", "Never share a cache"
    PROCESS = "process", "Never share a process"


class Separation(models.Model):
    """Two tenants that security keeps apart. Never sharing a process includes never sharing a cache."""

    first = models.ForeignKey(Tenant, models.PROTECT, related_name="+")
    second = models.ForeignKey(Tenant, models.PROTECT, related_name="+")
    kind = models.CharField(max_length=10, choices=SeparationKind)
    reason = models.TextField(max_length=2000)

    class Meta:
        constraints = [
            models.CheckConstraint(name="separation_is_ordered", condition=models.Q(first__lt=models.F("second"))),
            models.UniqueConstraint(name="one_separation_a_pair", fields=["first", "second"]),
        ]

    def __str__(self) -> str:
        return f"{self.first} and {self.second}"


class PolicyExceptionQuerySet(models.QuerySet["PolicyException"]):
    def standing(self) -> "PolicyExceptionQuerySet":
        return self.filter(withdrawn_at=None, until__gte=timezone.localdate())


class PolicyException(models.Model):
    """Security's leave, until a date, for one breach to stand. It never admits anything new."""

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="exceptions")
    # Which rule is broken where, and how far it was when this was granted: see apps.tenants.selectors.
    breach = models.CharField(max_length=200)
    extent = ArrayField(models.TextField(), default=list)
    description = models.TextField()
    until = models.DateField()
    reason = models.TextField(max_length=2000)
    granted_by = models.ForeignKey(User, models.PROTECT, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)
    withdrawn_at = models.DateTimeField(null=True, blank=True)

    objects = PolicyExceptionQuerySet.as_manager()

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return f"Exception for {self.tenant} until {self.until}"


# Sharing


class GroupState(models.TextChoices):
    PROPOSED = "proposed"
    ACTIVE = "active"
    ENDED = "ended"


class SharingGroupQuerySet(models.QuerySet["SharingGroup"]):
    def visible_to(self, user: User) -> "SharingGroupQuerySet":
        if user.can(Permission.VIEW_TENANTS):
            return self
        return self.filter(pk__in=Sharer.objects.filter(tenant__in=Tenant.objects.of(user)).values("group"))

    def with_people(self) -> "SharingGroupQuerySet":
        sharers = Sharer.objects.select_related("tenant", "consented_by").prefetch_related("tenant__memberships__user")
        return self.select_related("proposed_by", "approved_by").prefetch_related(models.Prefetch("sharers", sharers))


class SharingGroup(models.Model):
    """Tenants that use one salt. Nobody joins later, since the others consented only to those proposed."""

    name = models.CharField(max_length=100)
    purpose = models.TextField(max_length=2000)
    state = models.CharField(max_length=10, choices=GroupState, default=GroupState.PROPOSED)
    proposed_by = models.ForeignKey(User, models.PROTECT, related_name="+")
    approved_by = models.ForeignKey(User, models.PROTECT, null=True, blank=True, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)

    objects = SharingGroupQuerySet.as_manager()

    class Meta:
        ordering = ["-pk"]
        constraints = [
            models.CheckConstraint(
                name="sharing_is_not_self_approved", condition=~models.Q(approved_by=models.F("proposed_by"))
            ),
            models.CheckConstraint(
                name="active_sharing_is_approved",
                condition=~models.Q(state=GroupState.ACTIVE, approved_by=None),
            ),
        ]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("sharing-group", args=[self.pk])


class SharerQuerySet(models.QuerySet["Sharer"]):
    def active(self) -> "SharerQuerySet":
        return self.filter(joined_at__isnull=False, left_at=None)


class Sharer(models.Model):
    """One tenant's part in a group."""

    group = models.ForeignKey(SharingGroup, models.PROTECT, related_name="sharers")
    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="sharing")
    consented_by = models.ForeignKey(User, models.PROTECT, null=True, blank=True, related_name="+")
    joined_at = models.DateTimeField(null=True, blank=True)
    left_at = models.DateTimeField(null=True, blank=True)

    objects = SharerQuerySet.as_manager()

    class Meta:
        ordering = ["pk"]
        constraints = [
            models.UniqueConstraint(name="once_in_a_group", fields=["group", "tenant"]),
            models.UniqueConstraint(
                name="one_group_at_a_time",
                fields=["tenant"],
                condition=models.Q(joined_at__isnull=False, left_at=None),
            ),
            models.CheckConstraint(
                name="no_sharing_without_consent",
                condition=models.Q(joined_at=None) | models.Q(consented_by__isnull=False),
            ),
        ]

    def __str__(self) -> str:
        return f"{self.tenant} in {self.group}"
