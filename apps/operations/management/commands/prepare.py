import hashlib
import json
import os
from pathlib import Path
from typing import Any

from django.conf import settings
from django.contrib.staticfiles import finders
from django.core.management import BaseCommand, CommandError, call_command

from apps.accounts.services.sign_in import issue_setup_link
from apps.catalog.services import create_default_classes
from apps.chargeback.services import store_basis
from apps.common.errors import Unavailable
from apps.common.locks import lock
from apps.common.vault import vault_server
from apps.gateways import reconciler
from apps.operations import schema
from tenancy_admin import config
from tenancy_gateway.servers import require_fit_redis

# Static files that libraries ship and no page loads.
UNUSED = ["*.map", "redoc", "rest_framework"]


class Command(BaseCommand):
    help = "Bring the database, static files and gateway config up to date. Run it before each start."

    def handle(self, *args: Any, **options: Any) -> None:
        given = config.load()
        require_fit_redis(settings.REDIS_URL)
        vault_server().require_fit()
        with lock("prepare"):
            schema.migrate()
            store_basis(currency_given=bool(given.currency), zone_given=bool(given.billing_time_zone))
            self.collect_static_files()
        create_default_classes()
        try:
            reconciler.publish()
        except Unavailable as error:
            raise CommandError(str(error)) from error
        self.stdout.write(json.dumps({"setup_url": None if settings.DEMO else issue_setup_link()}))

    def collect_static_files(self) -> None:
        """Compressing them takes seconds, so it is skipped when none has changed."""
        files = (storage.path(path) for finder in finders.get_finders() for path, storage in finder.list(UNUSED))
        stamps = sorted((path, (stat := os.stat(path)).st_mtime_ns, stat.st_size) for path in files)  # noqa: PTH116
        fingerprint = hashlib.sha256(repr(stamps).encode()).hexdigest()
        marker = Path(str(settings.STATIC_ROOT)) / ".collected"
        if not marker.exists() or marker.read_text() != fingerprint:
            call_command("collectstatic", verbosity=0, interactive=False, clear=marker.exists(), ignore_patterns=UNUSED)
            marker.write_text(fingerprint)
