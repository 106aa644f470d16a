from collections.abc import Iterable, Sequence
from datetime import timedelta

from django.db.models import Q
from django.utils import timezone

from apps.gateways import budgets, delivery, reconciler
from apps.gateways.drivers.litellm import master_keys
from apps.gateways.drivers.litellm.sync import COMPARE_EVERY, follow_exposure, is_due
from apps.gateways.models import BUILTIN, LiteLLM
from apps.gateways.services.gateways import enqueue_comparison
from apps.jobs.kinds import JobKind
from apps.jobs.models import UNFINISHED, Job, JobState
from apps.jobs.registry import Step, define, schedule
from apps.salts.models import SaltVersion
from apps.tenants.models import Tenant


def push(job: Job) -> str:
    versions = delivery.publish()
    if (names := delivery.in_use()) == [BUILTIN]:
        return f"Config {versions[BUILTIN]} is published."
    return " ".join(f"Config {versions[name]} of {name} is published." for name in names if name in versions)


def read_back(tenants: Iterable[Tenant], salts: Sequence[SaltVersion] = ()) -> str:
    """From the gateways that serve these tenants. It pushes again, since Redis may have lost the config."""
    tenants = list(tenants)
    return delivery.confirm(delivery.serving(tenants), tenants, salts)


def reconcile() -> None:
    """Each LiteLLM is compared in a job of its own, so that one that is down holds up no other gateway."""
    delivery.publish()
    just_failed = Q(state=JobState.FAILED, finished_at__gt=timezone.now() - COMPARE_EVERY)
    for gateway in LiteLLM.objects.all():
        follow_exposure(gateway)
        in_hand = Job.objects.filter(Q(state__in=UNFINISHED) | just_failed, subject=gateway.job_subject)
        if not in_hand.exists() and is_due(gateway):
            enqueue_comparison(gateway)


def push_and_read_back(job: Job) -> str:
    if name := job.arguments.get("gateway"):
        return delivery.confirm([name], None) if name in delivery.in_use() else "It is no longer registered."
    reconcile()
    return delivery.confirm([BUILTIN], None) if BUILTIN in delivery.in_use() else "The config is published."


def release_plugin(job: Job) -> str:
    """A plug-in that is still installed would otherwise keep to its last config for ever."""
    return f"Config {reconciler.push(job.arguments['gateway'])} is published."


def destroy_master_key(job: Job) -> str:
    # The name may have been registered again meanwhile, with a later version.
    master_keys.destroy(job.arguments["gateway"], up_to=job.arguments["master_key_version"])
    return ""


def reprice(job: Job) -> str:
    budgets.reprice_counters()
    return ""


define(JobKind.PUSH_CONFIG, Step("Push the config and read it back", push_and_read_back))
define(
    JobKind.UNREGISTER_GATEWAY,
    Step("Publish a config with no pool, tenant or key", release_plugin),
    Step("Destroy its master key in Vault", destroy_master_key),
)
define(JobKind.REPRICE, Step("Price this month's spend at the new rates", reprice))
schedule("reconcile gateways", timedelta(seconds=4), reconcile)
schedule("restore spend counters", timedelta(seconds=30), budgets.restore_counters)
