from tests.apps.usage.conftest import pool, tenant, undone

__all__ = ["pool", "tenant", "undone"]
