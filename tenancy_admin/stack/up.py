"""Runs a whole installation in the foreground."""

import json
from collections.abc import Sequence

from tenancy_admin import config
from tenancy_admin.stack import litellm
from tenancy_admin.stack.demo import RealEngine, seeding, simulated_engines
from tenancy_admin.stack.exposure import SETTINGS as SETTLED
from tenancy_admin.stack.exposure import Exposure
from tenancy_admin.stack.folder import DataFolder
from tenancy_admin.stack.health import restore_problem
from tenancy_admin.stack.host import require_free
from tenancy_admin.stack.installation import Installation
from tenancy_admin.stack.plan import Plan, make_plan
from tenancy_admin.stack.programs import OWN_SETTINGS
from tenancy_admin.stack.supervisor import Supervisor, clear_up, say
from tenancy_gateway import environment
from tenancy_gateway.environment import PREFIX, SettingError


def up(
    folder: DataFolder,
    exposure: Exposure,
    *,
    demo: bool,
    engine: RealEngine | None = None,
    litellm_command: Sequence[str] = (),
) -> None:
    _check_settings(exposure, engine)
    with folder.claimed():
        plan = _plan(folder, exposure, demo, bool(litellm_command))
        # Before anything starts, a wrong setting is one clear line.
        settings = config.load(folder.path, ignoring=SETTLED)
        gateway = litellm.LiteLLM(plan, litellm_command) if litellm_command else None
        supervisor = Supervisor(folder)
        with supervisor.in_charge():
            say(f"Starting {'the demo' if demo else 'Tenancy Admin'} in {folder.path}")
            supervisor.start(*plan.stores(), *(simulated_engines(plan, engine) if demo else []))
            say("Preparing the database")
            supervisor.run_once(preparation := plan.management_command("prepare"))
            say("Starting the portal, the workers and the gateway")
            supervisor.start(*plan.application(gateway))
            supervisor.start(plan.proxy(settings.monitoring_networks))
            if gateway:
                supervisor.run_once(litellm.registration(plan))
            if demo:
                supervisor.run_once(seeding(plan, engine))
            setup_url = None if demo else json.loads(preparation.output.splitlines()[-1])["setup_url"]
            if restore_problem(plan.postgres.url):
                supervisor.run_once(link := plan.management_command("release_link"))
                print(f"Review and release this restored installation with this link: {link.output.strip()}")
            supervisor.mark_ready()
            _announce(plan, setup_url)
            supervisor.watch()


def _check_settings(exposure: Exposure, engine: RealEngine | None) -> None:
    config.refuse_unknown(config.Config.__struct_fields__)
    if clashing := [PREFIX + name.upper() for name in OWN_SETTINGS if environment.read(name)]:
        raise SettingError(
            f"`up` runs its own servers and decides {', '.join(clashing)} itself. "
            "Unset that, or use `tenancy-admin run` to start each service against servers of your own."
        )
    if exposure.tls:
        exposure.tls.check()
    if engine:
        engine.check()


def _plan(folder: DataFolder, exposure: Exposure, demo: bool, with_litellm: bool) -> Plan:
    folder.require_whole()
    installation = Installation.load(folder.installation, demo=demo)
    installation.choose_gateway(folder.installation, litellm=with_litellm)
    clear_up(folder)
    require_free(exposure.listen, exposure.port, "the portal")
    require_free(exposure.listen, exposure.gateway_port, "the tenants' endpoint")
    return make_plan(folder, installation, exposure)


def _announce(plan: Plan, setup_url: str | None) -> None:
    exposure = plan.exposure
    if plan.installation.demo and not exposure.is_local:
        say("This is a demo: anyone who can reach the portal can sign in, in any role.")
    if setup_url:
        print(f"Create the first administrator with this one-time link: {setup_url}")
    print(f"Ready at {exposure.portal_url} (tenants call {exposure.gateway_url}). Ctrl-C stops it.", flush=True)
