from pathlib import Path
from typing import Any

from django.core.management import CommandError, CommandParser

from apps.gateways.management.base import WRONG_CALL
from apps.litellm import setup
from apps.litellm.management.base import GatewayCommand
from apps.litellm.models import LiteLLM


class Command(GatewayCommand):
    help = "Write the plug-in, a fragment for LiteLLM's config, its variables and the nginx allowlist. None is secret."

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("folder", type=Path, help="the folder of LiteLLM's config file, or one to copy there")

    def run(self, gateway: LiteLLM, options: dict[str, Any]) -> None:
        folder = options["folder"]
        try:
            setup.write_files(gateway, folder)
        except OSError as error:
            raise CommandError(f"{folder} cannot be written: {error.strerror}.", returncode=WRONG_CALL) from error
        self.stdout.write(
            f"Written to {folder}. Next:\n"
            "  1. Put the plug-in's file and folder beside LiteLLM's config file.\n"
            f"  2. Merge {setup.FRAGMENT} into that config, appending to its lists.\n"
            f"  3. Give each proxy the variables in {setup.VARIABLES}, and restart it.\n"
            f"  4. Include {setup.ALLOWLIST} in the http block of the nginx that tenants call."
        )
