from contextlib import contextmanager
from datetime import timedelta
from decimal import Decimal

import pytest
from django.db import transaction
from django.utils import timezone

from tests.apps.usage.records import NOON
from tests.support.factories import make_pool, make_rate, make_tenant


@pytest.fixture
def pool(db):
    pool = make_pool()
    make_rate(pool)
    return pool


@pytest.fixture
def undone(db):
    """Hypothesis runs many examples in one test, and each needs an empty database."""

    @contextmanager
    def block():
        with transaction.atomic():
            yield
            transaction.set_rollback(True)

    return block


@pytest.fixture
def tenant(pool, owner):
    return make_tenant(owner=owner, ttft_objective_ms=500, monthly_budget=Decimal(100), cost_centre="CC-1")


@pytest.fixture
def march(monkeypatch):
    """Stops the clock on 20 March 2024, six days after the usual record."""
    monkeypatch.setattr(timezone, "now", lambda: NOON + timedelta(days=6))
