"""Brings the database's tables up to date."""

from django.core.management import CommandError, call_command
from django.db import NotSupportedError, OperationalError, ProgrammingError, connection
from django.db.migrations import AddConstraint, AddField, AddIndex, CreateModel, RunSQL
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.state import ProjectState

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
