from apps.gateways import reconciler
from apps.jobs.kinds import JobKind
from apps.jobs.models import Job
from apps.jobs.registry import Step, define
from apps.litellm import master_keys


def release_plugin(job: Job) -> str:
    """A plug-in that is still installed would otherwise keep to its last config for ever."""
    return f"Config {reconciler.push(job.arguments['gateway'])} is published."


def destroy_master_key(job: Job) -> str:
    # The name may have been registered again meanwhile, with a later version.
    master_keys.destroy(job.arguments["gateway"], up_to=job.arguments["master_key_version"])
    return ""


define(
    JobKind.UNREGISTER_GATEWAY,
    Step("Publish a config with no pool, tenant or key", release_plugin),
    Step("Destroy its master key in Vault", destroy_master_key),
)
