from apps.gateways import reconciler
from apps.jobs.models import Job
from apps.jobs.registry import Step, define
from apps.litellm import master_keys
from apps.litellm.jobs import Unregister


def release_plugin(job: Job) -> str:
    """A plug-in that is still installed would otherwise keep to its last config for ever."""
    return f"Config {reconciler.push(Unregister.of(job).gateway)} is published."


def destroy_master_key(job: Job) -> str:
    # The name may have been registered again meanwhile, with a later version.
    asked = Unregister.of(job)
    master_keys.destroy(asked.gateway, up_to=asked.master_key_version)
    return ""


define(
    Unregister,
    Step("release", "Publish a config with no pool, tenant or key", release_plugin),
    Step("destroy", "Destroy its master key in Vault", destroy_master_key),
)
