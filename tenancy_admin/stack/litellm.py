"""What `up --litellm COMMAND` adds: that LiteLLM, with our plug-in, in the built-in gateway's place."""

import json
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from tenancy_admin.stack.plan import Plan
from tenancy_admin.stack.programs import Task, inherited_environment
from tenancy_admin.stack.service import Command, Service
from tenancy_gateway.environment import PREFIX, SettingError
from tenancy_gateway.litellm import bundle

# Of the gateway, its service, its database and its role.
NAME = "litellm"


def parse_command(text: str) -> list[str]:
    try:
        program, *arguments = shlex.split(text)
    except ValueError:
        raise SettingError(f"--litellm must be a command, such as litellm, not {text!r}.") from None
    if not (found := shutil.which(program)):
        raise SettingError(f"--litellm names {program}, which is not a program here. Give the path of `litellm`.")
    # It runs in another folder.
    return [str(Path(found).absolute()), *arguments]


def configuration() -> str:
    config = bundle.config_fragment()
    config.setdefault("general_settings", {})["coordination_redis"] = {"url": "os.environ/LITELLM_REDIS_URL"}
    # JSON is YAML too.
    return json.dumps(config, indent=2) + "\n"


def own_redis(url: str) -> str:
    """Its own numbered database, apart from our snapshots, queues and counters."""
    return url.removesuffix("/0") + "/1"


class LiteLLM(Service):
    name = NAME

    def __init__(self, plan: Plan, command: Sequence[str]) -> None:
        super().__init__(plan.folder.logs)
        self.folder = plan.folder / NAME
        self.config = self.folder / "config.yaml"
        self.health_url = f"{plan.url('gateway')}/health/liveliness"
        self.arguments = [*command, "--config", str(self.config), *plan.listen_options("gateway")]
        inherited = {name: value for name, value in inherited_environment().items() if not name.startswith(PREFIX)}
        self.variables = {
            **inherited,
            **plan.gateway_variables(),
            **bundle.environment(NAME, plan.folder / "gateway"),
            "DATABASE_URL": plan.postgres.host(NAME, plan.installation.litellm_postgres_password),
            "LITELLM_MASTER_KEY": plan.installation.litellm_master_key,
            "LITELLM_REDIS_URL": own_redis(plan.redis.url),
        }

    def prepare(self) -> Command:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        bundle.write_plugin(self.folder)
        self.config.write_text(configuration())
        return Command(self.arguments, self.folder, self.variables)


def registration(plan: Plan) -> Task:
    variables = {f"{PREFIX}LITELLM_MASTER_KEY": plan.installation.litellm_master_key}
    return plan.management_command("connect_litellm", NAME, plan.url("gateway"), variables=variables)
