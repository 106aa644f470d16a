"""Gives a sharing group the salt that its state calls for."""

from apps.common.permissions import SYSTEM
from apps.gateways import tasks as gateway
from apps.jobs.models import Job
from apps.jobs.registry import Step
from apps.lifecycle.rotation import rotate_scope
from apps.salts import services as salts
from apps.tenants.models import GroupState, SharingGroup


def _group(job: Job) -> SharingGroup:
    return SharingGroup.objects.get(pk=job.arguments["group"])


def serve(job: Job) -> str:
    group = _group(job)
    needed = [salts.ensure_salt(salts.scope_for(group=group))] if group.state == GroupState.ACTIVE else []
    # A gateway that serves only those who have left is not given the group's salt.
    if needed:
        gateway.read_back([sharer.tenant for sharer in group.sharers.active()], needed)
    return gateway.read_back(sharer.tenant for sharer in group.sharers.all())


def retire(job: Job) -> str:
    group = _group(job)
    scope = salts.scope_for(group=group)
    if group.state == GroupState.ENDED:
        salts.destroy_scope(scope)
        return "The group has ended, and its salt is destroyed."
    if left := job.arguments["left"]:
        # What the tenant cached under the group's salt must not stay in reach of those who remain.
        return f"Job {rotate_scope(SYSTEM, scope, f'{left} left the group').pk} rotates the salt."
    return "Nobody has left."


STEPS = (
    Step("Serve each tenant the salt of its scope", serve),
    Step("Retire the salt that was shared with anyone who left", retire),
)
