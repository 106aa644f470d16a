"""Brings the database's tables and the static files up to date."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from django.conf import settings
from django.contrib.staticfiles import finders
from django.core.management import BaseCommand, CommandError, call_command
from django.db import NotSupportedError, OperationalError, ProgrammingError, connection
from django.db.migrations import AddConstraint, AddField, AddIndex, CreateModel, RunSQL
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.state import ProjectState

from apps.accounts.services.sign_in import issue_setup_link
from apps.catalog.services import create_default_classes
from apps.chargeback.services import store_basis
from apps.common.errors import Unavailable
from apps.common.locks import lock
from apps.common.vault import vault_server
from apps.gateways import reconciler
from tenancy_admin import config
from tenancy_gateway.servers import require_fit_redis

# Migrations


# The SQL of these depends on no other model than the one that they change, apart from its keys' targets.
_ADDITIVE = (CreateModel, AddField, AddConstraint, AddIndex, RunSQL)


class _State(ProjectState):
    """After each operation Django rebuilds every model that relations lead to, which here is nearly all of them."""

    only_adding = False

    def reload_model(self, app_label: str, model_name: str, delay: bool = False) -> None:
        if self.only_adding:
            self.is_delayed = True
            self.apps.unregister_model(app_label, model_name)
            self.models[app_label, model_name].render(self.apps)
        else:
            super().reload_model(app_label, model_name, delay)


def _require_trigrams() -> None:
    """Before the first migration, so that a database without them is left as it was."""
    with connection.cursor() as cursor:
        try:
            cursor.execute("CREATE EXTENSION IF NOT EXISTS pg_trgm")
        except (NotSupportedError, OperationalError, ProgrammingError) as error:
            raise CommandError(
                f"The database needs the extension pg_trgm: {str(error).splitlines()[0]}. Install PostgreSQL's "
                "contrib package, and have an administrator run `CREATE EXTENSION pg_trgm` in this database."
            ) from error


def migrate() -> None:
    executor = MigrationExecutor(connection)
    plan = executor.migration_plan(executor.loader.graph.leaf_nodes())
    if not executor.loader.applied_migrations:
        _require_trigrams()
        # The same migrations, at a fraction of the cost. One that has data to lose takes Django's own way.
        executor.recorder.ensure_schema()
        state = _State(real_apps=executor.loader.unmigrated_apps)
        for migration, _ in plan:
            state.only_adding = all(isinstance(operation, _ADDITIVE) for operation in migration.operations)
            if not state.only_adding:
                state.clear_delayed_apps_cache()
            executor.apply_migration(state, migration)
    if plan:
        call_command("migrate", verbosity=0, interactive=False)
    call_command("createcachetable", verbosity=0)


# The command


# Static files that libraries ship and no page loads.
UNUSED = ["*.map", "redoc", "rest_framework"]


class Command(BaseCommand):
    help = "Bring the database, static files and gateway config up to date. Run it before each start."

    def handle(self, *args: Any, **options: Any) -> None:
        given = config.load()
        require_fit_redis(settings.REDIS_URL)
        vault_server().require_fit()
        with lock("prepare"):
            migrate()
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
