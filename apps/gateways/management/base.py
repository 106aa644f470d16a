from typing import Any

from django.core.exceptions import ValidationError
from django.core.management import BaseCommand, CommandError, CommandParser

from apps.common.errors import Unavailable
from apps.gateways.models import LiteLLM

WRONG_CALL = 2


class GatewayCommand(BaseCommand):
    """A command about one registered LiteLLM gateway."""

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("gateway", help="its name, as registered under Gateways")

    def run(self, gateway: LiteLLM, options: dict[str, Any]) -> None:
        raise NotImplementedError

    def handle(self, *args: Any, **options: Any) -> None:
        gateways = LiteLLM.objects.in_bulk()
        if options["gateway"] not in gateways:
            known = f"These are: {', '.join(gateways)}." if gateways else "Register it under Gateways first."
            raise CommandError(f"No LiteLLM gateway is called {options['gateway']}. {known}", returncode=WRONG_CALL)
        try:
            self.run(gateways[options["gateway"]], options)
        except ValidationError as error:
            raise CommandError(" ".join(error.messages)) from error
        except Unavailable as error:
            raise CommandError(str(error)) from error
