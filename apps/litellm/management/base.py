from typing import Any

from django.core.management import CommandError, CommandParser

from apps.gateways.management.base import WRONG_CALL, ServiceCommand
from apps.litellm.models import LiteLLM


class GatewayCommand(ServiceCommand):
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
        self.run(gateways[options["gateway"]], options)
