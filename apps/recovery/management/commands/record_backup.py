from typing import Any

from django.core.management import BaseCommand, CommandParser

from apps.common.permissions import command_line
from apps.recovery import services


class Command(BaseCommand):
    help = "Put in the audit log that a backup is being taken. `backup` does this itself."
    # They load every page, and this needs none.
    requires_system_checks = ()

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", metavar="FILE", help="where the backup goes")

    def handle(self, *args: Any, **options: Any) -> None:
        services.record_backup(command_line(), options["file"])
