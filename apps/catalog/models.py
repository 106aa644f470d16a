import re
import uuid
from datetime import date
from decimal import Decimal
from typing import Any, TypeVar

import msgspec
from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models
from django.urls import reverse
from django.utils import timezone
from django.utils.functional import cached_property
from packaging.version import InvalidVersion, Version

from apps.catalog.boundaries import Boundary
from tenancy_gateway.rules.fields import can_allow
from tenancy_gateway.snapshot import EndpointConfig, EndpointState, PoolConfig
from tenancy_probe.preflight import EngineFacts, Finding, findings

G = TypeVar("G", bound="Gateway")

# Slugs end up in URLs, Vault paths and Redis keys.
validate_slug = RegexValidator(
    r"^[a-z0-9]+(-[a-z0-9]+)*\Z", "Use lower-case letters and digits, with single hyphens between them."
)

# The name of the built-in gateway, and of its kind.
BUILTIN = "builtin"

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


class GatewayKind:
    """What a kind of gateway asks of the engines behind it. The built-in one asks nothing."""

    title = "built-in"

    def refusal(self, pool: PoolConfig) -> str:
        """Why it cannot keep tenants apart on such a pool, or empty."""
        return ""

    def keyless_engine(self, gateway: "Gateway") -> Finding | None:
        """What is wrong with a shared engine that answers without an API key, if anything is."""
        return None


# The app of each further kind adds it here, beside its driver.
GATEWAY_KINDS = {BUILTIN: GatewayKind()}


class RegisteredGateways(models.Manager[G]):
    def get_queryset(self) -> models.QuerySet[G]:
        return super().get_queryset().filter(unregistered_at=None)

    def external(self) -> models.QuerySet[G]:
        return self.exclude(name=BUILTIN)


class Gateway(models.Model):
    """What tenants call. A migration makes the built-in one, and operators register the others."""

    # The reconciler alone writes these, under a lock of its own.
    CONFIG_STATE = ("wanted_version", "wanted_digest", "published_version", "reconciled_at", "error", "vault_roles")
    audit_type = "gateways.gateway"

    name = models.CharField(max_length=50, primary_key=True, validators=[validate_slug])
    kind = models.CharField(max_length=20, editable=False)
    # The built-in gateway has neither, since the settings say where it is.
    url = models.CharField("tenants' URL", max_length=300)
    internal_url = models.CharField("URL for checks", max_length=300, blank=True)
    observe_only = models.BooleanField(default=False)
    # The row stays, since keys refer to it. Registering the name again overwrites its settings.
    unregistered_at = models.DateTimeField(null=True, blank=True)

    # What it should serve, and how the last push went.
    wanted_version = models.PositiveBigIntegerField(default=0)
    wanted_digest = models.CharField(max_length=64, blank=True)
    published_version = models.PositiveBigIntegerField(default=0)
    reconciled_at = models.DateTimeField(null=True, blank=True)
    error = models.TextField(blank=True)
    # Fingerprints of the Vault credentials that its replicas have used.
    vault_roles = ArrayField(models.CharField(max_length=64), default=list, blank=True)

    objects = RegisteredGateways()
    ever_registered = models.Manager()  # noqa: DJ012 (the first manager is the default)

    class Meta:
        ordering = ["kind", "name"]

    def __str__(self) -> str:
        return self.name

    @staticmethod
    def builtin() -> "Gateway":
        return Gateway.named(BUILTIN)

    @staticmethod
    def named(name: str) -> "Gateway":
        return Gateway.ever_registered.get(name=name)

    @property
    def is_builtin(self) -> bool:
        """For wording only: pages and messages leave its name out. Ask its driver about anything else."""
        return self.name == BUILTIN

    @property
    def traits(self) -> GatewayKind:
        return GATEWAY_KINDS[self.kind]

    @property
    def tenants_url(self) -> str:
        return self.url or settings.GATEWAY_URL

    @property
    def checks_url(self) -> str:
        """The same endpoint, as workers reach it."""
        return self.internal_url or self.url or settings.INTERNAL_GATEWAY_URL

    @property
    def job_subject(self) -> str:
        return f"gateway {self.name}"


class PoolQuerySet(models.QuerySet["Pool"]):
    def in_service(self) -> "PoolQuerySet":
        return self.filter(retired_at=None)

    def with_engines(self) -> "PoolQuerySet":
        return self.select_related("gateway").prefetch_related("endpoints", "served_models")

    def with_states(self) -> "PoolQuerySet":
        """Also loads `listed_endpoints` and `open_faults`."""
        return self.with_engines().prefetch_related(*states())


def states() -> list[models.Prefetch]:
    return [
        models.Prefetch("endpoints", Endpoint.with_draining.all(), "listed_endpoints"),
        models.Prefetch("faults", Fault.objects.open(), "open_faults"),
    ]


class Pool(models.Model):
    """Replicas of one vLLM deployment. With any boundary but a shared process it takes a single tenant."""

    slug = models.CharField("short name", max_length=50, unique=True, validators=[validate_slug])
    name = models.CharField(max_length=100, unique=True)
    boundary = models.CharField(max_length=20, choices=Boundary)
    tee = models.BooleanField("runs in confidential computing (a TEE)", default=False)
    accelerators = models.ManyToManyField(Accelerator, blank=True, related_name="pools")
    # Those that every endpoint serves.
    served_models = models.ManyToManyField(ServedModel, blank=True, related_name="pools")
    gateway = models.ForeignKey(Gateway, models.PROTECT, default=BUILTIN, related_name="pools")
    extra_fields = ArrayField(models.CharField(max_length=100), default=list, blank=True)
    engine_key_version = models.PositiveIntegerField(null=True, blank=True)
    # As the plug-in last reported. It is kept here because it matters most once the plug-in is gone.
    takes_litellms_key = models.BooleanField(default=False, editable=False)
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

    def refresh_from_db(self, *args: Any, **kwargs: Any) -> None:
        super().refresh_from_db(*args, **kwargs)
        for name in ("listed_endpoints", "open_faults"):
            self.__dict__.pop(name, None)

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
        return "" if self.retired_at else self.gateway.traits.refusal(PoolConfig((), self.shared, engine_version))

    def missing_key(self, engine: EngineFacts) -> Finding | None:
        # An engine that an earlier release read is taken to need the key that is stored, until it is read again.
        needs_key = self.engine_key_version is not None if engine.needs_key is None else engine.needs_key
        return self.gateway.traits.keyless_engine(self.gateway) if self.shared and not needs_key else None

    @property
    def unguarded(self) -> bool:
        return any(self.missing_key(endpoint.engine) for endpoint in self.endpoints.all())

    @property
    def job_subject(self) -> str:
        return f"pool {self.slug}"

    @property
    def endpoints_subject(self) -> str:
        return f"endpoints of {self.slug}"

    @property
    def shared(self) -> bool:
        return self.boundary == Boundary.SHARED_PROCESS

    @property
    def boundary_meaning(self) -> str:
        return Boundary(self.boundary).meaning

    @cached_property
    def listed_endpoints(self) -> list["Endpoint"]:
        """With those that were removed and are still draining."""
        return list(Endpoint.with_draining.filter(pool=self))

    @cached_property
    def open_faults(self) -> list["Fault"]:
        return list(self.faults.open())

    @property
    def usable_endpoints(self) -> list["Endpoint"]:
        """What is wrong with a failed endpoint holds back nobody, while there is another."""
        endpoints = list(self.endpoints.all())
        return [each for each in endpoints if each.state != EndpointState.FAILED] or endpoints

    @property
    def engine_version(self) -> str:
        """The oldest among the endpoints."""
        return min((endpoint.engine.version for endpoint in self.usable_endpoints), key=_age, default="")

    @property
    def findings(self) -> list[Finding]:
        return [finding for endpoint in self.usable_endpoints for finding in endpoint.findings]

    @property
    def readiness(self) -> str:
        if self.retired_at:
            return "retired"
        if self.open_faults:
            return "failed"
        endpoints = self.endpoints.all()
        if any(endpoint.error or endpoint.state == EndpointState.DOWN for endpoint in endpoints):
            return "unreachable"
        if any(finding.blocking for finding in self.findings):
            return "not permitted"
        return "needs attention" if self.findings or any(each.awaits_acceptance for each in endpoints) else "ready"


def _age(version: str) -> Version:
    try:
        return Version(version)
    except InvalidVersion:
        return Version("0")


class EndpointCheck(msgspec.Struct, frozen=True):
    """What the latest run found out about one endpoint."""

    run: int = 0
    verdict: str = ""
    # Why it was no pass.
    reason: str = ""
    # The only doubt was that the engine does not cache.
    caching_off: bool = False
    # The engine's processes that gateways had met there when the run began, and its settings.
    processes: tuple[str, ...] = ()
    settings: str = ""
    # The caches behind the address that cannot be told apart, and the data-parallel ranks that can.
    replicas: int = 1
    ranks: int = 1
    # The tokens in which hits grow, which on a hybrid model is not the block size.
    grain: int | None = None
    # Long enough to fill an outside cache.
    probe_words: int | None = None


class EndpointManager(models.Manager["Endpoint"]):
    def get_queryset(self) -> models.QuerySet["Endpoint"]:
        return super().get_queryset().exclude(state=EndpointState.DRAINING)


class Endpoint(models.Model):
    """One engine's address. The services of the checks admit it, and keep its state."""

    NOT_CHECKED = "It has not been checked yet."

    pool = models.ForeignKey(Pool, models.CASCADE, related_name="endpoints")
    # One process in two pools would be shared while each pool claimed otherwise.
    url = models.CharField("URL", max_length=300, unique=True)
    # What the engine last told us, and why the latest try failed, if it did.
    facts = models.JSONField()
    read_at = models.DateTimeField(default=timezone.now)
    error = models.TextField(blank=True)

    state = models.CharField(
        max_length=10, choices=[(each.value, each.title()) for each in EndpointState], default="waiting"
    )
    state_since = models.DateTimeField(default=timezone.now)
    state_reason = models.TextField(default=NOT_CHECKED)
    # Its latest pass or acceptance. None until it has one, and from a fail on.
    admitted_at = models.DateTimeField(null=True, blank=True)
    # These three go to the gateways, in an `EndpointConfig`.
    admission_id = models.UUIDField(default=uuid.uuid4)
    admitted_processes = ArrayField(models.TextField(), default=list, blank=True)
    accepted_settings = models.TextField(blank=True)
    checked = models.JSONField(default=dict, blank=True)

    objects = EndpointManager()
    with_draining = models.Manager["Endpoint"]()

    class Meta:
        ordering = ["pk"]
        constraints = [
            models.CheckConstraint(
                name="only_an_admitted_endpoint_serves",
                condition=~models.Q(state="serving", admitted_at=None)
                & (~models.Q(state="failed") | models.Q(admitted_at=None)),
            )
        ]

    def __str__(self) -> str:
        return self.url

    @cached_property
    def engine(self) -> EngineFacts:
        return msgspec.convert(self.facts, EngineFacts)

    @property
    def last_check(self) -> EndpointCheck:
        return msgspec.convert(self.checked, EndpointCheck)

    @property
    def is_unproven(self) -> bool:
        """Its latest check was inconclusive, and no earlier pass or acceptance speaks for the same process."""
        check = self.last_check
        is_covered = self.admitted_at and set(check.processes) <= set(self.admitted_processes)
        return check.verdict == "inconclusive" and not is_covered

    @property
    def awaits_acceptance(self) -> bool:
        return self.state == EndpointState.WAITING and self.is_unproven

    @property
    def config(self) -> EndpointConfig:
        """Whether an admitted engine is down or has restarted, each gateway replica sees for itself."""
        state, check = EndpointState(self.state), self.last_check
        if state not in (EndpointState.FAILED, EndpointState.DRAINING):
            state = EndpointState.SERVING if self.admitted_at else EndpointState.WAITING
        sizes = {"probe_words": check.probe_words, "replicas": check.replicas} if check.probe_words else {}
        processes = tuple(self.admitted_processes)
        return EndpointConfig(self.admission_id.hex, state, processes, self.accepted_settings, **sizes)

    def move_to(self, state: EndpointState, reason: str) -> None:
        """Saves it, with whatever else has been set."""
        if state != self.state:
            self.state_since = timezone.now()
        self.state, self.state_reason = state, reason
        self.save()

    @property
    def findings(self) -> list[Finding]:
        found = findings(self.engine, shared=self.pool.shared)
        if refusal := self.pool.gateway_refusal(self.engine.version):
            found.insert(0, Finding("refused_by_gateway", True, refusal, "Upgrade vLLM, or use the built-in gateway."))
        if missing := self.pool.missing_key(self.engine):
            found.insert(0, missing)
        return found


class Part(models.TextChoices):
    """What a check found at fault."""

    ENGINE = "engine", "the engine"
    GATEWAY = "gateway", "the gateway"
    SALT = "salt", "a salt in Vault"
    NETWORK = "network", "the network"

    def blame(self, endpoint: str) -> str:
        return f"At fault: {self.label} at {endpoint}." if self == Part.ENGINE else f"At fault: {self.label}."


class FaultQuerySet(models.QuerySet["Fault"]):
    def open(self) -> "FaultQuerySet":
        return self.filter(cleared_at=None)

    def closing(self, pool: int | models.OuterRef, tenant: str | models.OuterRef) -> "FaultQuerySet":
        """Those for which this tenant's calls to this pool are refused."""
        return self.open().filter(models.Q(tenant="") | models.Q(tenant=tenant), pool=pool, stops_calls=True)


class Fault(models.Model):
    """A failed check, from the moment that it is seen until a pass clears it."""

    pool = models.ForeignKey(Pool, models.PROTECT, related_name="faults")
    part = models.CharField(max_length=10, choices=Part)
    # The URL of the engine at fault, and the slug of the one tenant concerned. Either may be empty.
    endpoint = models.CharField(max_length=300, blank=True)
    tenant = models.CharField(max_length=50, blank=True)
    # The gateway refuses the calls concerned. An engine's fault takes its endpoint out of service instead.
    stops_calls = models.BooleanField()
    area = models.CharField(max_length=20)
    # These may name tenants, so they are for staff.
    reason = models.TextField()
    remedy = models.TextField()
    # The last pass before it. None where it was found before it could touch any call.
    exposed_since = models.DateTimeField(null=True, blank=True)
    found_at = models.DateTimeField(default=timezone.now)
    # The run's number. None for a gateway's own check, and while the run goes on.
    run = models.PositiveBigIntegerField(null=True, blank=True)
    told = models.BooleanField(default=False)
    cleared_at = models.DateTimeField(null=True, blank=True)
    # The run that passed. What only left the pool has none, so its fail still stands if it comes back.
    cleared_by = models.PositiveBigIntegerField(null=True, blank=True)

    objects = FaultQuerySet.as_manager()

    class Meta:
        ordering = ["-pk"]
        constraints = [
            models.UniqueConstraint(
                name="one_open_fault",
                fields=["pool", "part", "endpoint", "tenant"],
                condition=models.Q(cleared_at=None),
            )
        ]

    def __str__(self) -> str:
        return f"Fault {self.pk} of {self.pool}"

    def get_absolute_url(self) -> str:
        return reverse("fault", args=[self.pool.slug, self.pk])

    @property
    def blame(self) -> str:
        return Part(self.part).blame(self.endpoint) + (f" It concerns {self.tenant}." if self.tenant else "")

    @property
    def consequence(self) -> str:
        if self.part == Part.ENGINE:
            return "That endpoint is out of service until it passes a check that somebody asks for."
        if self.stops_calls:
            return "The calls concerned are refused with a 503 until they pass a check that somebody asks for."
        return "Calls go on, since stopping them would not mend it."

    @property
    def summary_for_owners(self) -> str:
        """It names no neighbour and no address."""
        part = "one of its engines" if self.part == Part.ENGINE else self.get_part_display()
        return f"An isolation check of the pool {self.pool} failed, and {part} is at fault. {self.consequence}"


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
