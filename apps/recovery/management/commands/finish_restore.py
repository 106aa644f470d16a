import json
from datetime import datetime
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError, CommandParser, call_command

from apps.common.errors import Unavailable
from apps.common.permissions import command_line
from apps.forwarding.services import keep_for_forwarding
from apps.gateways import budgets, delivery
from apps.gateways.models import Key
from apps.recovery import services
from apps.usage.services import ingest_lines


class Command(BaseCommand):
    help = "After the database was put back from a backup: make new salts, start new epochs, and hold all keys."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--made-at", required=True, type=datetime.fromisoformat, help="the backup's time, in ISO")
        parser.add_argument("--usage", type=Path, metavar="FILE", help="the gateway's log, as far as it was not stored")

    def handle(self, *args: Any, **options: Any) -> None:
        if options["made_at"].tzinfo is None:
            raise CommandError("Give --made-at with its offset, such as 2026-03-01T02:00Z.", returncode=2)
        actor = command_line()
        call_command("migrate", verbosity=0, interactive=False)
        services.begin_anew(actor, options["made_at"])
        if options["usage"]:
            lines = options["usage"].read_bytes().splitlines()
            ingest_lines(lines)
            keep_for_forwarding(lines)
        try:
            # First, since gateways that outlived the database still serve the keys.
            delivery.publish()
            new_salts = services.replace_salts(actor)
            delivery.publish()
            budgets.restore_counters()
        except Unavailable as error:
            raise CommandError(str(error)) from error
        self.stdout.write(json.dumps({"new_salts": new_salts, "held_keys": Key.objects.active().count()}))
