import json
import time
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from typing import Any

from tenancy_admin.cli.exit_codes import DONE
from tenancy_admin.cli.locate import select_django_settings, select_installation
from tenancy_admin.stack.errors import StackError
from tenancy_admin.stack.folder import DataFolder
from tenancy_gateway.environment import SettingError

SUMMARY = "Replace the gateway's Vault credential, with no downtime."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--reason", default="Rotated from the command line", help="for the audit log")
    parser.add_argument("--timeout", type=float, default=90, metavar="SECONDS", help="to wait for replicas (90)")
    parser.add_argument("--json", action="store_true", help="print one JSON document")


def handle(options: Namespace) -> int:
    import django
    from django.db import OperationalError

    folder = select_installation()
    if not folder or not folder.installation.exists():
        raise SettingError(
            "This command is for an installation that `up` runs. With a Vault of your own, write a new secret id "
            "to the file that each replica's TENANCY_VAULT_SECRET_ID_FILE names."
        )
    select_django_settings()
    django.setup()
    try:
        fingerprint = _replace(folder, options.reason, options.timeout)
    except OperationalError as error:
        raise StackError("The database failed. Run this again once `status` finds it healthy.") from error
    said = f"Every replica uses credential {fingerprint}, and the old one is destroyed."
    print(json.dumps({"fingerprint": fingerprint}) if options.json else said)
    return DONE


def _replace(folder: DataFolder, reason: str, seconds: float) -> str:
    from django.db import transaction

    from apps.audit.actions import Action
    from apps.audit.services import record
    from apps.catalog.models import Gateway
    from apps.common.permissions import command_line
    from tenancy_admin.stack.gateway_credential import replacement

    builtin = Gateway.builtin()
    names = list(Gateway.ever_registered.values_list("name", flat=True))
    with replacement(folder) as new:
        new.hand_over()
        details: dict[str, Any] = {"reason": reason, "fingerprint": new.fingerprint, "old_destroyed": False}
        try:
            _await_replicas(names, new.fingerprint, seconds)
            new.destroy_others()
            details["old_destroyed"] = True
        finally:
            with transaction.atomic():
                record(command_line(), Action.VAULT_CREDENTIAL_REPLACED, builtin, **details)
    return new.fingerprint


def _await_replicas(gateways: list[str], fingerprint: str, seconds: float) -> None:
    from redis import Redis, RedisError

    from tenancy_admin import config
    from tenancy_gateway import channel

    deadline = time.monotonic() + seconds
    with Redis.from_url(config.load().redis_url, socket_timeout=5) as client:
        while time.monotonic() < deadline:
            with suppress(RedisError):
                if {lease.vault_role for name in gateways for lease in channel.leases(client, name)} == {fingerprint}:
                    return
            time.sleep(0.1)
    raise StackError(
        f"Not every replica shows credential {fingerprint} yet, so the old one still works. "
        "The Gateways page says why. Run this again to finish."
    )
