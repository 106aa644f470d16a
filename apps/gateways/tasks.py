from collections.abc import Sequence
from datetime import timedelta

from django.template.defaultfilters import pluralize

from apps.gateways import budgets, reconciler
from apps.jobs.kinds import JobKind
from apps.jobs.models import Job
from apps.jobs.registry import Step, define, schedule
from apps.salts.models import SaltVersion


def push(job: Job) -> str:
    return f"Config {reconciler.push()} is published."


def read_back(job: Job, salts: Sequence[SaltVersion] = ()) -> str:
    # Pushes again, since Redis may have lost the config while the job waited.
    version = reconciler.push()
    count = len(reconciler.read_back(version, salts))
    return f"{count} replica{pluralize(count)} confirmed config {version}."


def reprice(job: Job) -> str:
    budgets.reprice_counters()
    return ""


define(JobKind.PUSH_CONFIG, Step("Push the config and read it back", read_back))
define(JobKind.REPRICE, Step("Price this month's spend at the new rates", reprice))
schedule("reconcile gateways", timedelta(seconds=4), reconciler.push)
schedule("restore spend counters", timedelta(seconds=30), budgets.restore_counters)
