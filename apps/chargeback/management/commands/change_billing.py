from typing import Any

from django.core.exceptions import ValidationError
from django.core.management import BaseCommand, CommandError, CommandParser

from apps.chargeback.services import change_basis
from apps.common.permissions import command_line


class Command(BaseCommand):
    help = (
        "Change the installation's currency or billing time zone. No amount is converted, and usage that is "
        "already stored stays on the days that it has. Restart the installation afterwards."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--currency", metavar="CODE", help="such as EUR")
        parser.add_argument("--time-zone", metavar="ZONE", help="such as Europe/Berlin")
        parser.add_argument("--reason", required=True, metavar="TEXT", help="for the audit log")

    def handle(self, *args: Any, **options: Any) -> None:
        values = {name: options[name] for name in ("currency", "time_zone") if options[name] is not None}
        if not values:
            raise CommandError("Give --currency, --time-zone or both.", returncode=2)
        try:
            basis = change_basis(command_line(), options["reason"], **values)
        except ValidationError as error:
            raise CommandError(" ".join(error.messages), returncode=2) from error
        self.stdout.write(
            f"The books are now kept in {basis.currency}, by the days of {basis.time_zone}. "
            "Restart `up`, or the portal, workers, beat and consumers, which read this only as they start."
        )
