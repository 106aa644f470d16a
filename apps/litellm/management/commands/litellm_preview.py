from typing import Any

import msgspec
from django.core.management import CommandParser

from apps.litellm import sync
from apps.litellm.management.base import GatewayCommand
from apps.litellm.models import LiteLLM


class Command(GatewayCommand):
    help = "Show what a push would change in LiteLLM now, and what it would leave alone. Nothing is changed."

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--json", action="store_true", help="print the result as JSON")

    def run(self, gateway: LiteLLM, options: dict[str, Any]) -> None:
        difference = sync.preview(gateway)
        if options["json"]:
            self.stdout.write(msgspec.json.encode(difference).decode())
            return
        for line in [change.text for change in difference.changes] or ["A push would change nothing."]:
            self.stdout.write(line)
        for remark in difference.remarks:
            self.stdout.write(f"Left alone: {remark.text}")
