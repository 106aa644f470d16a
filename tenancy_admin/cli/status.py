import sys
from argparse import ArgumentParser, Namespace

from tenancy_admin.cli.exit_codes import DONE, FAILED
from tenancy_admin.cli.locate import select_installation
from tenancy_gateway.environment import SettingError

SUMMARY = "Say whether each service works, and if not, why."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON document")


def handle(options: Namespace) -> int:
    import msgspec

    from tenancy_admin import config
    from tenancy_admin.stack.roster import Roster
    from tenancy_admin.stack.status import Status, check

    folder = select_installation()
    try:
        status = check(config.load(), Roster.read(folder) if folder else None)
    except SettingError as error:
        # A script that polls while `up` is starting gets its usual document.
        print(error, file=sys.stderr)
        status = Status(healthy=False, services={})
    if options.json:
        print(msgspec.json.encode(status).decode())
    else:
        for name, service in status.services.items():
            restarts = f" (restarts: {service.restarts})" if service.restarts else ""
            print(f"{name:<18}{'ok' if service.healthy else 'FAILING':<9}{service.detail}{restarts}")
        if folder and "supervisor" in status.services and not status.healthy:
            is_up = status.services["supervisor"].pid
            print(f"The logs are in {folder.logs}." if is_up else f"Start {folder.path} with `tenancy-admin up`.")
    return DONE if status.healthy else FAILED
