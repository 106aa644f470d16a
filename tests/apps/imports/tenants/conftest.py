from tests.apps.approvals.conftest import pool, second, submitted

__all__ = ["pool", "second", "submitted"]
