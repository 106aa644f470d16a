from contextlib import contextmanager

import pytest
from django.db import transaction

from tests.support.factories import make_pool, make_rate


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
