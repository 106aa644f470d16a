import time
from typing import Any

from django.conf import settings
from django.core.management import CommandParser

from apps.catalog.engine_keys import intact_versions
from apps.common.errors import Unavailable
from apps.common.permissions import SYSTEM
from apps.gateways import reconciler
from apps.gateways.management.base import ServiceCommand
from apps.gateways.models import KeyHold
from apps.litellm import services
from apps.litellm.models import LiteLLM, Unadopted
from apps.litellm.vault_paths import master_key_path
from tenancy_gateway import environment

PATIENCE_SECONDS = 60


class Command(ServiceCommand):
    help = "Register the LiteLLM that `tenancy-admin up --litellm` runs, and wait until it serves. `up` calls it."
    # So that a restored copy never takes the original's proxy for its own.
    runs_before_release = True

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name")
        parser.add_argument("url", help="the proxy; its master key is in TENANCY_LITELLM_MASTER_KEY")

    def handle(self, *args: Any, **options: Any) -> None:
        self.register(options["name"], options["url"], environment.require("litellm_master_key"))
        if not KeyHold.in_force():
            self.wait(options["name"])

    def register(self, name: str, proxy: str, master_key: str) -> None:
        values = {"url": settings.GATEWAY_URL, "internal_url": settings.INTERNAL_GATEWAY_URL, "embedded": True}
        if (gateway := LiteLLM.objects.filter(name=name).first()) is None:
            services.register_gateway(
                SYSTEM, name=name, proxies=[proxy], master_key=master_key, unadopted=Unadopted.REFUSE, **values
            )
            return
        # Ports can differ from one start to the next, and after a restore Vault may be empty.
        if gateway.proxies != [proxy] or gateway.master_key_version not in intact_versions(master_key_path(name)):
            services.set_proxies(SYSTEM, gateway, proxies=[proxy], master_key=master_key)
        services.change_gateway(SYSTEM, gateway, end_grants=False, **values)

    def wait(self, name: str) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                reconciler.confirm([name], None)
            except Unavailable:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.5)
            else:
                return
