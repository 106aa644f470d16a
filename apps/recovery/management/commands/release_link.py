from typing import Any

from apps.common.permissions import command_line
from apps.gateways.management.base import ServiceCommand
from apps.recovery import services


class Command(ServiceCommand):
    help = "Print another link by which a restored installation is reviewed and released. `up` does this itself."
    runs_before_release = True

    def handle(self, *args: Any, **options: Any) -> None:
        self.stdout.write(services.issue_link(command_line()))
