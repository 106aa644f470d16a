from decimal import Decimal

import pytest
from django.db import connection
from django.utils import timezone

from apps.chargeback.services import change_settings
from apps.common.permissions import SYSTEM
from tests.apps.accounts.conftest import mailbox  # noqa: F401
from tests.apps.chargeback.books import MARCH, NOW, add_cost
from tests.support.factories import make_pool, make_rate, make_tenant


@pytest.fixture
def june(monkeypatch):
    """Stops the clock on 20 June 2024."""
    monkeypatch.setattr(timezone, "now", lambda: NOW)


@pytest.fixture
def pool(db, june, redis_client, owner):
    """Billed from March at 1,000 a month, with rates of 1, 0.1 and 4, and the tenants alpha and beta."""
    pool = make_pool()
    make_rate(pool)
    add_cost(pool)
    change_settings(SYSTEM, starts_on=MARCH)
    make_tenant(owner=owner, cost_centre="CC-1", monthly_budget=Decimal(500))
    make_tenant("beta", cost_centre="CC-2")
    return pool


@pytest.fixture
def committed(transactional_db):
    """A test that commits is cleaned up by truncating every table, which an issued month would refuse."""
    yield
    with connection.cursor() as cursor:
        cursor.execute("ALTER TABLE chargeback_month DISABLE TRIGGER frozen")
        cursor.execute("UPDATE chargeback_month SET state = 'closed'")
        cursor.execute("ALTER TABLE chargeback_month ENABLE TRIGGER frozen")
