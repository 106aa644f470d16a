import re
from datetime import date
from decimal import Decimal
from functools import cached_property

import msgspec
from django.contrib.postgres.fields import ArrayField
from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models
from django.urls import reverse
from django.utils import timezone
from packaging.version import InvalidVersion, Version

from apps.catalog.boundaries import Boundary
from tenancy_gateway.litellm import bundle
from tenancy_gateway.rules.fields import can_allow
from tenancy_gateway.snapshot import PoolConfig
from tenancy_probe.preflight import EngineFacts, Finding, findings

# Slugs end up in URLs, Vault paths and Redis keys.
validate_slug = RegexValidator(
    r"^[a-z0-9]+(-[a-z0-9]+)*\Z", "Use lower-case letters and digits, with single hyphens between them."
)

COMPUTE_SLICES_PER_GPU = 7
MIG_PROFILE = re.compile(r"^([1-47])g\.(\d+)gb\Z")


def _days(label: str, default: int) -> models.PositiveIntegerField:
    limits = [MinValueValidator(1), MaxValueValidator(3650)]
    return models.PositiveIntegerField(f"{label}, in days", default=default, validators=limits)


def _price(label: str) -> models.DecimalField:
    return models.DecimalField(label, max_digits=12, decimal_places=6, validators=[MinValueValidator(Decimal(0))])


class DataClass(models.Model):
    """A sensitivity level, and what it demands."""

    EDITABLE = (
        *("name", "description", "examples", "rank", "weakest_boundary", "needs_tee", "may_share_cache"),
        *("max_salt_age_days", "max_key_age_days", "grant_term_days", "approvers", "suspend_on_failed_check"),
        "needs_network_probe",
    )

    slug = models.CharField("short name", max_length=50, unique=True, validators=[validate_slug])
    name = models.CharField(max_length=50, unique=True)
    description = models.TextField(max_length=500, help_text="Owners read this when they choose a class.")
    examples = models.TextField(
        "kinds of data",
        max_length=2000,
        blank=True,
        help_text="One a line. An owner who ticks one of these on the request form is given this class.",
    )
    rank = models.PositiveSmallIntegerField(unique=True, help_text="Higher is more sensitive.")
    weakest_boundary = models.CharField("weakest boundary allowed", max_length=20, choices=Boundary)
    needs_tee = models.BooleanField("needs confidential computing (a TEE)", default=False)
    may_share_cache = models.BooleanField("may share a cache with other tenants", default=False)
    max_salt_age_days = _days("greatest salt age", 90)
    max_key_age_days = _days("greatest key age", 365)
    grant_term_days = _days("grant term", 365)
    approvers = models.PositiveSmallIntegerField("approvers needed", default=1, choices=[(1, "One"), (2, "Two")])
    suspend_on_failed_check = models.BooleanField("a failed check suspends the tenant", default=False)
    needs_network_probe = models.BooleanField(
        "needs a network probe of the pool before going live",
        default=False,
        help_text="An operator shows that the engines are closed to a tenant-side host, and open to monitoring.",
    )

    class Meta:
        ordering = ["rank"]
        verbose_name_plural = "data classes"

    def __str__(self) -> str:
        return self.name

    @property
    def kinds(self) -> list[str]:
        return [line.strip() for line in self.examples.splitlines() if line.strip()]


class ServedModel(models.Model):
    """A model, by the name that engines serve it under. It appears when an engine is read."""

    name = models.CharField(max_length=200, unique=True)
    revision = models.CharField(max_length=100, blank=True)
    licence = models.CharField(max_length=100, blank=True)
    cleared_for = models.ForeignKey(
        DataClass, models.PROTECT, null=True, blank=True, related_name="+", verbose_name="cleared up to"
    )
    retires_on = models.DateField(null=True, blank=True)

    class Meta:
        ordering = ["name"]
        verbose_name = "model"

    def __str__(self) -> str:
        return self.name

    def retired(self, today: date) -> bool:
        return self.retires_on is not None and self.retires_on <= today


class Accelerator(models.Model):
    """GPUs of one kind on one node, which pools list as a whole."""

    EDITABLE = ("name", "node", "gpu_model", "count", "memory_gb", "mig_profile")

    name = models.CharField(max_length=100, unique=True)
    node = models.CharField(max_length=100)
    gpu_model = models.CharField("GPU model", max_length=100)
    count = models.PositiveSmallIntegerField("number of GPUs", validators=[MinValueValidator(1)])
    memory_gb = models.PositiveSmallIntegerField("memory of each, in GB", validators=[MinValueValidator(1)])
    mig_profile = models.CharField(
        "MIG profile",
        max_length=20,
        blank=True,
        validators=[RegexValidator(MIG_PROFILE.pattern, "Write it as NVIDIA does, such as 3g.40gb.")],
    )

    class Meta:
        ordering = ["node", "name"]

    def __str__(self) -> str:
        return self.name

    def clean(self) -> None:
        if self.memory_gb and MIG_PROFILE.match(self.mig_profile) and self.slices_per_gpu == 0:
            raise ValidationError({"mig_profile": f"That slice does not fit in a GPU of {self.memory_gb} GB."})

    @property
    def slices_per_gpu(self) -> int | None:
        """None without MIG."""
        if not (profile := MIG_PROFILE.match(self.mig_profile)):
            return None
        compute, memory = map(int, profile.groups())
        # A profile's name rounds its memory up: two of 3g.71gb fit in 141 GB.
        return min(COMPUTE_SLICES_PER_GPU // compute, self.memory_gb // max(memory - 1, 1))


class PoolQuerySet(models.QuerySet["Pool"]):
    def in_service(self) -> "PoolQuerySet":
        return self.filter(retired_at=None)

    def with_engines(self) -> "PoolQuerySet":
        return self.prefetch_related("endpoints", "served_models")


class Pool(models.Model):
    """Replicas of one vLLM deployment. With any boundary but a shared process it takes a single tenant."""

    slug = models.CharField("short name", max_length=50, unique=True, validators=[validate_slug])
    name = models.CharField(max_length=100, unique=True)
    boundary = models.CharField(max_length=20, choices=Boundary)
    tee = models.BooleanField("runs in confidential computing (a TEE)", default=False)
    accelerators = models.ManyToManyField(Accelerator, blank=True, related_name="pools")
    # Those that every endpoint serves.
    served_models = models.ManyToManyField(ServedModel, blank=True, related_name="pools")
    # None is the built-in gateway.
    gateway = models.ForeignKey("gateways.LiteLLM", models.PROTECT, null=True, blank=True, related_name="pools")
    extra_fields = ArrayField(models.CharField(max_length=100), default=list, blank=True)
    engine_key_version = models.PositiveIntegerField(null=True, blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    # A retired pool has no endpoints or models. It stays for the grants, checks and bills that name it.
    retired_at = models.DateTimeField(null=True, blank=True)

    objects = PoolQuerySet.as_manager()

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("pool", args=[self.slug])

    def clean(self) -> None:
        if faults := [fault for name in self.extra_fields if (fault := self._fault_of_field(name))]:
            raise ValidationError({"extra_fields": faults})

    def _fault_of_field(self, name: str) -> str:
        if not re.fullmatch(r"[\w.\[\]-]+", name, re.ASCII):
            return f"“{name}” is not the name of a field or a header."
        if not can_allow(name, shared=False):
            return f"No pool can allow {name}: only the gateway sets the salt."
        if not can_allow(name, shared=self.shared):
            return f"A shared pool cannot allow {name}, which reaches what its tenants have in common."
        return ""

    def priceable_models(self) -> models.QuerySet[ServedModel]:
        """Also those that it no longer serves, since their rates may need correcting."""
        former = models.Q(pk__in=self.grants.values("model")) | models.Q(pk__in=self.rates.values("model"))
        return ServedModel.objects.filter(models.Q(pk__in=self.served_models.values("pk")) | former)

    def gateway_refusal(self, engine_version: str) -> str:
        """Why its gateway cannot keep tenants apart on such an engine, or empty."""
        return (
            bundle.refusal(PoolConfig((), self.shared, engine_version))
            if self.gateway_id and not self.retired_at
            else ""
        )

    def missing_key(self, engine: EngineFacts) -> Finding | None:
        """Nothing but the engine can stop a LiteLLM that has started without the plug-in."""
        # An engine that an earlier release read is taken to need the key that is stored, until it is read again.
        needs_key = self.engine_key_version is not None if engine.needs_key is None else engine.needs_key
        if needs_key or not self.shared or self.gateway is None or self.gateway.embedded:
            return None
        return Finding(
            "no_engine_key",
            True,
            "The engine answers without an API key, so a LiteLLM that starts without the plug-in could serve it "
            "with no salt. The pool is closed to tenants.",
            "Start vLLM with an --api-key that LiteLLM does not have, and enter it under Endpoints and key.",
        )

    @property
    def unguarded(self) -> bool:
        return any(self.missing_key(endpoint.engine) for endpoint in self.endpoints.all())

    @property
    def job_subject(self) -> str:
        return f"pool {self.slug}"

    @property
    def shared(self) -> bool:
        return self.boundary == Boundary.SHARED_PROCESS

    @property
    def boundary_meaning(self) -> str:
        return Boundary(self.boundary).meaning

    @property
    def engine_version(self) -> str:
        """The oldest among the endpoints."""
        return min((endpoint.engine.version for endpoint in self.endpoints.all()), key=_age, default="")

    @property
    def findings(self) -> list[Finding]:
        return [finding for endpoint in self.endpoints.all() for finding in endpoint.findings]

    @property
    def readiness(self) -> str:
        if self.retired_at:
            return "retired"
        if any(endpoint.error for endpoint in self.endpoints.all()):
            return "unreachable"
        if any(finding.blocking for finding in self.findings):
            return "not permitted"
        return "needs attention" if self.findings else "ready"


def _age(version: str) -> Version:
    try:
        return Version(version)
    except InvalidVersion:
        return Version("0")


class Endpoint(models.Model):
    pool = models.ForeignKey(Pool, models.CASCADE, related_name="endpoints")
    # One process in two pools would be shared while each pool claimed otherwise.
    url = models.CharField("URL", max_length=300, unique=True)
    # What the engine last told us, and why the latest try failed, if it did.
    facts = models.JSONField()
    read_at = models.DateTimeField(default=timezone.now)
    error = models.TextField(blank=True)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.url

    @cached_property
    def engine(self) -> EngineFacts:
        return msgspec.convert(self.facts, EngineFacts)

    @property
    def findings(self) -> list[Finding]:
        found = findings(self.engine, shared=self.pool.shared)
        if refusal := self.pool.gateway_refusal(self.engine.version):
            found.insert(0, Finding("refused_by_gateway", True, refusal, "Upgrade vLLM, or use the built-in gateway."))
        if missing := self.pool.missing_key(self.engine):
            found.insert(0, missing)
        return found


class Rate(models.Model):
    """Prices per million tokens, until the next rate starts. A model's own rate beats its pool's."""

    pool = models.ForeignKey(Pool, models.PROTECT, related_name="rates")
    model = models.ForeignKey(ServedModel, models.PROTECT, null=True, blank=True, related_name="+")
    starts_on = models.DateField()
    input = _price("input")
    cached_input = _price("cached input")
    output = _price("output")

    class Meta:
        ordering = ["-starts_on", "pk"]
        constraints = [
            models.UniqueConstraint(name="one_rate_a_day", fields=["pool", "model", "starts_on"], nulls_distinct=False),
            models.CheckConstraint(
                name="rate_is_not_negative",
                condition=models.Q(input__gte=0, cached_input__gte=0, output__gte=0),
            ),
        ]

    def __str__(self) -> str:
        return f"Rate of {self.pool} from {self.starts_on}"

    def cost(self, *, input_tokens: int, cached_tokens: int, output_tokens: int) -> Decimal:
        """Not rounded. Input tokens include the cached ones."""
        uncached = input_tokens - cached_tokens
        return (uncached * self.input + cached_tokens * self.cached_input + output_tokens * self.output) / 10**6
